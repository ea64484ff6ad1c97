//! Reads a driver's command line, as far as is needed to give the call a title and to decide
//! whether to split it.

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

use crate::direct_target;

/// Options whose value is the next argument.
const SEPARATE: &str = "-A -B -D -F -I -J -L -MF -MJ -MQ -MT -T -U -e -l -o -u -x -z \
    --config --include --include-directory --language --output --param --serialize-diagnostics \
    --sysroot -arch -aux-info -cxx-isystem -dumpbase -dumpbase-ext -dumpdir -gcc-toolchain \
    -idirafter -iframework -imacros -imultilib -include -include-pch -iprefix -iquote -isysroot \
    -isystem -isystem-after -ivfsoverlay -iwithprefix -iwithprefixbefore -iwithsysroot -mllvm \
    -resource-dir -rpath -specs -target -working-directory -wrapper";
const SOURCES: &str = "C CPP F F03 F08 F90 F95 S bc c c++ cc cp cpp cppm cu cxx f f03 f08 f90 f95 for \
    h hip hpp hxx i ii ll s";
/// With these the driver prints or writes something itself, or the whole command line enters the
/// output. Each is a prefix.
const UNSPLITTABLE: [&str; 15] = [
    "-###",
    "--help",
    "--print-",
    "--save-temps",
    "--version",
    "-MJ",
    "-ccc-print",
    "-fdriver-only",
    "-fhip-dump-offload-linker-script",
    "-fproc-stat-report",
    "-frecord-",
    "-grecord-",
    "-print-",
    "-save-temps",
    "-working-directory",
];

/// With these the driver loads or runs a program that the call names. Each is a prefix.
const OTHER_CODE: [&str; 6] = ["-fplugin", "-fpass-plugin", "-specs", "--specs", "-wrapper", "-B"];

/// With one of these, `-fopenmp` also compiles target regions for a GPU. Each is a prefix.
const OPENMP_TARGETS: [&str; 3] = ["--offload-arch=", "--offload-targets=", "-fopenmp-targets="];

const HOST_ONLY: &str = "-host-only";
const BOTH_SIDES: &str = "-host-device";

/// How far a call takes its inputs. An earlier stage wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Preprocess,
    Compile,
    Link,
}

/// A language of GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Hip,
    Cuda,
}

/// What an argument is to its call. An option's value has the role of the option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Source,
    LinkInput,
    /// `-x`, which gives the language of the sources after it.
    Language,
    /// An option about this call's own files or macros, such as `-o`, `-I` or `-D`.
    Local,
    /// Any other option.
    Setting,
}

/// What a command line asks for.
#[derive(Debug)]
pub struct Call {
    /// The arguments after the program's name.
    pub args: Vec<String>,
    roles: Vec<Role>,
    stage: Stage,
    sources: Vec<String>,
    has_link_inputs: bool,
    links_device_code: bool,
    compiles_hip: bool,
    compiles_cuda: bool,
    offloads_openmp: bool,
    has_own_cuid: bool,
    /// Whether it has `-v`.
    pub is_verbose: bool,
    /// The value of `-o`.
    pub output: Option<String>,
    /// The value of `-MF`.
    pub dependency_file: Option<String>,
    /// Whether GCC would put a random number into its object, as it does for link-time optimisation.
    pub needs_seed: bool,
    /// Whether it reads standard input.
    pub reads_input: bool,
    /// Whether it names a plugin, specs, a wrapper or `-B`. Such code may read any variable.
    pub runs_other_code: bool,
}

