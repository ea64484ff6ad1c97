//! How much room files take on disk.

use std::fs::Metadata;
use std::path::Path;

use super::entries;

/// Sizes are rounded up to this, as most filesystems do.
const BLOCK: u64 = 4096;

/// What a file of `size` bytes takes on disk.
pub fn on_disk(size: u64) -> u64 {
    size.div_ceil(BLOCK).saturating_mul(BLOCK)
}

/// The bytes on disk of a file, or of a folder with all that can be read in it.
pub fn disk_usage(path: &Path) -> u64 {
    disk_usage_of(path, |_| true)
}

/// The same, without the files for which `counts` is false.
pub fn disk_usage_of(path: &Path, mut counts: impl FnMut(&Metadata) -> bool) -> u64 {
    let mut total = 0;
    let mut pending = Vec::from_iter(path.symlink_metadata().map(|about| (path.to_owned(), about)));
    while let Some((path, about)) = pending.pop() {
        if about.is_dir() {
            pending.extend(entries(&path).unwrap_or_default());
        }
        if about.is_dir() || (about.is_file() && counts(&about)) {
            total += on_disk(about.len());
        }
    }
    total
}
