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
    fn a_test_of_the_compiler_is_known_by_its_folder_or_its_source() {
        assert!(needs_no_gpu_target("/b/CMakeFiles/CMakeScratch/TryCompile-1", &title("a.hip")));
        assert!(needs_no_gpu_target("/b", &title("conftest.hip")));
        assert!(!needs_no_gpu_target("/b/CMakeFiles/app.dir", &title("a.hip")));
    }
}