impl Call {
    pub fn read(args: &[String]) -> Self {
        let has = |flag: &str| args.iter().any(|arg| arg == flag);
        let starts = |prefixes: &[&str]| {
            args.iter().any(|arg| prefixes.iter().any(|prefix| arg.starts_with(prefix)))
        };
        let rdc = args.iter().rfind(|arg| matches!(arg.as_str(), "-fgpu-rdc" | "-fno-gpu-rdc"));
        let mut call = Self {
            args: args.to_vec(),
            roles: Vec::new(),
            stage: Stage::Link,
            sources: Vec::new(),
            has_link_inputs: false,
            links_device_code: has("--hip-link") && rdc.is_some_and(|flag| flag == "-fgpu-rdc"),
            compiles_cuda: false,
            offloads_openmp: (has("-fopenmp") || starts(&["-fopenmp="])) && starts(&OPENMP_TARGETS),
            is_verbose: false,
            output: None,
            dependency_file: None,
            compiles_hip: false,
            has_own_cuid: starts(&["-cuid=", "-fuse-cuid=none"]),
            needs_seed: (has("-c") || has("-S"))
                && starts(&["-flto"])
                && !starts(&["-frandom-seed"]),
            reads_input: has("/dev/stdin"),
            runs_other_code: starts(&OTHER_CODE) || has("-load"),
        };
        let mut language = "none";
        let mut rest = args.iter().map(String::as_str);
        while let Some(arg) = rest.next() {
            let (option, value) = match arg {
                _ if arg.starts_with("-X") && !arg.contains('=')
                    || SEPARATE.split(' ').any(|option| option == arg) =>
                {
                    (arg, rest.next())
                }
                _ => ["-MF", "--output=", "-o", "-x", "-l", "-Wl,"]
                    .into_iter()
                    .find_map(|option| Some((option, Some(arg.strip_prefix(option)?))))
                    .unwrap_or((arg, None)),
            };
            let is_local =
                ["-D", "-I", "-M", "-U", "-o", "--output"].iter().any(|it| option.starts_with(it));
            let mut role = if is_local { Role::Local } else { Role::Setting };
            match (option, value) {
                ("-o" | "--output" | "--output=", _) => call.output = value.map(str::to_owned),
                ("-MF", _) => call.dependency_file = value.map(str::to_owned),
                ("-x" | "--language", Some(name)) => {
                    language = name;
                    role = Role::Language;
                }
                ("-l" | "-Wl," | "-Xlinker", _) => call.has_link_inputs = true,
                ("-v" | "--verbose", _) => call.is_verbose = true,
                ("-E" | "-M" | "-MM", _) => call.stage = Stage::Preprocess,
                ("-c" | "-S" | "-fsyntax-only", _) => call.stage = call.stage.min(Stage::Compile),
                _ if arg == "-" || !arg.starts_with('-') => role = call.add_input(arg, language),
                _ => {}
            }
            call.roles.resize(args.len() - rest.len(), role);
        }
        call
    }

    /// Its arguments other than input files.
    pub fn options(&self) -> impl Iterator<Item = &str> {
        self.with_roles(|role| !matches!(role, Role::Source | Role::LinkInput))
    }

    /// The options that it has in common with other calls of its build. A response file that could not
    /// be read may hold more.
    pub fn settings(&self) -> impl Iterator<Item = &str> {
        let files =
            self.with_roles(|role| role == Role::LinkInput).filter(|arg| arg.starts_with('@'));
        self.with_roles(|role| role == Role::Setting).chain(files)
    }

    /// Each source, with the arguments that compile it alone. Gives nothing unless those calls
    /// together do what this one does.
    pub fn by_source(&self) -> Option<Vec<(&str, Vec<String>)>> {
        let first = self.roles.iter().position(|role| *role == Role::Source)?;
        let is_simple = self.output.is_none()
            && self.dependency_file.is_none()
            && !self.roles.contains(&Role::LinkInput)
            && !self.roles[first..].contains(&Role::Language);
        let all = || self.args.iter().zip(&self.roles).enumerate();
        let alone = |position| {
            let kept = all().filter(|(at, (_, role))| *at == position || **role != Role::Source);
            kept.map(|(_, (arg, _))| arg.clone()).collect()
        };
        let sources = all().filter(|(_, (_, role))| **role == Role::Source);
        (self.sources.len() == 1 || is_simple)
            .then(|| sources.map(|(at, (source, _))| (source.as_str(), alone(at))).collect())
    }

