//! Reads a driver's command line, as far as is needed to name the call and to choose its way.

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

/// Options whose value is the next argument.
const SEPARATE: &str = "-A -B -D -F -I -L -MF -MJ -MQ -MT -T -U -e -l -o -u -x -z \
    --config --include --include-directory --language --output --param --serialize-diagnostics \
    --sysroot -arch -aux-info -cxx-isystem -dumpbase -dumpbase-ext -dumpdir -gcc-toolchain \
    -idirafter -iframework -imacros -imultilib -include -include-pch -iprefix -iquote -isysroot \
    -isystem -isystem-after -ivfsoverlay -iwithprefix -iwithprefixbefore -iwithsysroot -mllvm \
    -resource-dir -rpath -specs -target -working-directory -wrapper";
const SOURCES: [&str; 20] = [
    "C", "CPP", "S", "bc", "c", "c++", "cc", "cp", "cpp", "cppm", "cu", "cxx", "h", "hip", "hpp",
    "hxx", "i", "ii", "ll", "s",
];
/// With these the driver prints or writes something itself, or the whole command line enters the
/// output. Each is a prefix.
const UNSPLITTABLE: [&str; 17] = [
    "-###",
    "--help",
    "--print-",
    "--save-temps",
    "--verbose",
    "--version",
    "-MJ",
    "-ccc-print",
    "-fdriver-only",
    "-fhip-dump-offload-linker-script",
    "-fproc-stat-report",
    "-frecord-",
    "-ftime-trace",
    "-grecord-",
    "-print-",
    "-save-temps",
    "-working-directory",
];

/// How far a call takes its inputs. An earlier stage wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Preprocess,
    Compile,
    Link,
}

/// What a command line asks for.
#[derive(Debug)]
pub struct Call {
    stage: Stage,
    sources: Vec<String>,
    has_link_inputs: bool,
    links_device_code: bool,
    can_split: bool,
    /// The value of `-o`.
    pub output: Option<String>,
    /// The value of `-MF`.
    pub dependency_file: Option<String>,
    /// Whether any source is HIP.
    pub compiles_hip: bool,
    /// Whether it settles its own compilation unit id.
    pub has_own_cuid: bool,
    /// Whether GCC would put a random number into its object, as it does for link-time optimisation.
    pub needs_seed: bool,
    /// Whether it reads standard input.
    pub reads_input: bool,
    /// Whether it loads code or specs, which may read any variable.
    pub is_extended: bool,
    /// An argument that asks about the builder's own processor or GPU.
    pub native: Option<String>,
}

