//! Reads what a step lacked from the words of compilers, linkers, shells, CMake, Meson and configure.
//!
//! Builds try many things that they can do without, so only what is said as the cause of the
//! failure counts.

use std::io::{Read, Seek, SeekFrom};

use hbuild_core::{Error, text};
use hbuild_toolchains::Need;
use regex::Regex;

/// How much of the end of a log is searched for CMake's errors, which the excerpt may have cut.
const TAIL_BYTES: u64 = 256 << 10;
/// Shells name a missing program among this many last lines, if it was fatal.
const LAST_LINES: usize = 6;

/// A pattern, and what its first group names.
type Form = (&'static str, fn(String) -> Need);

/// Lines that always end a build.
const FATAL: [Form; 8] = [
    (r"fatal error: '([^']+)' file not found", Need::Header),
    (r"fatal error: (\S+): No such file", Need::Header),
    (r#"(?:include file '|cannot open source file ")([^'"]+)['"]"#, Need::Header),
    (r"(?:cannot find|unable to find library) -l:?([^\s:]+)", Need::Library),
    (r"error while loading shared libraries: ([^\s:]+): cannot open", Need::Library),
    (r"ModuleNotFoundError: No module named '([^']+)'", Need::PythonModule),
    (r#"Can't exec "([^"]+)": No such file"#, Need::Program),
    (
        r#"(?:open perl script "|can't open file ')(/(?:opt|usr)/[^"']+)["'].* No such"#,
        Need::Program,
    ),
];

const MESON: [Form; 6] = [
    (r"ERROR: .*[Hh]eader '([^']+)' not (?:found|usable)", Need::Header),
    (r"ERROR: .* library '([^']+)' not found", Need::Library),
    (r"ERROR: Couldn't find requested CUDA module '([^']+)'", cuda_library),
    (r"ERROR: Program '([^' ]+)[^']*' not found", Need::Program),
    (r"ERROR: Unknown compiler\(s\): \[\['([^']+)'", Need::Program),
    (r#"ERROR: Dependency (?:"|'|lookup for )([^"' ]+)"#, Need::Package),
];

const PKG_CONFIG: [Form; 3] = [
    (r"Package '([^']+)',? (?:required by '[^']*', )?not found", Need::PkgConfig),
    (r"No package '([^']+)' found", Need::PkgConfig),
    (r"Package (\S+) was not found in the pkg-config search path", Need::PkgConfig),
];

const SHELL: [Form; 2] = [
    (r"(?m)([^\s:]+): (?:command )?not found$", Need::Program),
    (
        r#"(?m)(?:^g?make\S*|env): ['‘"]?([^\s:'’"]+)['’"]?: No such file or directory$"#,
        Need::Program,
    ),
];

/// Within one of CMake's errors, whose lines have been joined.
const CMAKE: [Form; 8] = [
    (r#"package configuration file provided by "([^"]+)""#, Need::Package),
    (r"Could not find \S+ using the following files: ([^\s,]+)", Need::Header),
    (r"Could not find \S*(?i:lib)\S* using the following names: ([^\s,]+)", Need::Library),
    (r"CUDA_(\w+?)_LIBRARY \(ADVANCED\)", cuda_library),
    (r#"(?:links to:|links to target|contains:) "?(\w+::[\w-]+)"#, imported_target),
    (r"No CMAKE_(Fortran)_COMPILER could be found", |_| Need::Program("gfortran".to_owned())),
    (r"could not find (git) for", Need::Program),
    (r"unable to find a build program corresponding to .(Ninja)", |_| {
        Need::Program("ninja".to_owned())
    }),
];

/// A project's own message. In "file not found" and the like, only its spelling tells a name from a word.
const OWN_WORDS: [Form; 4] = [
    (r"(?:find|locate) ([\w/.+-]+\.h(?:pp)?)\b", Need::Header),
    (r"([\w/.+-]+\.h(?:pp)?) (?:is |was )?not found", Need::Header),
    (r"(?:not|n't|to) (?:find|locate) (?:the )?(\w+[A-Z]\w*)\b(?:[^./]|\. |\.?$)", Need::Package),
    (r"(?:^| )(\w+[A-Z]\w*) (?:library )?(?:is |was )?not found", Need::Package),
];

/// What the step of `error` lacked, in the order in which it says so.
pub fn needs(error: &Error) -> Vec<Need> {
    let tail = || {
        let mut log = std::fs::File::open(error.log.as_ref()?).ok()?;
        let mut tail = Vec::new();
        log.seek(SeekFrom::Start(log.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        log.read_to_end(&mut tail).ok().map(|_| text::from_bytes(&tail))
    };
    let output = error.output.as_deref().unwrap_or_default();
    let of_cmake =
        output.contains("Configuring incomplete") || output.contains("Generate step failed");
    needs_in(&of_cmake.then(tail).flatten().unwrap_or_else(|| output.to_owned()))
}

/// What a step lacked, by the end of its `output`.
pub fn needs_in(output: &str) -> Vec<Need> {
    let output = &*console::strip_ansi_codes(output);
    // A build system's verdict comes first, since its trial compiles may fail as they like. A Makefile
    // goes on after `$(shell pkg-config ...)` has failed, and then misses a header, so both count.
    let readers: [fn(&str) -> Vec<Need>; 5] = [
        cmake,
        meson,
        configure,
        |output| {
            let modules = find(&PKG_CONFIG, output).into_iter();
            let modules = modules.filter(|_| !output.contains("CMake Error"));
            find(&FATAL, output).into_iter().chain(modules).collect()
        },
        |output| find(&SHELL, &Vec::from_iter(output.lines().rev().take(LAST_LINES)).join("\n")),
    ];
    let found =
        readers.iter().map(|read| read(output)).find(|it| !it.is_empty()).unwrap_or_default();
    let mut distinct = Vec::new();
    for need in found {
        if !distinct.contains(&need) {
            distinct.push(need);
        }
    }
    distinct
}

fn find(forms: &[Form], text: &str) -> Vec<Need> {
    let named = |(pattern, need): &Form| groups(pattern, text).into_iter().map(*need);
    forms.iter().flat_map(named).collect()
}

/// The first group of each match of `pattern`.
pub(super) fn groups(pattern: &str, text: &str) -> Vec<String> {
    let regex = Regex::new(pattern).expect("the patterns are constants");
    regex.captures_iter(text).filter_map(|it| Some(it.get(1)?.as_str().to_owned())).collect()
}

/// An error of CMake's is its first line and the indented ones that follow.
fn cmake(output: &str) -> Vec<Need> {
    let mut found = Vec::new();
    for (at, _) in output.match_indices("CMake Error") {
        let mut lines = output[at..].lines();
        let first = lines.next();
        let rest = lines.take_while(|line| {
            line.starts_with([' ', 'P']) || line.is_empty() || line.starts_with("CUDA_")
        });
        let words: Vec<_> = first.into_iter().chain(rest).flat_map(str::split_whitespace).collect();
        let error = words.join(" ");
        let mut own = find(&CMAKE, &error);
        own.extend(
            groups(r"Could NOT find ([\w+-]+(?: \(missing: [^)]*)?)", &error)
                .iter()
                .flat_map(|it| find_module(it)),
        );
        if error.contains("required packages were not found") {
            own.extend(groups(r" - ([\w.+-]+)", &error).into_iter().map(Need::PkgConfig));
        } else if error.contains("A required package was not found") {
            own.extend(find(&PKG_CONFIG, &output[..at]).pop());
        }
        if own.is_empty() {
            own = find(&[(r"using the following names: ([^\s,]+)", Need::Program)], &error);
        }
        // A project may look for a package as if it were optional, and then stop in its own words.
        if own.is_empty() {
            let missed =
                groups(r"(?m)^-- Could NOT find ([\w+-]+(?: \(missing: [^)]*)?)", &output[..at]);
            let is_named = |it: &&String| {
                let name = it.split(' ').next().unwrap_or_default();
                error
                    .split(|c: char| !c.is_alphanumeric())
                    .any(|word| word.eq_ignore_ascii_case(name))
            };
            own.extend(missed.iter().filter(is_named).flat_map(|it| find_module(it)));
        }
        if own.is_empty() && error.contains("(message):") {
            own = in_own_words(&error);
        }
        found.extend(own);
    }
    found
}

fn meson(output: &str) -> Vec<Need> {
    let messages = groups(r"ERROR: (?:Problem encountered|Assert failed): (.*)", output);
    find(&MESON, output)
        .into_iter()
        .chain(messages.iter().flat_map(|it| in_own_words(it)))
        .collect()
}

/// What a project says that it lacks. A name such as `FOO_ROOT` is a variable's, and no package's.
fn in_own_words(message: &str) -> Vec<Need> {
    let mut found = find(&OWN_WORDS, message);
    found.retain(|need| !matches!(need, Need::Package(name) if name.contains('_')));
    found
}

/// What a module such as FindZLIB lacks, by its `NAME (missing: VARIABLES AND COMPONENTS`.
fn find_module(report: &str) -> Vec<Need> {
    let (name, missing) = report.split_once(" (missing: ").unwrap_or((report, ""));
    let missing: Vec<_> = missing.split_whitespace().collect();
    let components = missing.iter().filter(|it| it.starts_with(char::is_lowercase));
    match name {
        _ if missing.contains(&"NumPy") => vec![Need::PythonModule("numpy".to_owned())],
        "Boost" => {
            let parts = components.map(|it| format!("boost_{it}"));
            [name.to_owned()].into_iter().chain(parts).map(Need::Package).collect()
        }
        _ if name.starts_with("OpenMP") => vec![Need::Library("omp".to_owned())],
        _ if name.starts_with("MPI_") => vec![Need::Package("MPI".to_owned())],
        "PkgConfig" => vec![Need::Program("pkg-config".to_owned())],
        _ if matches!(missing[..], [only] if only.ends_with("_EXECUTABLE")) => {
            vec![Need::Program(name.to_lowercase())]
        }
        _ => vec![Need::Package(name.to_owned())],
    }
}

/// What defines a target such as `ZLIB::ZLIB` or `roc::rocblas`.
fn imported_target(target: String) -> Need {
    match target.split_once("::").unwrap_or_default() {
        ("CUDA", library) => cuda_library(library.to_owned()),
        ("hip", "host" | "device") => Need::Package("hip".to_owned()),
        ("hip" | "roc", package) | (package, _) => Need::Package(package.to_owned()),
    }
}

/// The file behind the name that CMake and Meson give a library of CUDA.
fn cuda_library(name: String) -> Need {
    match name.as_str() {
        "cuda_driver" => Need::Library("cuda".to_owned()),
        "nvml" => Need::Library("nvidia-ml".to_owned()),
        "nvtx3" => Need::Header("nvtx3/nvToolsExt.h".to_owned()),
        "cuFile" | "cuFile_rdma" => Need::Library(name.to_lowercase()),
        _ => Need::Library(name),
    }
}

/// configure stops right after the check that it cannot do without, or names it in its error.
fn configure(output: &str) -> Vec<Need> {
    const CHECKS: [Form; 3] = [
        (r"^checking (?:for )?(\S+\.h(?:pp)?)(?: usability| presence)?\.\.\. no$", Need::Header),
        (r"^checking for \S+ in -l(\S+)\.\.\. no$", Need::Library),
        (r"^checking for ([\w+-]+)\.\.\. no$", Need::Program),
    ];
    let Some((checks, error)) = output.split_once("configure: error: ") else { return Vec::new() };
    let modules = find(&PKG_CONFIG, error);
    if !modules.is_empty() {
        return modules;
    }
    let failed = |line: &str| line.ends_with("... no").then(|| find(&CHECKS, line).pop()).flatten();
    let error = error.to_lowercase();
    let is_named = |need: &Need| {
        let stem = need.name().split(['.', '/']).next().unwrap_or_default().to_lowercase();
        error
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|it| it.trim_start_matches("lib") == stem)
    };
    let named: Vec<_> = checks.lines().filter_map(failed).filter(is_named).collect();
    let last = checks.lines().rfind(|line| line.starts_with("checking ")).and_then(failed);
    if named.is_empty() { Vec::from_iter(last) } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each case is what a tool printed, `=>`, and what it lacked.
    const CASES: &str = r#"
/bin/sh: 1: bison: not found
=> Program("bison")
./x.sh: line 3: flex: command not found
=> Program("flex")
make[1]: xxd: No such file or directory
make: *** [all] Error 127
=> Program("xxd")
/usr/bin/env: ‘python’: No such file or directory
=> Program("python")
checking for gawk... not found
cat: a: No such file or directory
=>
a.c:1:10: fatal error: numa.h: No such file or directory
a.hip:1:10: fatal error: 'fmt/core.h' file not found
b.hip:1:10: fatal error: 'fmt/core.h' file not found
=> Header("fmt/core.h") Header("numa.h")
ld: cannot find -lz: No such file or directory
ld.lld: error: unable to find library -l:libnuma.a
=> Library("z") Library("libnuma.a")
ModuleNotFoundError: No module named 'yaml'
=> PythonModule("yaml")
Can't exec "aclocal": No such file or directory at /usr/share/autoconf/Autom4te/FileUtils.pm line 299.
=> Program("aclocal")
Run-time dependency fmt found: NO (tried pkgconfig and cmake)
meson.build:2:0: ERROR: Dependency "zlib" not found, tried pkgconfig and cmake
=> Package("zlib")
meson.build:2:3: ERROR: C shared or static library 'numa' not found
meson.build:2:3: ERROR: C header 'numa.h' not found
meson.build:2:0: ERROR: Program 'flex lex' not found or not executable
=> Header("numa.h") Library("numa") Program("flex")
checking for gawk... no
checking for numa.h... no
checking for stdio.h... yes
configure: error: install libnuma, or pass --disable-numa
=> Header("numa.h")
conftest.c:1:10: fatal error: ac_nonexistent.h: No such file or directory
checking for gawk... no
checking for deflate in -lz... no
configure: error: no compression
=> Library("z")
checking for hwloc... no
configure: error: Package requirements (hwloc >= 2) were not met:

Package 'hwloc', required by 'virtual:world', not found
=> PkgConfig("hwloc")
checking for bison... no
configure: error: bison is needed
=> Program("bison")
-- Could NOT find Doxygen (missing: DOXYGEN_EXECUTABLE)
--   Package 'optional', required by 'virtual:world', not found
CMake Error at CMakeLists.txt:3 (message):
  Something else is wrong
=>
-- Could NOT find NCCL (missing: NCCL_LIBRARY)
CMake Error at CMakeLists.txt:3 (message):
  This needs NCCL.
=> Package("NCCL")
CMake Error at CMakeLists.txt:3 (message):
  Could not find NCCL.  Set NCCL_HOME.
CMake Error at CMakeLists.txt:4 (message):
  cuDNN library not found
=> Package("NCCL") Package("cuDNN")
CMake Error at CMakeLists.txt:3 (message):
  Cannot find the file, CMakeLists.txt not found, FOO_ROOT not found; could not find README.md
=>
meson.build:3:8: ERROR: Problem encountered: codec/loader.h not found. Please install it
=> Header("codec/loader.h")
Can't open perl script "/opt/rocm/bin/hipify-perl": No such file or directory
python3: can't open file '/build/source/own.py': [Errno 2] No such file or directory
=> Program("/opt/rocm/bin/hipify-perl")
CMake Error at FindPackageHandleStandardArgs.cmake:233 (message):
  Could NOT find Boost (missing: Boost_INCLUDE_DIR
  program_options)
CMake Error at FindPackageHandleStandardArgs.cmake:233 (message):
  Could NOT find BISON (missing: BISON_EXECUTABLE)
=> Package("Boost") Package("boost_program_options") Program("bison")
CMake Error at CMakeLists.txt:3 (find_package):
  Could not find a package configuration file provided by
  "hipblas" with any of the following names:
=> Package("hipblas")
CMake Error at FindPkgConfig.cmake:645 (message):
  The following required packages were not found:

   - libdrm>=2
   - hwloc
=> PkgConfig("libdrm") PkgConfig("hwloc")
CMake Error at CMakeLists.txt:5 (target_link_libraries):
  Target "k" links to:

    CUDA::nvml

  but the target was not found.
CMake Error at CMakeLists.txt:6 (find_library):
  Could not find NUMA_LIBRARY using the following names: numa
CMake Error at CMakeLists.txt:7 (find_program):
  Could not find DUMP using the following names: xxd, od
=> Library("nvidia-ml") Library("numa") Program("xxd")
"#;

    #[test]
    fn the_usual_tools_words_are_understood() {
        let mut output = String::new();
        for line in CASES.lines() {
            let Some(expected) = line.strip_prefix("=>") else {
                output += &format!("{line}\n");
                continue;
            };
            let found = Vec::from_iter(needs_in(&output).iter().map(|need| format!("{need:?}")));
            assert_eq!(found.join(" "), expected.trim(), "{output}");
            output.clear();
        }
    }
}
