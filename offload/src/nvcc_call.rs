//! Reads nvcc's command line, as far as is needed to give the call a title and to decide
//! whether to split it.
//!
//! What a call does is read from its plan, so options that this misses can only spoil a title.

use std::collections::BTreeSet;

use hbuild_core::nested::Title;
use hbuild_core::tree::path;

use crate::native;

/// With these nvcc prints, keeps or runs something itself.
const UNSPLITTABLE: [&str; 20] = [
    "--clean-targets",
    "--cuda",
    "--dryrun",
    "--fdevice-time-trace",
    "--keep",
    "--keep-dir",
    "--run",
    "--save-temps",
    "--time",
    "-clean",
    "-cuda",
    "-dryrun",
    "-fdevice-time-trace",
    "-keep",
    "-keep-dir",
    "-run",
    "-save-temps",
    "-time",
    "-grecord-command-line",
    "-frecord-gcc-switches",
];
const PREPROCESS: [&str; 6] = [
    "--generate-dependencies",
    "--generate-nonsystem-dependencies",
    "--preprocess",
    "-E",
    "-M",
    "-MM",
];
/// Each option that asks for dependencies beside a compile, and the one that asks for them alone.
const DEPENDENCIES: [(&str, &str); 4] = [
    ("--generate-dependencies-with-compile", "-M"),
    ("--generate-nonsystem-dependencies-with-compile", "-MM"),
    ("-MD", "-M"),
    ("-MMD", "-MM"),
];
const DEPENDENCY_FILE: [&str; 2] = ["-MF", "--dependency-output"];
const OUTPUT: [&str; 2] = ["-o", "--output-file"];
const OPTIONS_FILE: [&str; 2] = ["-optf", "--options-file"];
const TARGETS: [&str; 6] =
    ["-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"];
const SOURCES: [&str; 7] = ["c", "cc", "cpp", "cu", "cubin", "cxx", "ptx"];

/// The arguments after the program's name.
#[derive(Clone, Debug)]
pub struct NvccCall(pub Vec<String>);

impl NvccCall {
    /// The call without the options that only say how to use the machine.
    pub fn new(args: Vec<String>) -> Self {
        let is_dropped = |arg: &str| {
            matches!(arg, "--jobserver" | "-jobserver" | "--objdir-as-tempdir" | "-objtemp")
                || arg.strip_prefix("-t").is_some_and(|count| count.parse::<u32>().is_ok())
        };
        Self(args).without(&["-t", "--threads"], is_dropped)
    }

    /// The value of `-o`.
    pub fn output(&self) -> Option<&str> {
        self.value_of(&OUTPUT)
    }

    /// The files that it is told to write.
    pub fn outputs(&self) -> Vec<String> {
        let named = self.output().into_iter().chain(self.value_of(&DEPENDENCY_FILE));
        named.filter(|file| *file != "-").map(str::to_owned).collect()
    }

    /// Whether it sets its own random seed.
    pub fn has_own_seed(&self) -> bool {
        self.value_of(&["-frandom-seed", "--frandom-seed"]).is_some()
    }

    /// Whether it says which GPUs to build for.
    pub fn names_targets(&self) -> bool {
        self.value_of(&TARGETS).is_some()
    }

    /// The GPUs that it builds for, such as `sm_80`, sorted.
    pub fn targets(&self) -> Vec<String> {
        let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
        let words = self.values_of(&TARGETS).flat_map(|value| value.split(is_separator));
        let numbers = words.filter_map(|it| it.strip_prefix("sm_").or(it.strip_prefix("compute_")));
        let targets: BTreeSet<_> = numbers.map(|it| format!("sm_{it}")).collect();
        targets.into_iter().collect()
    }

    /// The call without the options that say which GPUs to build for.
    pub fn without_targets(self) -> Self {
        self.without(&TARGETS, |_| false)
    }

    /// The files in which it has more options.
    pub fn options_files(&self) -> impl Iterator<Item = &str> {
        self.values_of(&OPTIONS_FILE).flat_map(|list| list.split(','))
    }

    /// The call without the options that name those files.
    pub fn without_options_files(self) -> Self {
        self.without(&OPTIONS_FILE, |_| false)
    }

    /// The arguments that may name a source. With `-x`, any name can.
    pub fn possible_sources(&self) -> impl Iterator<Item = &str> {
        let outputs = self.outputs();
        let is_possible =
            move |arg: &&String| !arg.starts_with('-') && !is_object(arg) && !outputs.contains(arg);
        self.0.iter().filter(is_possible).map(String::as_str)
    }

