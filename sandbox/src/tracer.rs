//! Serves the system calls that a sandbox's filter pauses: reports them, has the shim started in
//! place of a compiler, or answers them to vary the host or to fix inode numbers.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::process::Pid;

use crate::file_ids::FileIds;
use crate::setup::check;
use crate::trace::{self, DUPLICATIONS, paths_of};
use crate::{
    Access, Error, Facility, HostVariation, Inherited, Observer, Spec, Start, filter, intercept,
    restart,
};

const CONTINUE: u32 = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;

/// The listening end of a filter made by [`crate::filter::pause_at`].
pub struct Tracer<'a> {
    listener: OwnedFd,
    spec: &'a Spec,
    variation: Option<HostVariation>,
    file_ids: Option<FileIds<'a>>,
    init: Pid,
    /// The threads whose last call was to start a program. Its arguments are read at their next.
    starting: RefCell<HashSet<u32>>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        listener: OwnedFd,
        spec: &'a Spec,
        variation: Option<HostVariation>,
        init: Pid,
    ) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: takes no pointer. Kernels before 6.6 refuse it, and just switch more slowly.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        let file_ids = FileIds::of(spec);
        Self { listener, spec, variation, file_ids, init, starting: RefCell::default() }
    }

    /// Reports one waiting call, and lets it go on or answers it.
    pub fn serve(&self, observer: &mut dyn Observer) -> Result<(), Error> {
        // SAFETY: all zeros is what the request demands.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        if !self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)? {
            return Ok(());
        }
        let is_waiting = || {
            matches!(self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { call.id }), Ok(true))
        };
        let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: CONTINUE };
        if self.spec.trace && trace::is_opaque(&call) && !observer.allows_untraced() {
            reply.error = -libc::ENOSYS;
            reply.flags = 0;
        }
        if reply.error != 0 || filter::is_foreign(&call) {
            return Ok(self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply).map(drop)?);
        }
        if c_long::from(call.data.nr) == restart::CALL && is_waiting() {
            restart::ask_for_restarts(&call);
        }
        let is_wanted = self.spec.trace || intercept::CALLS.contains(&call.data.nr.into());
        let paths = match if is_wanted { paths_of(&call) } else { Ok(Vec::new()) } {
            Ok(paths) => paths,
            Err(cause) if is_waiting() => {
                return Err(refused("read a path from a traced process", cause));
            }
            Err(_) => return Ok(()),
        };
        if self.spec.trace {
            self.report(&call, &paths, observer)?;
        }
        let is_attached = match &paths[..] {
            [(path, Access::Execute)] if self.intercepts(&call, path, observer) && is_waiting() => {
                match intercept::attach(call.pid, self.init.as_raw_pid() as u32) {
                    Err(_) if !is_waiting() => return Ok(()),
                    attached => attached.map_err(|cause| refused("catch a compiler", cause))?,
                }
            }
            _ => false,
        };
        let path = paths.first().map(|(path, _)| path.as_path());
        let is_answered = match self.file_ids.as_ref().map(|it| it.answer(&call, path, is_waiting))
        {
            Some(Err(cause)) if is_waiting() => return Err(refused("answer `stat`", cause)),
            answer => matches!(answer, Some(Ok(true))),
        };
        reply.flags = 0;
        match self.variation.and_then(|variation| variation.answer(&call, is_waiting)) {
            Some(Ok(size)) => reply.val = size as i64,
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::EPERM) => {
                return Err(refused("answer a system call of the sandbox", cause));
            }
            Some(Err(cause)) => reply.error = -cause.raw_os_error().unwrap_or(libc::EIO),
            None if is_answered => {}
            None => reply.flags = CONTINUE,
        }
        self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply)?;
        if is_attached {
            intercept::start_shim(call.pid).map_err(|cause| refused("catch a compiler", cause))?;
        }
        Ok(())
    }

    fn intercepts(&self, call: &libc::seccomp_notif, path: &Path, observer: &dyn Observer) -> bool {
        let real_path = self.spec.intercepts().then(|| intercept::real_path(call.pid, path));
        real_path.flatten().is_some_and(|real_path| {
            // If the arguments cannot be read, the call is about to fail.
            let args = trace::arguments_of(call).unwrap_or_default();
            observer.intercepts(Start { path, real_path: &real_path, args: &args })
                && intercept::applies_to(call.pid)
        })
    }

    fn report(
        &self,
        call: &libc::seccomp_notif,
        paths: &[(PathBuf, Access)],
        observer: &mut dyn Observer,
    ) -> io::Result<()> {
        let thread = call.pid;
        let number = c_long::from(call.data.nr);
        if self.starting.borrow_mut().remove(&thread)
            && let Ok(line) = std::fs::read(format!("/proc/{thread}/cmdline"))
        {
            let args = line.split(|byte| *byte == 0).map(|arg| OsString::from_vec(arg.to_vec()));
            observer.command(&args.collect::<Vec<_>>());
        }
        if intercept::CALLS.contains(&number) {
            self.starting.borrow_mut().insert(thread);
        }
        if DUPLICATIONS.contains(&number)
            && std::fs::read_link(format!("/proc/{thread}/fd/{}", call.data.args[0] as i32))
                .is_err()
        {
            observer.inherited(Inherited::Descriptor);
        }
        // Fixed inode numbers follow from a file's content, so to ask for them is to read it.
        let learnt = |access| match access {
            Access::Stat if self.file_ids.is_some() => Access::Read,
            other => other,
        };
        paths.iter().try_for_each(|(path, access)| observer.access(thread, path, learnt(*access)))
    }

    /// Returns false if the call is no longer waiting.
    fn request<T>(&self, request: libc::Ioctl, data: &mut T) -> io::Result<bool> {
        loop {
            // SAFETY: each caller passes the struct that its request is defined on.
            let result = unsafe {
                libc::ioctl(self.listener.as_raw_fd(), request, std::ptr::from_mut(data))
            };
            match check(result.into()) {
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }
}

fn refused(step: &str, cause: io::Error) -> Error {
    Error::Refused { facility: Facility::Seccomp, step: step.to_owned(), cause }
}

impl AsFd for Tracer<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
