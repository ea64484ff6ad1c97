//! Locks on single bytes of a file, for which neither `std` nor `rustix` has a safe call.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::setup::check;

/// Takes or gives up the lock on one byte, which need not exist. Returns false if another opening
/// of the file holds it. It never waits, and closing the file gives all its locks up.
pub fn lock_byte(file: &File, at: u64, held: bool) -> io::Result<bool> {
    let range = libc::flock {
        l_type: if held { libc::F_WRLCK } else { libc::F_UNLCK } as _,
        l_whence: libc::SEEK_SET as _,
        l_start: (at >> 2) as _,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: `range` is the struct that this command is defined on.
    match check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &range) }.into()) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
