//! Reports each path that a command uses, before the kernel looks it up.
//!
//! The command waits until the observer returns, so the observer can put a file in place just in
//! time. Paths that do not exist are reported like any other. Tracing adds no confinement.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::process::Pid;

use crate::setup::check;
use crate::{Disguise, Error, Facility, Observer, Spec, intercept};

/// What a command is about to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read, examine, change or remove whatever is there.
    Inspect,
    /// Read where a symlink there leads.
    ReadLink,
    /// Run it.
    Execute,
    /// Read the names in a folder.
    List,
    /// Make something there, whatever a file that is there holds.
    Create,
    /// Open a file there so as to append to it, change a part of it, or make it if it is missing.
    Update,
    /// Make a symlink there.
    Symlink,
}

/// What a command can inherit from its caller without naming a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inherited {
    /// It has read its standard input.
    Input,
    /// It has tried to duplicate a descriptor that it does not have, as a shell does for `>&3`.
    Descriptor,
}

/// One path of a system call, given by argument positions.
#[derive(Clone, Copy)]
struct Operand {
    folder: Option<usize>,
    path: Option<usize>,
    usage: Usage,
}

#[derive(Clone, Copy)]
enum Usage {
    Always(Access),
    /// It depends on the `open` flags in this argument.
    Flags(usize),
}

const fn plain(path: usize, usage: Usage) -> Operand {
    Operand { folder: None, path: Some(path), usage }
}

const fn at(folder: usize, usage: Usage) -> Operand {
    Operand { folder: Some(folder), path: Some(folder + 1), usage }
}

const INSPECT: Usage = Usage::Always(Access::Inspect);
const READ_LINK: Usage = Usage::Always(Access::ReadLink);
const EXECUTE: Usage = Usage::Always(Access::Execute);
const CREATE: Usage = Usage::Always(Access::Create);
const SYMLINK: Usage = Usage::Always(Access::Symlink);
const LIST: Operand = Operand { folder: Some(0), path: None, usage: Usage::Always(Access::List) };
/// The same on every architecture, and not yet in `libc` for all of them.
const SYS_FCHMODAT2: c_long = 452;

const CALLS: &[(c_long, &[Operand])] = &[
    (libc::SYS_openat, &[at(0, Usage::Flags(2))]),
    (libc::SYS_newfstatat, &[at(0, INSPECT)]),
    (libc::SYS_openat2, &[at(0, Usage::Always(Access::Update))]),
    (libc::SYS_statx, &[at(0, INSPECT)]),
    (libc::SYS_faccessat, &[at(0, INSPECT)]),
    (libc::SYS_faccessat2, &[at(0, INSPECT)]),
    (libc::SYS_readlinkat, &[at(0, READ_LINK)]),
    (libc::SYS_unlinkat, &[at(0, INSPECT)]),
    (libc::SYS_fchmodat, &[at(0, INSPECT)]),
    (SYS_FCHMODAT2, &[at(0, INSPECT)]),
    (libc::SYS_fchownat, &[at(0, INSPECT)]),
    (libc::SYS_utimensat, &[at(0, INSPECT)]),
    (libc::SYS_mkdirat, &[at(0, CREATE)]),
    (libc::SYS_mknodat, &[at(0, CREATE)]),
    (libc::SYS_symlinkat, &[at(1, SYMLINK)]),
    (libc::SYS_linkat, &[at(0, INSPECT), at(2, CREATE)]),
    (libc::SYS_renameat, &[at(0, INSPECT), at(2, CREATE)]),
    (libc::SYS_renameat2, &[at(0, INSPECT), at(2, CREATE)]),
    (libc::SYS_chdir, &[plain(0, INSPECT)]),
    (libc::SYS_statfs, &[plain(0, INSPECT)]),
    (libc::SYS_truncate, &[plain(0, INSPECT)]),
    (libc::SYS_getxattr, &[plain(0, INSPECT)]),
    (libc::SYS_lgetxattr, &[plain(0, INSPECT)]),
    (libc::SYS_listxattr, &[plain(0, INSPECT)]),
    (libc::SYS_llistxattr, &[plain(0, INSPECT)]),
    (libc::SYS_execve, &[plain(0, EXECUTE)]),
    (libc::SYS_execveat, &[at(0, EXECUTE)]),
    (libc::SYS_getdents64, &[LIST]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, &[Operand])] = &[
    (libc::SYS_open, &[plain(0, Usage::Flags(1))]),
    (libc::SYS_creat, &[plain(0, CREATE)]),
    (libc::SYS_stat, &[plain(0, INSPECT)]),
    (libc::SYS_lstat, &[plain(0, INSPECT)]),
    (libc::SYS_access, &[plain(0, INSPECT)]),
    (libc::SYS_readlink, &[plain(0, READ_LINK)]),
    (libc::SYS_unlink, &[plain(0, INSPECT)]),
    (libc::SYS_rmdir, &[plain(0, INSPECT)]),
    (libc::SYS_chmod, &[plain(0, INSPECT)]),
    (libc::SYS_chown, &[plain(0, INSPECT)]),
    (libc::SYS_lchown, &[plain(0, INSPECT)]),
    (libc::SYS_utime, &[plain(0, INSPECT)]),
    (libc::SYS_utimes, &[plain(0, INSPECT)]),
    (libc::SYS_mkdir, &[plain(0, CREATE)]),
    (libc::SYS_mknod, &[plain(0, CREATE)]),
    (libc::SYS_symlink, &[plain(1, SYMLINK)]),
    (libc::SYS_link, &[plain(0, INSPECT), plain(1, CREATE)]),
    (libc::SYS_rename, &[plain(0, INSPECT), plain(1, CREATE)]),
    (libc::SYS_getdents, &[LIST]),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, &[Operand])] = &[];