    /// The language of its device code, if Clang would need a GPU target for it.
    pub fn gpu_language(&self) -> Option<Language> {
        if self.side() == Some(HOST_ONLY) {
            None
        } else if self.compiles_hip || self.is_link() && self.links_device_code {
            Some(Language::Hip)
        } else {
            self.compiles_cuda.then_some(Language::Cuda)
        }
    }

    /// Whether a call that has a [language](Self::gpu_language) goes as far as code.
    pub fn makes_device_code(&self) -> bool {
        let stops_early = |arg: &String| arg == "-###" || arg == "-fsyntax-only";
        self.stage != Stage::Preprocess && !self.args.iter().any(stops_early)
    }

    /// Whether its device code, if it has any, goes into a host object or program.
    pub fn embeds_device_code(&self) -> bool {
        self.makes_device_code()
            && self.side().is_none_or(|side| side == BOTH_SIDES)
            && !self.args.iter().any(|arg| arg == "-S")
    }

    /// Whether it is known to compile or link code for a list of GPU targets.
    pub fn has_device_work(&self) -> bool {
        let compiles_openmp = self.offloads_openmp && !self.sources.is_empty();
        let compiles = self.compiles_hip || self.compiles_cuda || compiles_openmp;
        // hipcc names the targets in each link, so beside it `-fopenmp` is mostly for the host.
        let links_openmp = self.offloads_openmp && !self.has("--hip-link");
        let links = self.links_device_code || links_openmp || self.has("--offload-link");
        self.stage != Stage::Preprocess && compiles || self.is_link() && links
    }

    /// Whether its plan is worth asking for. The new offload driver links whatever device code its
    /// inputs hold, and from Clang 23 on no flag tells that it is in use.
    pub fn may_have_device_work(&self) -> bool {
        self.has_device_work()
            || self.is_link() && (self.has("--hip-link") || self.has("--offload-new-driver"))
    }

    /// The flag or file that keeps it from being split.
    pub fn obstacle(&self) -> Option<&str> {
        let is_unsplittable = |arg: &&str| UNSPLITTABLE.iter().any(|it| arg.starts_with(it));
        let flag = self.args.iter().map(String::as_str).find(is_unsplittable);
        let prints = self.output.as_deref() == Some("-");
        flag.or(prints.then_some("-o -")).or(self.reads_input.then_some("/dev/stdin"))
    }

    /// Whether it compiles a language that has unit ids, and does not set its own.
    pub fn needs_cuid(&self) -> bool {
        (self.compiles_hip || self.compiles_cuda) && !self.has_own_cuid
    }

    /// Whether Clang may name symbols after the inode of one of its sources. It does so for an OpenMP
    /// target region even where that runs on the host.
    pub fn uses_file_ids(&self) -> bool {
        let has_openmp = self.args.iter().any(|arg| arg.starts_with("-fopenmp"));
        self.work() == "compile" && (has_openmp || self.has_device_work())
    }

    /// Whether it runs the linker.
    pub fn runs_linker(&self) -> bool {
        self.stage == Stage::Link && self.work() != "probe"
    }

    /// Whether it is a link that compiles no source and no device code.
    pub fn only_links_host_code(&self) -> bool {
        let is_for_a_gpu = self.may_have_device_work() || direct_target::of(&self.args).is_some();
        self.runs_linker() && self.sources.is_empty() && !is_for_a_gpu
    }

    /// Its title when it runs as one cached job.
    pub fn title(&self) -> Title {
        let direct = direct_target::of(&self.args);
        let kind = match self.work() {
            work @ ("compile" | "link") if self.has_device_work() => format!("whole-{work}"),
            work @ ("compile" | "link") if direct.is_some() => format!("device-{work}"),
            "compile" => "host-compile".to_owned(),
            work => work.to_owned(),
        };
        Title { gpu: direct.and_then(|it| it.processor), ..self.titled(kind) }
    }

