//! Which steps are worth a worker, and which of the outer build's files they are unlikely to read.

use hbuild_core::nested::Title;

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

/// Plans, bundles and host links take less time than their files would take to travel.
pub fn is_heavy(title: &Title) -> bool {
    let kind = title.kind.as_str();
    kind.ends_with("-compile") || matches!(kind, "device-link" | "whole-link" | "preprocess")
}

pub fn is_seldom_read(name: &str) -> bool {
    FOLDERS.contains(&name)
        || name.contains(".so.")
        || name.rsplit_once('.').is_some_and(|(_, ending)| PRODUCTS.contains(&ending))
}