#[cfg(target_arch = "x86_64")]
const DUPLICATIONS: &[c_long] = &[libc::SYS_dup, libc::SYS_dup2, libc::SYS_dup3];
#[cfg(not(target_arch = "x86_64"))]
const DUPLICATIONS: &[c_long] = &[libc::SYS_dup, libc::SYS_dup3];

/// The numbers of the system calls that are reported.
pub fn calls() -> impl Iterator<Item = c_long> {
    CALLS.iter().chain(OLDER_CALLS).map(|(number, _)| number).chain(DUPLICATIONS).copied()
}

/// The listening end of a filter made by [`crate::filter::pause_at`].
pub struct Tracer<'a> {
    listener: OwnedFd,
    spec: &'a Spec,
    disguise: Option<Disguise>,
    init: Pid,
    /// The threads whose last call was to start a program. Its arguments are read at their next.
    starting: RefCell<HashSet<u32>>,
}

impl<'a> Tracer<'a> {
    pub fn new(listener: OwnedFd, spec: &'a Spec, disguise: Option<Disguise>, init: Pid) -> Self {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        const SYNC_WAKE_UP: u64 = 1;
        // SAFETY: takes no pointer. Kernels before 6.6 refuse it, and just switch more slowly.
        unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        Self { listener, spec, disguise, init, starting: RefCell::default() }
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
        let paths = match self.paths_of(&call) {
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
            [(path, Access::Execute)] if self.intercepts(call.pid, path) && is_waiting() => {
                match intercept::attach(call.pid, self.init.as_raw_pid() as u32) {
                    Err(_) if !is_waiting() => return Ok(()),
                    attached => attached.map_err(|cause| refused("catch a compiler", cause))?,
                }
            }
            _ => false,
        };
        let mut reply = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
        match self.disguise.and_then(|disguise| disguise.answer(&call, is_waiting)) {
            Some(Ok(size)) => reply.val = size as i64,
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::EPERM) => {
                return Err(refused("answer a system call of the sandbox", cause));
            }
            Some(Err(cause)) => reply.error = -cause.raw_os_error().unwrap_or(libc::EIO),
            None => reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        }
        self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut reply)?;
        if is_attached {
            intercept::start_shim(call.pid).map_err(|cause| refused("catch a compiler", cause))?;
        }
        Ok(())
    }

    fn intercepts(&self, thread: u32, path: &Path) -> bool {
        let programs = self.spec.intercepted();
        !programs.is_empty() && intercept::applies(programs, thread, path)
    }

    /// The paths that `call` uses, as far as they are of interest.
    fn paths_of(&self, call: &libc::seccomp_notif) -> io::Result<Vec<(PathBuf, Access)>> {
        let number = c_long::from(call.data.nr);
        let is_wanted = self.spec.trace || intercept::CALLS.contains(&number);
        let known = CALLS.iter().chain(OLDER_CALLS).find(|(it, _)| is_wanted && *it == number);
        let mut paths = Vec::new();
        for operand in known.map_or(&[][..], |(_, operands)| operands) {
            paths.extend(operand.locate(call)?.map(|path| (path, operand.access(call))));
        }
        Ok(paths)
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
        paths.iter().try_for_each(|(path, access)| observer.access(path, *access))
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

impl Operand {
    fn access(&self, call: &libc::seccomp_notif) -> Access {
        let flags = match self.usage {
            Usage::Always(access) => return access,
            Usage::Flags(position) => call.data.args[position] as i32,
        };
        if flags & (libc::O_TRUNC | libc::O_EXCL) != 0 {
            Access::Create
        } else if flags & (libc::O_CREAT | libc::O_ACCMODE) != 0 {
            Access::Update
        } else {
            Access::Inspect
        }
    }

    /// The absolute path, or nothing if the call names no path or is bound to fail.
    fn locate(&self, call: &libc::seccomp_notif) -> io::Result<Option<PathBuf>> {
        let path = match self.path {
            Some(position) => match read_string(call.pid, call.data.args[position] as usize)? {
                Some(path) if !path.is_empty() => PathBuf::from(OsString::from_vec(path)),
                _ => return Ok(None),
            },
            None => PathBuf::new(),
        };
        if path.is_absolute() {
            return Ok(Some(path));
        }
        let link =
            match self.folder.map_or(libc::AT_FDCWD, |position| call.data.args[position] as i32) {
                libc::AT_FDCWD => format!("/proc/{}/cwd", call.pid),
                fd => format!("/proc/{}/fd/{fd}", call.pid),
            };
        match std::fs::read_link(link) {
            Ok(folder) => Ok(folder.is_absolute().then(|| folder.join(path))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Reads a C string from another process. A bad address or an overlong string gives nothing.
fn read_string(pid: u32, address: usize) -> io::Result<Option<Vec<u8>>> {
    // An aligned piece of this size never crosses into a page that may be unmapped.
    const PIECE: usize = 512;
    let (mut text, mut piece) = (Vec::new(), [0u8; PIECE]);
    while text.len() < libc::PATH_MAX as usize {
        let from = address.wrapping_add(text.len());
        let size = PIECE - from % PIECE;
        let local = libc::iovec { iov_base: piece.as_mut_ptr().cast(), iov_len: size };
        let remote = libc::iovec { iov_base: from as *mut _, iov_len: size };
        // SAFETY: `local` lies within `piece`. The kernel checks `remote`.
        let read = unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) };
        match check(read as c_long) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => break,
            result => result?,
        };
        let end = piece[..size].iter().position(|&byte| byte == 0);
        text.extend_from_slice(&piece[..end.unwrap_or(size)]);
        if end.is_some() {
            return Ok(Some(text));
        }
    }
    Ok(None)
}