    /// Its title when it runs outside the cache.
    pub fn uncached_title(&self) -> Title {
        Title { kind: format!("uncached-{}", self.work()), ..self.title() }
    }

    /// The files that it is known to write, whether it names them or not. An old one that is not among them
    /// counts as an input, so a call that is made again after an edit would get a key of its own.
    pub fn outputs(&self) -> Vec<String> {
        let ending = if self.has("-S") { "s" } else { "o" };
        let named_after = |source: &String| with_ending(path::split(source).1, ending);
        let has_inputs = self.has_link_inputs || !self.sources.is_empty();
        let mut outputs = match (&self.output, self.stage) {
            (Some(output), _) => vec![output.clone()],
            (None, Stage::Link) if has_inputs => vec!["a.out".to_owned()],
            (None, Stage::Compile) if !self.has("-fsyntax-only") => {
                self.sources.iter().map(named_after).collect()
            }
            (None, _) => Vec::new(),
        };
        outputs.retain(|file| file != "-");
        let writes_dependencies =
            self.dependency_file.is_none() && (self.has("-MD") || self.has("-MMD"));
        let beside = [(writes_dependencies, "d"), (self.has("-gsplit-dwarf"), "dwo")];
        let endings = beside.iter().filter(|(is_so, _)| *is_so && self.stage == Stage::Compile);
        let beside =
            endings.flat_map(|(_, ending)| outputs.iter().map(|it| with_ending(it, ending)));
        let named = self.dependency_file.clone().filter(|file| file != "-");
        outputs.iter().cloned().chain(beside).chain(named).collect()
    }

    /// A step of `kind` on its source, or else on its output.
    pub fn titled(&self, kind: String) -> Title {
        let file = self.sources.first().or(self.output.as_ref()).map_or("", String::as_str);
        Title { kind, gpu: None, subject: path::split(file).1.to_owned() }
    }

    /// How the last option such as `--cuda-device-only` ends.
    fn side(&self) -> Option<&'static str> {
        let mut options = self.args.iter().rev().filter(|arg| arg.starts_with("--"));
        options.find_map(|arg| {
            [HOST_ONLY, "-device-only", BOTH_SIDES].into_iter().find(|side| arg.ends_with(side))
        })
    }

    fn with_roles(&self, is_wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = &str> {
        let all = self.args.iter().zip(&self.roles);
        all.filter(move |(_, role)| is_wanted(**role)).map(|(arg, _)| arg.as_str())
    }

    fn has(&self, flag: &str) -> bool {
        self.args.iter().any(|arg| arg == flag)
    }

    /// Whether it links objects or libraries that it is given.
    fn is_link(&self) -> bool {
        self.stage == Stage::Link && self.has_link_inputs
    }

    fn work(&self) -> &'static str {
        let names_no_output = self.output.as_deref().is_none_or(|output| output == "/dev/null");
        match (self.stage, self.sources.is_empty()) {
            // So scripts ask whether the compiler takes an option, or the assembler an instruction.
            _ if self.reads_input && names_no_output => "probe",
            (Stage::Preprocess, _) => "preprocess",
            (_, false) => "compile",
            (Stage::Link, true) if self.has_link_inputs => "link",
            _ => "probe",
        }
    }

    fn add_input(&mut self, file: &str, language: &str) -> Role {
        let extension = file.rsplit_once('.').map_or("", |(_, extension)| extension);
        self.reads_input |= file == "-";
        self.compiles_hip |= language == "hip" || language == "none" && extension == "hip";
        self.compiles_cuda |= language == "cuda" || language == "none" && extension == "cu";
        if language != "none" || SOURCES.split(' ').any(|known| known == extension) {
            self.sources.push(file.to_owned());
            Role::Source
        } else {
            self.has_link_inputs = true;
            Role::LinkInput
        }
    }
}

