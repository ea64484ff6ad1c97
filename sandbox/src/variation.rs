//! Makes the host look like another one, to bring out builds that depend on it.
//!
//! The supervisor answers two system calls in the kernel's place. It does only what the command
//! could do itself, on the command's own descriptors.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{c_long, seccomp_notif};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::errno::check;
use crate::memory;
use crate::proc_file::ProcFile;

/// The calls that are answered.
pub const CALLS: [c_long; 2] = [libc::SYS_getdents64, libc::SYS_sched_getaffinity];
// Offsets into `struct linux_dirent64`.
const NEXT: std::ops::Range<usize> = 8..16;
const LENGTH: usize = 16;

/// How the host is to look. Folders are also listed backwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostVariation {
    /// How many processors the command is told that it may use. It still runs on all of them.
    pub cpus: usize,
}

impl HostVariation {
    /// What `call` returns, or nothing if it is not one of [`CALLS`]. `is_waiting` tells whether
    /// the caller is still paused. If it is not, its thread id may now be another thread's.
    pub(crate) fn answer(
        self,
        call: &seccomp_notif,
        is_waiting: impl Fn() -> bool,
    ) -> Option<io::Result<usize>> {
        let [first, second, third, ..] = call.data.args;
        let (data, address) = match c_long::from(call.data.nr) {
            libc::SYS_getdents64 => (listing(call.pid, first as i32, third as u32), second),
            libc::SYS_sched_getaffinity => (self.mask(second as u32), third),
            _ => return None,
        };
        Some(data.and_then(|data| match is_waiting() {
            true => memory::write(call.pid, address as usize, &data),
            false => Ok(0),
        }))
    }

    /// Real processors come first, so that a program can still pin itself to one.
    pub(crate) fn mask(self, size: u32) -> io::Result<Vec<u8>> {
        let real = sched_getaffinity(None)?;
        let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).collect();
        cpus.sort_by_key(|cpu| !real.is_set(*cpu));
        let mut mask = vec![0; (size as usize).min(CpuSet::MAX_CPU / 8)];
        for cpu in cpus.into_iter().take(self.cpus) {
            *mask.get_mut(cpu / 8).ok_or(rustix::io::Errno::INVAL)? |= 1 << (cpu % 8);
        }
        Ok(mask)
    }
}

/// The next entries of a folder that `thread` has open, in reverse.
fn listing(thread: u32, fd: i32, size: u32) -> io::Result<Vec<u8>> {
    let process = ProcFile::read(thread, "status").number("Tgid");
    let process = process.and_then(Pid::from_raw).ok_or(rustix::io::Errno::SRCH)?;
    let folder =
        pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())?;
    Ok(reversed(&next_entries(&folder, size)?))
}

/// What `getdents64` gives for `folder`.
pub fn next_entries(folder: &OwnedFd, size: u32) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0u8; size.min(1 << 20) as usize];
    // SAFETY: the kernel writes at most the buffer's length.
    let filled = check(unsafe {
        libc::syscall(libc::SYS_getdents64, folder.as_raw_fd(), buffer.as_mut_ptr(), buffer.len())
    })?;
    buffer.truncate(filled as usize);
    Ok(buffer)
}

/// An answer of `getdents64`, in reverse.
pub fn reversed(mut rest: &[u8]) -> Vec<u8> {
    let mut entries = Vec::new();
    while let Some(&[low, high]) = rest.get(LENGTH..LENGTH + 2) {
        let (entry, after) = rest.split_at(u16::from_ne_bytes([low, high]).into());
        entries.push(entry);
        rest = after;
    }
    // Positions stay where they were, so that the last entry still says where to go on.
    let reversed = entries.iter().rev().zip(&entries);
    let parts = reversed.flat_map(|(new, old)| [&new[..NEXT.start], &old[NEXT], &new[NEXT.end..]]);
    parts.flatten().copied().collect()
}
