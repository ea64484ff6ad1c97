//! Which steps are worth running on a remote worker, and which files to upload for them.
//!
//! These are guesses. A wrong one costs time, and never gives a wrong result.

use hbuild_core::nested::Title;
use hbuild_core::{Result, text};

/// Folders in which build systems keep their own records and their objects.
const FOLDERS: [&str; 5] = [".deps", ".git", ".libs", "CMakeFiles", "autom4te.cache"];
/// The endings of what compilers and build systems write, as against headers and sources.
const PRODUCTS: [&str; 23] = [
    "a",
    "bc",
    "cache",
    "cmake",
    "co",
    "cubin",
    "d",
    "fatbin",
    "gch",
    "hsaco",
    "json",
    "la",
    "lo",
    "log",
    "make",
    "ninja",
    "ninja_deps",
    "ninja_log",
    "o",
    "obj",
    "pch",
    "rsp",
    "so",
];

/// Whether a step is worth a worker. Plans, bundles and host links take less time to run than
/// their files take to upload.
pub fn is_heavy(title: &Title) -> bool {
    let kind = title.kind.as_str();
    kind.ends_with("-compile") || matches!(kind, "device-link" | "whole-link" | "preprocess")
}

/// Whether compilers rarely read a file or folder of this name in a build folder.
pub fn is_seldom_read(name: &str) -> bool {
    FOLDERS.contains(&name)
        || name.contains(".so.")
        || name.rsplit_once('.').is_some_and(|(_, ending)| PRODUCTS.contains(&ending))
}

/// The words of the command line `args` that may be paths, as they are written, and then `.`.
///
/// `read` is given the name after each `@`. It returns the content of that response file, or
/// nothing if there is no such file or it is too large.
pub fn named_paths(
    args: &[String],
    read: &mut dyn FnMut(&str) -> Result<Option<Vec<u8>>>,
) -> Result<Vec<String>> {
    let mut all = args.to_vec();
    for file in args.iter().filter_map(|arg| arg.strip_prefix('@')) {
        if let Some(content) = read(file)? {
            all.extend(text::from_bytes(&content).lines().map(str::to_owned));
        }
    }
    let parts = all.iter().flat_map(|arg| arg.split([' ', '"', '\'', '=', ',', '@']));
    // A path can follow a short option with nothing between them, as in `-Iinclude`.
    let words =
        parts.filter_map(|part| if part.starts_with('-') { part.get(2..) } else { Some(part) });
    let words = words.chain(all.iter().map(String::as_str)).chain(["."]);
    let paths = words.filter(|word| !word.starts_with('-') && !word.contains('\0'));
    Ok(paths.map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn finds_paths_in_options_and_response_files() {
        let args = ["cc", "-Iinclude", "--sysroot=root", "@flags", "@gone", "a b.c"];
        let mut read = |file: &str| Ok((file == "flags").then(|| b"-Lfar\nnul\0\n".to_vec()));
        let paths = super::named_paths(&args.map(String::from), &mut read).unwrap();
        for path in ["include", "root", "flags", "far", "a b.c", "."] {
            assert!(paths.contains(&path.to_owned()), "{path} is not in {paths:?}");
        }
        assert!(!paths.iter().any(|path| path.starts_with('-') || path.contains('\0')));
    }
}
