//! What `/proc` tells of a process.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::str::FromStr;

use crate::embedded::LOADER_NAME;
use crate::memory;
use crate::protocol::NAMES_ADDRESS;

/// The link to a descriptor of `thread`, or for `AT_FDCWD` to its working directory.
pub fn descriptor_link(thread: u32, fd: i32) -> String {
    match fd {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
        fd => format!("/proc/{thread}/fd/{fd}"),
    }
}

/// The link to one of our own descriptors. Through it, a call that takes a path works on a handle.
pub fn own_link(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The real path, in its sandbox, of the program that `thread` runs. There is none if the thread has
/// gone, or is the loader on its way to another program.
pub fn program_of(thread: u32) -> Option<PathBuf> {
    let program = std::fs::read_link(format!("/proc/{thread}/exe")).ok()?;
    if program.as_os_str() != format!("/memfd:{LOADER_NAME} (deleted)").as_str() {
        return Some(program);
    }
    Some(memory::read_string(thread, NAMES_ADDRESS).ok()?.ok()?.into())
}

/// The umask of `thread`, unless it has gone.
pub fn umask_of(thread: u32) -> Option<u32> {
    ProcFile::read(thread, "status").octal("Umask")
}

/// The text of a file whose lines are `Name: number`, such as `status`.
pub struct ProcFile(String);

impl ProcFile {
    /// Reads `/proc/{process}/{name}`. It is empty if the process has ended.
    pub fn read(process: impl std::fmt::Display, name: &str) -> Self {
        let bytes = std::fs::read(format!("/proc/{process}/{name}")).unwrap_or_default();
        // A process can give itself a name that is not UTF-8.
        Self(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The number after `field`, without its unit.
    pub fn number<T: FromStr>(&self, field: &str) -> Option<T> {
        self.word(field)?.parse().ok()
    }

    /// The same, where it is written in octal.
    pub fn octal(&self, field: &str) -> Option<u32> {
        u32::from_str_radix(self.word(field)?, 8).ok()
    }

    fn word(&self, field: &str) -> Option<&str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.split_whitespace().next()
    }
}
