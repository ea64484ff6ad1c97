//! The commands that Clang's driver would run, as it prints them for `-###`.

use super::tool::Tool;

/// The driver's own description of itself, which it prints only because it was asked for a plan.
const BANNER: [&str; 8] = [
    "Target: ",
    "Thread model: ",
    "InstalledDir: ",
    "Build config: ",
    "Configuration file: ",
    "System configuration file directory: ",
    "User configuration file directory: ",
    " (in-process)",
];

/// A plan whose steps can run apart, each needing only the temporary files of earlier ones.
#[derive(Debug)]
pub struct ClangPlan {
    /// The commands, in the driver's order.
    pub tools: Vec<Tool>,
    /// The driver's warnings.
    pub warnings: String,
    /// The driver's major version, or 0 if it names none.
    pub version: u32,
}

impl ClangPlan {
    /// Reads what the driver printed. Gives nothing for an error, or for a plan with a step that
    /// is not understood.
    pub fn parse(printed: &str) -> Option<Self> {
        let mut plan = Self { tools: Vec::new(), warnings: String::new(), version: 0 };
        let mut rest = printed;
        while !rest.is_empty() {
            if rest.starts_with(" \"") {
                plan.tools.push(Tool::new(command(&mut rest)?)?);
                continue;
            }
            let line;
            (line, rest) = rest.split_once('\n').unwrap_or((rest, ""));
            if line.contains("error: ") {
                return None;
            } else if let Some((_, version)) = line.split_once("clang version ") {
                plan.version =
                    version.split('.').next().and_then(|it| it.parse().ok()).unwrap_or(0);
            } else if !BANNER.iter().any(|start| line.starts_with(start)) {
                plan.warnings.extend([line, "\n"]);
            }
        }
        (!plan.tools.is_empty() && (0..plan.tools.len()).all(|index| plan.can_run_apart(index)))
            .then_some(plan)
    }

    /// The positions of the steps whose files the step at `index` reads.
    pub fn producers(&self, index: usize) -> Vec<usize> {
        let tool = &self.tools[index];
        match tool.script() {
            // The assembly embeds the fat binary, which the driver bundles just before.
            Some(_) => index.checked_sub(1).into_iter().collect(),
            None => tool.temporary_inputs().filter_map(|file| self.producer(index, file)).collect(),
        }
    }

    fn producer(&self, reader: usize, file: &str) -> Option<usize> {
        self.tools[..reader]
            .iter()
            .rposition(|tool| tool.outputs.iter().any(|output| output == file))
    }

    /// Whether all that a step needs from the call itself is a temporary file of an earlier step.
    /// The caller's own files are only written once every step has ended.
    fn can_run_apart(&self, index: usize) -> bool {
        let tool = &self.tools[index];
        let is_known =
            |file: &str| self.producer(index, file).is_some() || tool.script() == Some(file);
        let earlier = self.tools[..index].iter().flat_map(Tool::kept_products);
        tool.temporary_inputs().all(is_known)
            && !earlier.into_iter().any(|product| tool.args.contains(product))
    }
}

/// Takes one line of quoted arguments off `rest`. An argument may hold a line break.
fn command(rest: &mut &str) -> Option<Vec<String>> {
    let mut args = Vec::new();
    while let Some(quoted) = rest.strip_prefix(" \"") {
        let mut arg = String::new();
        let mut chars = quoted.chars();
        loop {
            match chars.next()? {
                '"' => break,
                '\\' => arg.push(chars.next()?),
                c => arg.push(c),
            }
        }
        args.push(arg);
        *rest = chars.as_str();
    }
    *rest = rest.strip_prefix('\n')?;
    Some(args)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMPILE: &str = " \"clang\" \"-cc1\" \"-D\" \"A=\\\"x\ny\\\"\" \"-o\" \"/tmp/hbuild-plan/a-0123ab.o\" \"a.hip\"\n";

    #[test]
    fn reads_commands_and_keeps_warnings() {
        let link = " \"ld\" \"-o\" \"a\" \"/tmp/hbuild-plan/a-0123ab.o\"\n";
        let plan = ClangPlan::parse(&format!(
            "clang version 17\nTarget: x\nclang: warning: w\n{COMPILE}{link}"
        ))
        .unwrap();
        assert_eq!(plan.warnings, "clang: warning: w\n");
        assert_eq!(plan.version, 17);
        assert_eq!(plan.tools[0].args[3], "A=\"x\ny\"");
        assert_eq!((plan.producers(0), plan.producers(1)), (vec![], vec![0]));
    }

    #[test]
    fn refuses_what_it_cannot_replay() {
        assert!(ClangPlan::parse(&format!("clang: error: no\n{COMPILE}")).is_none());
        assert!(
            ClangPlan::parse(" \"new-tool\" \"--into=/tmp/hbuild-plan/a-0123ab.x\"\n").is_none()
        );
        assert!(
            ClangPlan::parse(
                " \"clang\" \"-o\" \"a.s\" \"a.hip\"\n \"as\" \"-o\" \"a.o\" \"a.s\"\n"
            )
            .is_none()
        );
        assert!(ClangPlan::parse(" \"clang\" \"cut").is_none());
    }
}
