//! How much the usual build tools use of what `stat` tells them.
//!
//! `stat` shows a file's size and time, so by default an edit that changes either counts for whoever
//! has called it. But CMake calls it on every source, only to tell files from folders. Taken at its
//! word, each edit would configure again.

use std::sync::LazyLock;

use hbuild_core::nested::PathAccess;
use regex::bytes::Regex;

/// The commands by which a CMake script can learn a size or a time, or could hide that it does.
static CMAKE_STAT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r#"(?-u)\b(?i:file)\s*\(\s*"?(SIZE|TIMESTAMP|\$)|IS_NEWER_THAN|CALL\s+"?(?i:file)\b"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// What `program` learns from `stat`. `args` gives its arguments.
pub fn of(program: &str, args: &dyn Fn() -> Vec<String>) -> PathAccess {
    let has = |options: &[&str]| args().iter().any(|arg| options.contains(&arg.as_str()));
    match program {
        // `cmake -E compare_files` opens no file of another size.
        _ if is_cmake(program) && !has(&["-E"]) => PathAccess::Exists,
        "bash" | "dash" | "make" | "ninja" => PathAccess::Age,
        "find" if !has(&["-size", "-printf", "-fprintf", "-ls", "-fls"]) => PathAccess::Age,
        _ => PathAccess::Size,
    }
}

pub fn is_cmake(program: &str) -> bool {
    matches!(program, "cmake" | ".cmake-wrapped")
}

/// Whether CMake may use a file's size or time, once it has read this script.
pub fn is_used_by(script: &[u8]) -> bool {
    CMAKE_STAT.is_match(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_counts_unless_the_program_is_known_to_ignore_it() {
        for (line, expected) in [
            ("cmake -S . -B build", PathAccess::Exists),
            ("cmake -E compare_files a b", PathAccess::Size),
            ("dash -c true", PathAccess::Age),
            ("find . -newer a", PathAccess::Age),
            ("find . -size +1k", PathAccess::Size),
            ("ls -l", PathAccess::Size),
            ("busybox", PathAccess::Size),
        ] {
            let args = || line.split(' ').map(str::to_owned).collect::<Vec<_>>();
            assert_eq!(of(&args()[0], &args), expected, "{line}");
        }
    }

    #[test]
    fn finds_the_cmake_commands_that_use_stat() {
        for script in [
            "FILE ( SIZE a n)",
            "file(${verb} a n)",
            "if(a IS_NEWER_THAN b)",
            "cmake_language(CALL file)",
        ] {
            assert!(is_used_by(script.as_bytes()), "{script}");
        }
        assert!(!is_used_by(b"file(GLOB a *.c)\nconfigure_file(${a} b)\nstring(TIMESTAMP now)"));
    }
}
