//! The commands that Clang's driver would run, as it prints them for `-###`.

use super::tool::Tool;
use crate::response_file::quoted;
use crate::whole::Whole;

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
#[derive(Debug, Default)]
pub struct ClangPlan {
    /// The commands, in the driver's order.
    pub tools: Vec<Tool>,
    /// The driver's warnings.
    pub warnings: String,
    /// All that it prints under `-v` before its first command.
    pub verbose_messages: String,
    /// The driver's major version, or 0 if it names none.
    pub version: u32,
}

impl ClangPlan {
    /// Reads what the driver printed.
    pub fn parse(printed: &str) -> Result<Self, Whole> {
        let mut plan = Self::default();
        let mut rest = printed;
        while !rest.is_empty() {
            if rest.starts_with(" \"") {
                let args = command(&mut rest).ok_or(Whole::NoPlan)?;
                plan.tools.push(Tool::new(args).map_err(|arg| Whole::argument(&arg))?);
                continue;
            }
            let line;
            (line, rest) = rest.split_once('\n').unwrap_or((rest, ""));
            plan.verbose_messages.extend([line, "\n"]);
            if line.contains("error: ") {
                return Err(Whole::NoPlan);
            } else if let Some((_, version)) = line.split_once("clang version ") {
                plan.version =
                    version.split('.').next().and_then(|it| it.parse().ok()).unwrap_or(0);
            } else if !BANNER.iter().any(|start| line.starts_with(start)) {
                plan.warnings.extend([line, "\n"]);
            }
        }
        if plan.tools.is_empty() {
            return Err(Whole::NoPlan);
        }
        match (0..plan.tools.len()).find_map(|index| plan.obstacle(index)) {
            Some(arg) => Err(Whole::argument(arg)),
            None => Ok(plan),
        }
    }

    pub fn has_linker_wrapper(&self) -> bool {
        self.tools.iter().any(Tool::is_linker_wrapper)
    }

    /// The caller's source from which the compile at `index` comes, perhaps through earlier ones.
    pub fn source(&self, index: usize) -> Option<&str> {
        let input = self.tools[index].source()?;
        self.producer(index, input).map_or(Some(input), |producer| self.source(producer))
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

    /// The argument that keeps a step from running apart. All that it needs from the call itself must be
    /// a temporary file of an earlier step: the caller's own files are only written once every step has ended.
    fn obstacle(&self, index: usize) -> Option<&str> {
        let tool = &self.tools[index];
        // A Fortran source may use the module that an earlier one writes, which no command names.
        if tool.has("-fc1") {
            return Some(tool.program());
        }
        let is_unknown =
            |file: &&str| self.producer(index, file).is_none() && tool.script() != Some(file);
        let mut earlier = self.tools[..index].iter().flat_map(Tool::kept_products);
        let unknown = tool.temporary_inputs().find(is_unknown);
        unknown.or_else(|| earlier.find(|product| tool.args.contains(product)).map(String::as_str))
    }
}

/// The line in which the driver shows a command under `-v`. It quotes the program, and other arguments
/// only where it must.
pub fn as_verbose(args: impl Iterator<Item = String>) -> String {
    let show = |(at, arg): (usize, String)| match at == 0 || arg.contains([' ', '"', '\\', '$']) {
        true => format!(" {}", quoted(&arg).replace('$', r"\$")),
        false => format!(" {arg}"),
    };
    args.enumerate().map(show).chain(["\n".to_owned()]).collect()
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
    use crate::temporary::TEMPORARY;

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

    /// A plan of `lines`, whose words need no quotes. `@` stands for the temporary folder.
    fn parse(lines: &[&str]) -> Result<ClangPlan, Whole> {
        let quote = |word: &str| format!(" \"{}\"", word.replace('@', TEMPORARY));
        let line = |line: &&str| line.split(' ').map(quote).collect::<String>() + "\n";
        ClangPlan::parse(&lines.iter().map(line).collect::<String>())
    }

    /// Each step's kind and target, and the steps that it waits for.
    fn outline(plan: &ClangPlan) -> Vec<String> {
        let step = |(index, tool): (usize, &Tool)| {
            let title = tool.title("a");
            format!("{} {} {:?}", title.kind, title.gpu.unwrap_or_default(), plan.producers(index))
        };
        plan.tools.iter().enumerate().map(step).collect()
    }

    #[test]
    fn reads_the_new_driver_of_clang_23() {
        let plan = parse(&[
            "clang -cc1 -triple amdgcn-amd-amdhsa -target-cpu gfx90a -ftime-trace=@/a.json -o @/a-0123ab.o a.hip",
            "llvm-offload-binary -o @/a-4567cd.out --image=file=@/a-0123ab.o,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip",
            "clang-linker-wrapper --emit-fatbin-only -o @/a-89abef.hipfb @/a-4567cd.out",
            "clang -cc1 -triple x86_64-pc-linux-gnu -fcuda-include-gpubinary @/a-89abef.hipfb -o a.o a.hip",
        ])
        .unwrap();
        let expected =
            ["device-compile gfx90a []", "bundle  [0]", "link  [1]", "host-compile  [2]"];
        assert_eq!(outline(&plan), expected);
        assert!(plan.tools[2].is_linker_wrapper());
    }

    #[test]
    fn reads_cuda_and_openmp() {
        let plan = parse(&[
            "clang -cc1 -triple x86_64-pc-linux-gnu -o @/s-0123ab.bc s.c",
            "clang -cc1 -triple nvptx64-nvidia-cuda -target-cpu sm_80 -fopenmp-host-ir-file-path @/s-0123ab.bc -o @/s-4567cd.s s.c",
            "ptxas --gpu-name sm_80 --output-file @/s-89abef.o @/s-4567cd.s",
            "fatbinary --create @/s-001122.fatbin --image=profile=sm_80,file=@/s-89abef.o",
            "clang -cc1 -fembed-offload-object=@/s-001122.fatbin -o s.o @/s-0123ab.bc",
        ])
        .unwrap();
        let device = ["device-compile sm_80 [0]", "device-compile sm_80 [1]"];
        assert_eq!(outline(&plan)[1..3], device);
        assert_eq!(outline(&plan)[3..], ["bundle  [2]", "host-compile  [3, 0]"]);
        assert_eq!(plan.source(4), Some("s.c"));
    }

    #[test]
    fn names_what_it_cannot_replay() {
        for (lines, cause) in [
            (&["new-tool --into=@/a-0123ab.x"][..], "`a.x`"),
            (&["clang -o a.s a.hip", "as -o a.o a.s"], "`a.s`"),
            (&["flang -fc1 a.f90"], "`flang`"),
        ] {
            assert_eq!(parse(lines).unwrap_err().to_string(), cause);
        }
        for printed in [&format!("clang: error: no\n{COMPILE}"), " \"clang\" \"cut"] {
            assert_eq!(ClangPlan::parse(printed).unwrap_err(), Whole::NoPlan);
        }
    }
}
