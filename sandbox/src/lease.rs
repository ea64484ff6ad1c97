//! Asks the kernel who else has a file open, for which neither `std` nor `rustix` has a safe call.
//!
//! It grants a lease on a file only if no other opening conflicts with it. A mapping counts as an
//! opening. It also refuses on some filesystems and for other users' files, so a no proves nothing.

use std::fs::File;
use std::os::fd::AsRawFd;

/// Whether `file` is certain to be the only opening of its file, in any process.
pub fn is_sole_opening(file: &File) -> bool {
    can_lease(file, libc::F_WRLCK)
}

/// Whether it is certain that no process has the read-only `file` open for writing.
pub fn has_no_writer(file: &File) -> bool {
    can_lease(file, libc::F_RDLCK)
}

fn can_lease(file: &File, kind: i32) -> bool {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // Whoever breaks the lease while we hold it sends us a signal. SIGURG is ignored, where the usual
    // SIGIO would end this process.
    // SAFETY: none of these commands takes a pointer.
    unsafe {
        libc::fcntl(fd, F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, kind) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}
