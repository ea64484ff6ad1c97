//! Tells the trial compiles of a configure step from the calls that build something.
//!
//! There are two tests, and neither implies the other. [`is_probe`] decides how a step is reported
//! and where it runs. [`needs_no_gpu_target`] decides whether a call that names no GPU is refused.

use std::collections::BTreeMap;

use hbuild_core::nested::Title;

/// An action that both configures and builds sets this variable while it configures.
const CONFIGURING: &str = "HBUILD_PROBES";
/// How autoconf's names for the files of its trial compiles start.
const AUTOCONF_STEM: &str = "conftest";
/// Where CMake makes its trial compiles.
const CMAKE_FOLDERS: [&str; 3] =
    ["/CMakeFiles/CMakeScratch/", "/CMakeFiles/CMakeTmp", "/CompilerId"];

/// A compiler that prints one of these has met trouble on this machine, and has given no answer.
const TROUBLE: [&str; 16] = [
    "Cannot allocate memory",
    "Disk quota exceeded",
    "File too large",
    "Input/output error",
    "Killed",
    "No space left",
    "Resource temporarily unavailable",
    "Text file busy",
    "Too many open files",
    "bad_alloc",
    "failed to map",
    "internal compiler error",
    "memory exhausted",
    "of memory",
    "signal",
    "unable to execute command",
];

/// Whether a probe that has ended with `status` and `messages` has said no. A no that came of a full
/// disk would, once cached, drop a feature from every later build.
pub fn is_refusal(status: u8, messages: &str) -> bool {
    status == 1 && !TROUBLE.iter().any(|sign| messages.contains(sign))
}

/// Whether the call `title`, made with the variables `env`, is a trial compile. Such a step has the
/// kind `probe`, always runs locally, and is not reported as failed when the compiler says no.
pub fn is_probe(env: &BTreeMap<String, String>, title: &Title) -> bool {
    env.contains_key(CONFIGURING) || title.subject.starts_with(AUTOCONF_STEM)
}

/// Whether the call `title`, made in `cwd`, is one of autoconf's or CMake's own tests of the compiler.
/// Their output is thrown away, so any GPU target will do.
pub fn needs_no_gpu_target(cwd: &str, title: &Title) -> bool {
    title.subject.starts_with(AUTOCONF_STEM)
        || CMAKE_FOLDERS.iter().any(|folder| cwd.contains(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn title(subject: &str) -> Title {
        Title { subject: subject.to_owned(), ..Title::default() }
    }

    #[test]
    fn a_probe_is_known_by_its_variable_or_its_source() {
        let configuring = [("HBUILD_PROBES".to_owned(), String::new())].into();
        assert!(is_probe(&configuring, &title("main.c")));
        assert!(is_probe(&BTreeMap::new(), &title("conftest.c")));
        assert!(!is_probe(&BTreeMap::new(), &title("main.c")));
    }

    #[test]
    fn only_the_compilers_own_no_is_a_refusal() {
        assert!(is_refusal(1, "<stdin>:1:1: error: invalid instruction"));
        assert!(!is_refusal(1, "gcc: fatal error: Killed signal terminated program cc1"));
        assert!(!is_refusal(1, "error: writing to /tmp/a.s: No space left on device"));
        assert!(!is_refusal(139, "error: invalid instruction"));
    }

    #[test]
    fn a_test_of_the_compiler_is_known_by_its_folder_or_its_source() {
        assert!(needs_no_gpu_target("/b/CMakeFiles/CMakeScratch/TryCompile-1", &title("a.hip")));
        assert!(needs_no_gpu_target("/b", &title("conftest.hip")));
        assert!(!needs_no_gpu_target("/b/CMakeFiles/app.dir", &title("a.hip")));
    }
}