    /// Whether it names a host compiler, which may be a wrapper that reads any variable.
    pub fn names_host_compiler(&self) -> bool {
        self.value_of(&["-ccbin", "--compiler-bindir"]).is_some()
    }

    /// Whether it compiles or links device code.
    pub fn makes_device_code(&self) -> bool {
        let language = self.value_of(&["-x", "--x"]);
        let is_cuda =
            language.map_or(self.source().is_some_and(|it| it.ends_with(".cu")), |it| it == "cu");
        self.work() == "compile" && is_cuda || self.has(&["-dlink", "--device-link"])
    }

    /// Whether its output can hold code for several GPUs.
    pub fn takes_many_targets(&self) -> bool {
        const FOR_ONE: [&str; 8] =
            ["-cubin", "--cubin", "-ptx", "--ptx", "-optix-ir", "--optix-ir", "-E", "--preprocess"];
        self.work() != "probe" && !self.has(&FOR_ONE)
    }

    /// Whether its device code, if it has any, goes into a host object or program.
    pub fn embeds_device_code(&self) -> bool {
        self.takes_many_targets() && !self.has(&["-fatbin", "--fatbin", "-ltoir", "--ltoir"])
    }

    /// Whether it reads standard input.
    pub fn reads_input(&self) -> bool {
        let is_input = |pair: &[String]| pair[1] == "-" && !OUTPUT.contains(&pair[0].as_str());
        self.has(&["/dev/stdin"])
            || self.0.first().is_some_and(|it| it == "-")
            || self.0.windows(2).any(is_input)
    }

    /// An argument that asks about the builder's own processor or GPU.
    pub fn native(&self) -> Option<String> {
        if self.values_of(&TARGETS).any(|value| value == "native") {
            return Some("-arch=native".to_owned());
        }
        let args = self.0.iter().filter(|arg| !arg.starts_with("-D"));
        let mut passed_on = args.flat_map(|arg| arg.split([',', ' ']));
        passed_on.find(|word| native::is_native_option(word)).map(str::to_owned)
    }

    /// Whether it compiles or links, so that its plan is worth asking for.
    pub fn has_work(&self) -> bool {
        matches!(self.work(), "compile" | "link")
    }

    /// The flag that keeps it from being split.
    pub fn obstacle(&self) -> Option<&str> {
        let mut options = self.0.iter().map(|arg| arg.split('=').next().unwrap_or(arg));
        let flag = options.find(|option| UNSPLITTABLE.contains(option));
        flag.or((self.output() == Some("-")).then_some("-o -"))
    }

    /// Whether nvcc itself has `-v`, and not just a tool that it runs.
    pub fn is_verbose(&self) -> bool {
        let quiet = self.clone().without(&[], |arg| matches!(arg, "-v" | "--verbose"));
        quiet.0.len() < self.0.len()
    }

    /// Its title as one job. `prefix` is `whole` or `uncached`. Preprocessing and probes are never
    /// split, so they are not marked as `whole`.
    pub fn title(&self, prefix: &str) -> Title {
        self.titled(match (prefix, self.work()) {
            ("whole", work @ ("preprocess" | "probe")) => work.to_owned(),
            (_, work) => format!("{prefix}-{work}"),
        })
    }

    /// A step of `kind` on its source, or else on its output.
    pub fn titled(&self, kind: String) -> Title {
        let file = self.source().or(self.output());
        Title { kind, gpu: None, subject: path::split(file.unwrap_or_default()).1.to_owned() }
    }

    /// The call that writes to `file` the dependencies that this one would, and does nothing else.
    pub fn for_dependencies(&self, file: &str) -> Option<Self> {
        let mut alone = self.clone().without(&[OUTPUT, DEPENDENCY_FILE].concat(), |_| false);
        let (position, option) = alone.0.iter().enumerate().find_map(|(position, arg)| {
            Some((position, DEPENDENCIES.iter().find(|(beside, _)| beside == arg)?.1))
        })?;
        option.clone_into(&mut alone.0[position]);
        let target =
            self.output().filter(|_| self.value_of(&["-MT", "--dependency-target-name"]).is_none());
        let target = target.into_iter().flat_map(|target| ["-MT", target]);
        alone.0.extend(target.chain(["-o", file]).map(str::to_owned));
        Some(alone)
    }

