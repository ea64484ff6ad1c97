//! Asks the kernel who else has a file open, for which neither `std` nor `rustix` has a safe call.

use std::fs::File;
use std::os::fd::AsRawFd;

/// Whether `file` is certain to be the only opening of its file, in any process.
pub fn is_sole_opening(file: &File) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // A write lease is granted only to a sole opening. Whoever opens the file while we hold it sends
    // us a signal: SIGURG is ignored, where the usual SIGIO would end this process.
    // SAFETY: none of these commands takes a pointer.
    unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_WRLCK) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}
