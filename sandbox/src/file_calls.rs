//! System calls on open files, for which neither `std` nor `rustix` has a safe function.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use crate::errno::check;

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

/// Whether `file` is certain to be the only opening of its file, in any process.
pub fn is_sole_opening(file: &File) -> bool {
    can_lease(file, libc::F_WRLCK)
}

/// Whether it is certain that no process has the read-only `file` open for writing.
pub fn has_no_writer(file: &File) -> bool {
    can_lease(file, libc::F_RDLCK)
}

/// The kernel grants a lease on a file only if no other opening conflicts with it. A mapping counts as
/// an opening. It also refuses on some filesystems and for other users' files, so a no proves nothing.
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

/// Writes a file's changed pages to disk.
///
/// Unlike `fdatasync`, it leaves the journal and the disk's cache alone, so it costs next to nothing
/// for a file with no changed page. It does nothing on a stacked filesystem such as overlayfs.
pub fn write_back(file: &File) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: takes no pointer.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, flags) }.into()).map(drop)
}