impl Call {
    pub fn read(args: &[String]) -> Self {
        let has = |flag: &str| args.iter().any(|arg| arg == flag);
        let starts = |prefixes: &[&str]| {
            args.iter().any(|arg| prefixes.iter().any(|prefix| arg.starts_with(prefix)))
        };
        let rdc = args.iter().rfind(|arg| matches!(arg.as_str(), "-fgpu-rdc" | "-fno-gpu-rdc"));
        let mut call = Self {
            stage: Stage::Link,
            sources: Vec::new(),
            has_link_inputs: false,
            links_device_code: has("--hip-link") && rdc.is_some_and(|flag| flag == "-fgpu-rdc"),
            can_split: !has("-v") && !starts(&UNSPLITTABLE),
            output: None,
            dependency_file: None,
            compiles_hip: false,
            has_own_cuid: starts(&["-cuid=", "-fuse-cuid=none"]),
            needs_seed: has("-c") && starts(&["-flto"]) && !starts(&["-frandom-seed"]),
            reads_input: has("/dev/stdin"),
            is_extended: starts(&["-fplugin", "-fpass-plugin", "-specs", "--specs", "-wrapper"])
                || has("-load"),
            native: args.iter().find(|arg| asks_for_native(arg)).cloned(),
        };
        let (mut language, mut rest) = ("none", args.iter().map(String::as_str));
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
            match (option, value) {
                ("-o" | "--output" | "--output=", _) => call.output = value.map(str::to_owned),
                ("-MF", _) => call.dependency_file = value.map(str::to_owned),
                ("-x" | "--language", Some(name)) => language = name,
                ("-l" | "-Wl," | "-Xlinker", _) => call.has_link_inputs = true,
                ("-E" | "-M" | "-MM", _) => call.stage = Stage::Preprocess,
                ("-c" | "-S" | "-fsyntax-only", _) => call.stage = call.stage.min(Stage::Compile),
                _ if arg == "-" || !arg.starts_with('-') => call.add_input(arg, language),
                _ => {}
            }
        }
        call
    }

    /// Whether it has device work that can be done per target.
    pub fn should_split(&self) -> bool {
        self.has_device_work() && self.can_split && self.output.as_deref() != Some("-")
    }

    /// Its name as one cached job.
    pub fn title(&self) -> Title {
        let kind = match self.work() {
            work if self.has_device_work() => format!("whole-{work}"),
            "compile" => "host-compile".to_owned(),
            work => work.to_owned(),
        };
        self.titled(kind)
    }

    /// Its name when it runs outside the cache.
    pub fn uncached_title(&self) -> Title {
        self.titled(format!("uncached-{}", self.work()))
    }

    /// A step of `kind` on its source, or else on its output.
    pub fn titled(&self, kind: String) -> Title {
        let file = self.sources.first().or(self.output.as_ref());
        Title {
            kind,
            gpu: None,
            subject: file.map(|file| path::split(file).1.to_owned()).unwrap_or_default(),
        }
    }

    fn has_device_work(&self) -> bool {
        match self.stage {
            Stage::Preprocess => false,
            Stage::Compile => self.compiles_hip,
            Stage::Link => self.compiles_hip || self.links_device_code && self.has_link_inputs,
        }
    }

    fn work(&self) -> &'static str {
        match (self.stage, self.sources.is_empty()) {
            (Stage::Preprocess, _) => "preprocess",
            (_, false) => "compile",
            (Stage::Link, true) if self.has_link_inputs => "link",
            _ => "probe",
        }
    }

    fn add_input(&mut self, file: &str, language: &str) {
        let extension = file.rsplit_once('.').map_or("", |(_, extension)| extension);
        self.reads_input |= file == "-";
        self.compiles_hip |= language == "hip" || language == "none" && extension == "hip";
        if language != "none" || SOURCES.contains(&extension) {
            self.sources.push(file.to_owned());
        } else {
            self.has_link_inputs = true;
        }
    }
}

/// Whether an argument only says how many jobs to use. Debian's Clang rejects AMD's form of it.
pub fn is_job_count(arg: &str) -> bool {
    arg.starts_with("-parallel-jobs=") || arg.starts_with("--offload-jobs=")
}

/// Whether an argument asks about the builder's own processor or GPU.
pub fn asks_for_native(arg: &str) -> bool {
    const OPTIONS: [&str; 6] =
        ["march", "mcpu", "mtune", "offload-arch", "gpu-arch", "amdgpu-target"];
    let Some((option, values)) = arg.rsplit_once('=') else { return false };
    let is_option = arg.starts_with('-') && !arg.starts_with("-D") && !arg.starts_with("--no-");
    is_option
        && OPTIONS.iter().any(|name| option.ends_with(name))
        && values.split([',', '+']).any(|value| value == "native")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Call {
        Call::read(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn names_each_kind_of_call() {
        for (line, kind, split) in [
            ("-c a.c -o a.o", "host-compile", false),
            ("-include a.hip -Xclang b.hip -c a.c", "host-compile", false),
            ("-c -xhip a.cpp", "whole-compile", true),
            ("a.hip b.hip -o app", "whole-compile", true),
            ("-c a.hip -grecord-command-line", "whole-compile", false),
            ("-E a.hip", "preprocess", false),
            ("--hip-link a.o -o app", "link", false),
            ("--hip-link -fgpu-rdc -lfoo -o app", "whole-link", true),
            ("--hip-link -fgpu-rdc -fno-gpu-rdc a.o", "link", false),
            ("--version", "probe", false),
        ] {
            let call = read(line);
            assert_eq!((call.title().kind.as_str(), call.should_split()), (kind, split), "{line}");
        }
    }

    #[test]
    fn notices_questions_about_the_builder() {
        for line in [
            "-march=native",
            "-mcpu=native+sve",
            "--offload-arch=gfx90a,native",
            "-Wl,-plugin-opt=mcpu=native",
        ] {
            assert_eq!(read(line).native.as_deref(), Some(line));
        }
        assert_eq!(read("-DFLAGS=-march=native -march=x86-64 native.c").native, None);
    }
}
