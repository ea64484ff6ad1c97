//! Lets the loader's cache count by the libraries that were looked up in it.
//!
//! Every program reads `/etc/ld.so.cache` as it starts, so one more library in a toolchain would reach
//! every step. Where hbuild makes that cache, it also makes a folder with a symlink for each entry. The
//! loader goes on to try a path with each name that it has looked up, found or not. So the symlinks of
//! those names say all that it has learnt.

use hbuild_store::tree::path;

use super::paths::{PathAccess, PathList};
use crate::process;

pub const LOADER_CACHE: &str = "/etc/ld.so.cache";
/// The folder that holds a symlink for each library in a cache of hbuild's making, by its name.
pub const LIBRARY_INDEX: &str = "/var/cache/hbuild/libraries";

/// Whether `thread` may read the cache for itself, as `ldconfig -p` and `cat` do.
pub fn is_read_whole_by(thread: u32) -> bool {
    let names_it = |arg: &String| arg.contains("ld.so.cache") || arg.ends_with("ldconfig");
    process::arguments(thread).iter().any(names_it)
}

/// Adds the index's entry for each library among `paths`.
pub fn add_lookups(paths: &mut PathList) {
    let names = paths.0.iter().map(|(_, at)| path::split(at).1).filter(|name| name.contains(".so"));
    let entries: Vec<_> =
        names.map(|name| (PathAccess::Exists, path::join(LIBRARY_INDEX, name))).collect();
    paths.0.extend(entries);
}