/// Whether an argument only says how many jobs to use. Debian's Clang rejects AMD's form of it.
pub fn is_job_count(arg: &str) -> bool {
    arg.starts_with("-parallel-jobs=") || arg.starts_with("--offload-jobs=")
}

/// `dir/a.c` becomes `dir/a.o`.
fn with_ending(file: &str, ending: &str) -> String {
    let stem = file.rsplit_once('.').filter(|(_, old)| !old.contains('/'));
    format!("{}.{ending}", stem.map_or(file, |(stem, _)| stem))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Call {
        Call::read(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn names_each_kind_of_call() {
        for (line, kind, is_planned) in [
            ("-c a.c -o a.o", "host-compile", false),
            ("-include a.hip -Xclang b.hip -c a.c", "host-compile", false),
            ("-c -xhip a.cpp", "whole-compile", true),
            ("a.hip b.hip -o app", "whole-compile", true),
            ("-c a.hip -grecord-command-line", "whole-compile", false),
            ("-E a.hip", "preprocess", false),
            ("-c a.cu -v -ftime-trace", "whole-compile", true),
            ("-fopenmp -c a.c", "host-compile", false),
            ("-fopenmp --offload-arch=gfx90a -c a.c", "whole-compile", true),
            ("-fopenmp -fopenmp-targets=nvptx64 a.o", "whole-link", true),
            ("-x assembler -target amdgcn-amd-amdhsa -mcpu=gfx90a -c a.s", "device-compile", false),
            ("--target=amdgcn-amd-amdhsa a.o", "device-link", false),
            ("--target=aarch64-linux-gnu -mcpu=generic -c a.s", "host-compile", false),
            ("a.o -o app", "link", false),
            ("--hip-link a.o -o app", "link", true),
            ("--hip-link -fgpu-rdc -lfoo -o app", "whole-link", true),
            ("--hip-link -fgpu-rdc -fno-gpu-rdc a.o", "link", true),
            ("--version", "probe", false),
        ] {
            let call = read(line);
            let asks = call.may_have_device_work() && call.obstacle().is_none();
            assert_eq!((call.title().kind.as_str(), asks), (kind, is_planned), "{line}");
        }
    }

    #[test]
    fn tells_files_from_options() {
        let call = read("-O2 -D A -MF a.d -x c a.c -isystem b -x none c.o -o a @pipe");
        assert_eq!(call.settings().collect::<Vec<_>>(), ["-O2", "-isystem", "b", "@pipe"]);
        assert_eq!(call.options().count(), call.args.len() - 3);
    }

    #[test]
    fn compiles_each_source_alone_only_where_that_is_the_same() {
        let parts = |line| {
            Some(read(line).by_source()?.iter().map(|it| it.1.join(" ")).collect::<Vec<_>>())
        };
        assert_eq!(parts("-c a.c -O2 b.c").unwrap(), ["-c a.c -O2", "-c -O2 b.c"]);
        assert_eq!(parts("-c a.c -o b.o").unwrap(), ["-c a.c -o b.o"]);
        assert_eq!([parts("-c a.c b.c -o b.o"), parts("-c a.c -x c++ b.c")], [None, None]);
    }

    #[test]
    fn knows_the_files_that_a_call_does_not_name() {
        for (line, expected) in [
            ("-c x/a.c b.cpp", "a.o b.o"),
            ("-S -MMD x/a.c", "a.s a.d"),
            ("-c -MD -gsplit-dwarf a.c -o x.y/a.c.o", "x.y/a.c.o x.y/a.c.d x.y/a.c.dwo"),
            ("-c -MD -MF deps a.c", "a.o deps"),
            ("-MD a.c", "a.out"),
            ("-E a.c -o -", ""),
            ("-fsyntax-only a.c", ""),
        ] {
            let args = Vec::from_iter(line.split(' ').map(str::to_owned));
            assert_eq!(Call::read(&args).outputs().join(" "), expected, "{line}");
        }
    }
}
