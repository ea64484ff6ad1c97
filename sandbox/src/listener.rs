//! The supervisor's end of a seccomp filter: the calls that it has paused, and the ways to answer them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use libc::{c_long, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::io::Errno;

use crate::errno::{check, errno};
use crate::memory;

#[derive(Clone)]
pub struct Listener {
    fd: Arc<OwnedFd>,
    shortage: Arc<OnceLock<Errno>>,
}

/// A system call that waits for its answer. Any thread of ours can give that.
#[derive(Clone)]
pub struct Paused {
    listener: Listener,
    pub call: seccomp_notif,
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: takes no pointer. Kernels before 6.6 refuse it, and just switch more slowly.
        unsafe { libc::ioctl(fd.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self { fd: Arc::new(fd), shortage: Arc::default() }
    }

    /// Fails if a call has failed because we ran out of descriptors or memory. Its caller may have taken
    /// that for a missing file, and gone on.
    pub fn check_shortage(&self) -> io::Result<()> {
        self.shortage.get().map_or(Ok(()), |cause| Err((*cause).into()))
    }

    /// The next call, unless its thread has just been interrupted or killed.
    pub fn receive(&self) -> io::Result<Option<Paused>> {
        // SAFETY: all zeros is what the request demands.
        let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
        match self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) {
            Err(Errno::NOENT) => Ok(None),
            received => Ok(received.map(|_| Some(Paused { listener: self.clone(), call }))?),
        }
    }

    /// Fails with `ENOENT` if the call is no longer waiting.
    fn request<T>(&self, request: libc::Ioctl, data: &mut T) -> Result<i32, Errno> {
        rustix::io::retry_on_intr(|| {
            // SAFETY: each caller passes the struct that its request is defined on.
            let result =
                unsafe { libc::ioctl(self.fd.as_raw_fd(), request, std::ptr::from_mut(data)) };
            check(result.into()).map(|_| result).map_err(errno)
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Paused {
    pub fn thread(&self) -> u32 {
        self.call.pid
    }

    pub fn number(&self) -> c_long {
        self.call.data.nr.into()
    }

    /// The argument at `position`, as an address or a size.
    pub fn word(&self, position: usize) -> usize {
        self.call.data.args[position] as usize
    }

    /// The argument at `position`, as a C `int`.
    pub fn int(&self, position: usize) -> i32 {
        self.call.data.args[position] as i32
    }

    /// If it is not, its thread's id may now be another thread's.
    pub fn is_waiting(&self) -> bool {
        self.listener.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.call.id }).is_ok()
    }

    /// Fills `data` from the caller's memory.
    pub fn read(&self, address: usize, data: &mut [u8]) -> Result<(), Errno> {
        let is_read = memory::read(self.thread(), address, data).map_err(errno)?;
        is_read.then_some(()).ok_or(Errno::FAULT)
    }

    /// Puts `data` into the caller's memory.
    pub fn write(&self, address: usize, data: &[u8]) -> Result<(), Errno> {
        if !self.is_waiting() {
            return Err(Errno::SRCH);
        }
        let written = memory::write(self.thread(), address, data).map_err(errno)?;
        (written == data.len()).then_some(()).ok_or(Errno::FAULT)
    }

    /// Has the kernel carry the call out.
    pub fn resume(&self) {
        self.send(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Ends the call with `result`.
    pub fn answer(&self, result: Result<usize, Errno>) {
        if let Err(cause @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) = result {
            self.listener.shortage.get_or_init(|| cause);
        }
        match result {
            Ok(value) => self.send(value as i64, 0, 0),
            Err(cause) => self.send(0, -cause.raw_os_error(), 0),
        }
    }

    /// Ends the call with a new descriptor of `file`.
    pub fn answer_with(&self, file: impl AsFd, closes_on_exec: bool) {
        let sends = libc::SECCOMP_ADDFD_FLAG_SEND as u32;
        if let Err(cause) = self.add(file.as_fd(), sends, 0, closes_on_exec) {
            self.send(0, -cause.raw_os_error(), 0);
        }
    }

    /// Gives the caller a new descriptor of `file`.
    pub fn give(&self, file: impl AsFd, closes_on_exec: bool) -> Result<i32, Errno> {
        self.add(file.as_fd(), 0, 0, closes_on_exec)
    }

    /// Makes the caller's descriptor `fd` one of `file`.
    pub fn replace(&self, fd: i32, file: impl AsFd, closes_on_exec: bool) -> Result<(), Errno> {
        self.add(file.as_fd(), libc::SECCOMP_ADDFD_FLAG_SETFD as u32, fd, closes_on_exec).map(drop)
    }

    fn add(
        &self,
        file: BorrowedFd<'_>,
        flags: u32,
        fd: i32,
        closes_on_exec: bool,
    ) -> Result<i32, Errno> {
        let mut request = seccomp_notif_addfd {
            id: self.call.id,
            flags,
            srcfd: file.as_raw_fd() as u32,
            newfd: fd as u32,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.listener.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    fn send(&self, val: i64, error: i32, flags: u32) {
        let mut reply = seccomp_notif_resp { id: self.call.id, val, error, flags };
        // This fails only if the call is no longer waiting.
        let _ = self.listener.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply);
    }
}