    fn work(&self) -> &'static str {
        if self.has(&PREPROCESS) {
            "preprocess"
        } else if self.source().is_some() || self.has(&["-c", "-dc", "-dw"]) {
            "compile"
        } else if self.output().is_some() || self.0.iter().any(|arg| is_object(arg)) {
            "link"
        } else {
            "probe"
        }
    }

    fn source(&self) -> Option<&str> {
        let is_source = |arg: &&str| {
            !arg.starts_with('-')
                && Some(*arg) != self.output()
                && arg.rsplit_once('.').is_some_and(|(_, extension)| SOURCES.contains(&extension))
        };
        self.0.iter().map(String::as_str).find(is_source)
    }

    fn has(&self, flags: &[&str]) -> bool {
        self.0.iter().any(|arg| flags.contains(&arg.as_str()))
    }

    /// The last value of an option.
    fn value_of(&self, names: &[&str]) -> Option<&str> {
        self.values_of(names).last()
    }

    /// The values of an option, each of which follows a space or an equals sign.
    fn values_of(&self, names: &[&str]) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(|(position, arg)| match arg.split_once('=') {
            Some((name, value)) => names.contains(&name).then_some(value),
            None if names.contains(&arg.as_str()) => self.0.get(position + 1).map(String::as_str),
            None => None,
        })
    }

    /// The call without the options `names` and their values, and without each flag that `is_dropped`.
    fn without(self, names: &[&str], is_dropped: impl Fn(&str) -> bool) -> Self {
        let mut kept = Vec::new();
        let mut rest = self.0.into_iter();
        while let Some(arg) = rest.next() {
            // The value of an option for another tool may look like one of nvcc's own.
            let is_passed_on = arg.starts_with("-X") || arg.ends_with("-options");
            match arg.split_once('=') {
                Some((name, _)) if names.contains(&name) => {}
                None if names.contains(&arg.as_str()) => _ = rest.next(),
                None if is_dropped(&arg) => {}
                None if is_passed_on => kept.extend([arg].into_iter().chain(rest.next())),
                _ => kept.push(arg),
            }
        }
        Self(kept)
    }
}

fn is_object(arg: &str) -> bool {
    [".a", ".o", ".so"].iter().any(|end| arg.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> NvccCall {
        NvccCall::new(line.split(' ').map(str::to_owned).collect())
    }

    #[test]
    fn names_each_kind_of_call() {
        for (line, kind, split) in [
            ("-c a.cu -o a.o", "whole-compile", true),
            ("-x cu -c a.inl", "whole-compile", true),
            ("-dlink a.o -o b.o", "whole-link", true),
            ("-M -dc a.cu", "preprocess", false),
            ("a.cu --keep-dir=tmp", "whole-compile", false),
            ("--version", "probe", false),
        ] {
            let call = read(line);
            assert_eq!(
                (call.title("whole").kind.as_str(), call.has_work() && call.obstacle().is_none()),
                (kind, split),
                "{line}"
            );
        }
    }

    #[test]
    fn drops_only_its_own_thread_count() {
        let call = read("-t 4 --threads=0 -t8 -Xlinker -t -target-dir x a.cu");
        assert_eq!(call.0.join(" "), "-Xlinker -t -target-dir x a.cu");
    }

    #[test]
    fn tells_targets_from_other_options() {
        let call = read("-gencode arch=compute_90a,code=[sm_90a,compute_90a] -O3 -arch=sm_80 a.cu");
        assert_eq!(call.targets(), ["sm_80", "sm_90a"]);
        assert_eq!(call.without_targets().0, ["-O3", "a.cu"]);
    }

    #[test]
    fn tells_standard_input_from_standard_output() {
        assert_eq!(
            ["-E - -o -", "- -E", "-E a.cu -o -"].map(|it| read(it).reads_input()),
            [true, true, false]
        );
    }

    #[test]
    fn asks_for_the_same_dependencies_alone() {
        let alone = |line| read(line).for_dependencies("a.d").map(|call| call.0.join(" "));
        assert_eq!(alone("-MMD -c a.cu -o x/a.o").unwrap(), "-MM -c a.cu -MT x/a.o -o a.d");
        assert_eq!(alone("-MD -MT t -MF=a.d -c a.cu -o a.o").unwrap(), "-M -MT t -c a.cu -o a.d");
        assert_eq!(alone("-optf flags a.cu"), None);
    }

    #[test]
    fn notices_questions_about_the_builder() {
        for line in [
            "-arch native",
            "--gpu-architecture=native",
            "-Xcompiler=-O2,-march=native",
            "-Xcompiler=-mcpu=native",
        ] {
            assert!(read(line).native().is_some(), "{line}");
        }
        assert_eq!(read("-arch=sm_80 native.cu").native(), None);
    }
}
