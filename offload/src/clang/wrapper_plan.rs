//! The commands that `clang-linker-wrapper` would run, as it prints them for `--dry-run`.

use super::tool::Tool;
use crate::direct_target;
use crate::steps::Files;
use crate::temporary::{TEMPORARY, without_random_parts};
use crate::whole::Whole;

/// The output that a dry run is given. Its folder is missing, so the run fails at its very end, and
/// leaves the device code that it has extracted. A run that succeeds would remove those files.
pub const NOWHERE: &str = "/tmp/hbuild-nowhere/output";

/// What a wrapper does with device code.
#[derive(Debug, Default)]
pub struct WrapperPlan {
    /// The call of Clang that links for each target.
    pub links: Vec<DeviceLink>,
    /// The commands that make fat binaries of their images. OpenMP has none.
    pub bundlers: Vec<Tool>,
}

#[derive(Debug)]
pub struct DeviceLink {
    pub tool: Tool,
    /// The temporary file that it makes.
    pub image: String,
    /// The part of that file's name that tells the target, such as `.amdgcn.gfx90a`.
    pub target_part: String,
}

impl WrapperPlan {
    /// Reads what a dry run printed. `left` are the files that it left, and `output` is the wrapper's
    /// real output, after which the links name their side files.
    pub fn parse(printed: &str, left: &Files, output: &str) -> Result<Self, Whole> {
        let mut plan = Self::default();
        let mut lines = printed.lines().peekable();
        while let Some(line) = lines.next() {
            let Some(args) = command(line, left) else {
                match lines.peek() {
                    None if line.contains("error: ") => break,
                    _ => return Err(Whole::message(line)),
                }
            };
            let args = args.iter().map(|arg| arg.replace(NOWHERE, output)).collect();
            let tool = Tool::new(args).map_err(|arg| Whole::argument(&arg))?;
            if let Some(file) = tool.temporary_inputs().find(|file| !left.contains_key(*file)) {
                return Err(Whole::argument(file));
            }
            match tool.args.iter().find(|arg| arg.starts_with("--target=")).cloned() {
                Some(option) => plan.add_link(tool).ok_or_else(|| Whole::argument(&option))?,
                None => plan.bundlers.push(tool),
            }
        }
        Ok(plan)
    }

    /// Gives nothing unless `tool` makes one image, for a GPU that no other link is for. A link for a
    /// CPU also names the host's libraries, whose names may hold spaces.
    fn add_link(&mut self, tool: Tool) -> Option<()> {
        direct_target::of(&tool.args)?;
        let [image] = &tool.outputs[..] else { return None };
        let name = without_random_parts(image.strip_prefix(TEMPORARY)?.strip_prefix("/output")?);
        let target_part = name.strip_suffix(".img")?.to_owned();
        let is_new = self.links.iter().all(|link| link.target_part != target_part);
        let image = image.clone();
        (is_new && !target_part.contains('\''))
            .then(|| self.links.push(DeviceLink { image, target_part, tool }))
    }
}

/// The arguments in a line such as ` "/bin/clang" -o a.img a b.o`. Only the program is quoted, so
/// a space belongs to an argument only within the name of one of `files`.
fn command(line: &str, files: &Files) -> Option<Vec<String>> {
    let (program, rest) = line.strip_prefix(" \"")?.split_once("\" ")?;
    let spaced = files.keys().filter(|file| file.contains(' '));
    let rest = spaced.fold(rest.to_owned(), |it, file| it.replace(file, &file.replace(' ', "\0")));
    let args = rest.split(' ').map(|arg| arg.replace('\0', " "));
    Some([program.to_owned()].into_iter().chain(args).collect())
}

#[cfg(test)]
mod tests {
    use hbuild_core::Entry;

    use super::*;

    const LINK: &str = " \"/bin/clang\" -o @/output.amdgcn.gfx90a:xnack+-0123ab.img \
        -dumpdir /tmp/hbuild-nowhere/output.amdgcn.img. --target=amdgcn-amd-amdhsa \
        -mcpu=gfx90a:xnack+ @/a b-gfx90a-4567cd.o -flto=full\n";
    const BUNDLE: &str = " \"/bin/clang-offload-bundler\" -input=/dev/null \
        -input=@/output.amdgcn.gfx90a:xnack+-0123ab.img -output=@/output-89abef.hipfb\n";
    const END: &str = "clang-linker-wrapper: error: No such file or directory\n";

    fn parse(lines: &[&str]) -> Result<WrapperPlan, Whole> {
        let left = ["a b-gfx90a-4567cd.o", "output.amdgcn.gfx90a:xnack+-0123ab.img"]
            .map(|name| (format!("{TEMPORARY}/{name}"), Entry::Symlink(String::new())));
        WrapperPlan::parse(&lines.concat().replace('@', TEMPORARY), &left.into(), "my lib.so")
    }

    #[test]
    fn reads_links_whose_files_have_spaces_in_their_names() {
        let plan = parse(&[LINK, BUNDLE, END]).unwrap();
        let [link] = &plan.links[..] else { panic!("{plan:?}") };
        assert_eq!(link.target_part, ".amdgcn.gfx90a:xnack+");
        assert_eq!(link.tool.args[4], "my lib.so.amdgcn.img.");
        assert_eq!(link.tool.args[7], format!("{TEMPORARY}/a b-gfx90a-4567cd.o"));
        let title = link.tool.title("a.hip");
        assert_eq!((&*title.kind, title.gpu.as_deref()), ("device-link", Some("gfx90a:xnack+")));
        assert_eq!(plan.bundlers[0].title("a.hip").kind, "bundle");
        assert!(parse(&[END]).unwrap().links.is_empty());
    }

    #[test]
    fn names_what_it_cannot_replay() {
        let for_cpu = LINK.replace("amdgcn-amd-amdhsa", "x86_64-linux-gnu");
        let from_removed = LINK.replace("a b", "gone");
        for (lines, cause) in [
            ([&*for_cpu, END], "--target=x86_64-linux-gnu"),
            ([&from_removed, END], "gone-gfx90a.o"),
            ([LINK, LINK], "--target=amdgcn-amd-amdhsa"),
            (["warning: odd\n", LINK], "warning: odd"),
        ] {
            let said = parse(&lines).unwrap_err().to_string();
            assert!(said.contains(cause), "{said}");
        }
    }
}
