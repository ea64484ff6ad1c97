//! Writes a file's changed pages to disk, for which neither `std` nor `rustix` has a safe call.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::setup::check;

/// Unlike `fdatasync`, it leaves the journal and the disk's cache alone, so it costs next to nothing
/// for a file with no changed page. It does nothing on a stacked filesystem such as overlayfs.
pub fn write_back(file: &File) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: takes no pointer.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) }.into()).map(drop)
}
