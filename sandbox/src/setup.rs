//! The steps between `clone` and `exec`, as data.
//!
//! The parent prepares every string. The child shares the parent's memory while other threads run,
//! so [`Op::apply`] only makes system calls: it never allocates, locks or panics.

use std::ffi::{CStr, CString, OsStr};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use libc::{c_long, c_ulong};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketType,
};
use rustix::process::{self, Resource};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::errno::check;
use crate::protocol::{CHILDREN_FD, SHIM_SOCKET, STATUS_FD};
use crate::spec::{DOMAIN_NAME, HOST_NAME};
use crate::{EPOCH, Error, Facility, filter};

/// Where the child keeps init's program until it runs it.
pub const INIT_FD: RawFd = 5;
/// Where the child keeps the Landlock ruleset.
pub const RULESET_FD: RawFd = 6;
/// The number of descriptors that the child starts from.
pub const KEPT_FDS: usize = 7;

/// One step of the set-up.
#[derive(Debug)]
pub enum Op {
    /// Moves these descriptors to 0, 1, 2 and so on, and closes the rest.
    Descriptors([RawFd; KEPT_FDS]),
    /// Resets what a process inherits: session, signal handlers, umask, limits and keys.
    Reset,
    /// Makes the standard input the controlling terminal of the new session.
    TakeTerminal,
    Write(&'static CStr, Vec<u8>),
    NameHost,
    RaiseLoopback,
    MakeFolder(CString),
    MakeFile(CString, &'static [u8]),
    Symlink {
        target: CString,
        path: CString,
    },
    FixTime(CString),
    Mount {
        source: CString,
        target: CString,
        kind: &'static CStr,
        flags: c_ulong,
        options: CString,
    },
    /// Covers the mounts below it too.
    MakeReadOnly(CString),
    Enter(CString),
    /// Makes the working directory the root, and drops the old one.
    PivotRoot,
    /// Opens the shim's socket and sends it to the parent.
    Listen,
    WatchChildren,
    Allow {
        path: CString,
        access: u64,
    },
    /// Allows opening a standard stream again, if it is a file or a device.
    AllowStream {
        fd: RawFd,
        access: u64,
    },
    /// Gives up all capabilities, and lets no program gain any.
    DropPrivileges,
    Restrict,
    /// Installs a seccomp filter.
    Filter(Vec<libc::sock_filter>),
}

pub fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("{:?} holds a NUL byte", text.as_ref()))
    })
}

impl Op {
    /// Performs the step. Only the child may call this.
    pub fn apply(&self) -> io::Result<()> {
        match self {
            Self::Descriptors(fds) => arrange(fds)?,
            Self::Reset => reset()?,
            // SAFETY: `Descriptors` put a stream there, and it stays open.
            Self::TakeTerminal => process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?,
            Self::Write(path, data) => {
                rustix::io::write(fs::open(*path, OFlags::WRONLY, Mode::empty())?, data)?;
            }
            Self::NameHost => {
                rustix::system::sethostname(HOST_NAME.as_bytes())?;
                rustix::system::setdomainname(DOMAIN_NAME.as_bytes())?;
            }
            Self::RaiseLoopback => raise_loopback()?,
            Self::MakeFolder(path) => fs::mkdir(path.as_c_str(), 0o755.into())?,
            Self::MakeFile(path, data) => {
                let file =
                    fs::open(path.as_c_str(), OFlags::WRONLY | OFlags::CREATE, 0o755.into())?;
                rustix::io::write(file, data)?;
            }
            Self::Symlink { target, path } => fs::symlink(target.as_c_str(), path.as_c_str())?,
            Self::FixTime(path) => {
                let time = Timespec { tv_sec: EPOCH, tv_nsec: 0 };
                let times = Timestamps { last_access: time, last_modification: time };
                fs::utimensat(CWD, path.as_c_str(), &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Self::Mount { source, target, kind, flags, options } => {
                let [source, target, options] = [source, target, options].map(|text| text.as_ptr());
                // SAFETY: every pointer is a C string.
                let result =
                    unsafe { libc::mount(source, target, kind.as_ptr(), *flags, options.cast()) };
                check(result.into())?;
            }
            Self::MakeReadOnly(path) => {
                let change = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
                // SAFETY: `change` is a `struct mount_attr` of 32 bytes.
                check(unsafe {
                    libc::syscall(
                        libc::SYS_mount_setattr,
                        libc::AT_FDCWD,
                        path.as_ptr(),
                        libc::AT_RECURSIVE,
                        change.as_ptr(),
                        32usize,
                    )
                })?;
            }
            Self::Enter(path) => process::chdir(path.as_c_str())?,
            Self::PivotRoot => {
                process::pivot_root(c".", c".")?;
                // SAFETY: the path is a C string.
                check(unsafe { libc::umount2(c".".as_ptr(), libc::MNT_DETACH) }.into())?;
            }
            Self::Listen => {
                let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
                net::bind(&socket, &net::SocketAddrUnix::new_abstract_name(&SHIM_SOCKET[1..])?)?;
                net::sockopt::set_socket_passcred(&socket, true)?;
                net::listen(&socket, 4096)?;
                send_to_parent(&socket)?;
            }
            Self::WatchChildren => {
                let list = fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())?;
                // SAFETY: replaces a descriptor that nothing in the child owns.
                check(unsafe { libc::dup2(list.as_raw_fd(), CHILDREN_FD) }.into())?;
            }
            Self::Allow { path, access } => {
                let place = fs::open(path.as_c_str(), OFlags::PATH, Mode::empty())?;
                allow(place.as_raw_fd(), *access)?;
            }
            Self::AllowStream { fd, access } => {
                // SAFETY: `Descriptors` put a stream there, and it stays open.
                let stream = fs::fstat(unsafe { BorrowedFd::borrow_raw(*fd) })?;
                if !fs::FileType::from_raw_mode(stream.st_mode).is_dir() {
                    // Landlock takes no rule for a pipe or a socket, and needs none.
                    let _ = allow(*fd, *access);
                }
            }
            Self::DropPrivileges => drop_privileges()?,
            Self::Restrict => restrict(RULESET_FD)?,
            Self::Filter(program) => {
                let filter = libc::sock_fprog {
                    len: program.len() as u16,
                    filter: program.as_ptr().cast_mut(),
                };
                let mode = libc::SECCOMP_SET_MODE_FILTER;
                // SAFETY: `filter` points to `program`, which the kernel only reads.
                check(unsafe {
                    libc::syscall(libc::SYS_seccomp, mode, filter::FLAGS, &raw const filter)
                })?;
            }
        }
        Ok(())
    }

    /// The error to report when this step failed with `cause`.
    pub fn failure(&self, cause: io::Error) -> Error {
        let step = match self {
            Self::Write(path, _) => format!("write {}", path.to_string_lossy()),
            Self::TakeTerminal => "take the terminal".to_owned(),
            Self::NameHost => "set the host name".to_owned(),
            Self::RaiseLoopback => "start the loopback device".to_owned(),
            Self::Mount { kind, target, .. } if kind.is_empty() => {
                format!("mount {}", target.to_string_lossy())
            }
            Self::Mount { kind, .. } => format!("mount {}", kind.to_string_lossy()),
            Self::MakeReadOnly(_) => "make a mount read-only".to_owned(),
            Self::PivotRoot => "change the root".to_owned(),
            Self::Enter(path) => format!("enter {}", path.to_string_lossy()),
            Self::MakeFolder(path)
            | Self::MakeFile(path, _)
            | Self::Symlink { path, .. }
            | Self::FixTime(path) => {
                format!("make {}", path.to_string_lossy())
            }
            Self::Allow { path, .. } => {
                format!("add a Landlock rule for {}", path.to_string_lossy())
            }
            Self::AllowStream { .. } | Self::Restrict => "apply Landlock".to_owned(),
            Self::Filter(_) => "install a seccomp filter".to_owned(),
            Self::Listen => "open the shim's socket".to_owned(),
            Self::WatchChildren => "open /proc/thread-self/children".to_owned(),
            Self::Descriptors(_) | Self::Reset | Self::DropPrivileges => {
                "reset the process".to_owned()
            }
        };
        let denied =
            matches!(cause.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS));
        let facility = match self {
            Self::Mount { kind, .. } if *kind == c"overlay" => Facility::Overlay,
            Self::Mount { kind, .. } if *kind == c"proc" => Facility::Proc,
            Self::Restrict => Facility::Landlock,
            Self::Filter(_) => Facility::Seccomp,
            _ if denied && self.needs_namespaces() => Facility::Namespaces,
            _ => {
                return Error::Io(io::Error::new(
                    cause.kind(),
                    format!("cannot {step} in the sandbox: {cause}"),
                ));
            }
        };
        Error::Refused { facility, step, cause }
    }

    fn needs_namespaces(&self) -> bool {
        use Op::{Allow, Descriptors, DropPrivileges, Enter, Reset, TakeTerminal, WatchChildren};
        !matches!(
            self,
            Allow { .. }
                | Descriptors(_)
                | DropPrivileges
                | Enter(_)
                | Reset
                | TakeTerminal
                | WatchChildren
        )
    }
}

/// Blocks exactly the signals in `mask` on this thread, and returns the mask before. libc's own
/// function would leave out the signals that it uses itself.
pub fn block_signals(mask: u64) -> u64 {
    let mut before = 0u64;
    let call = libc::SYS_rt_sigprocmask;
    // SAFETY: both pointers are to a kernel signal set, which has 8 bytes.
    unsafe { libc::syscall(call, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8usize) };
    before
}

/// Takes all capabilities from this thread, for good.
pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_no_new_privs(true)?;
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Puts this thread under a Landlock ruleset.
pub fn restrict(ruleset: RawFd) -> io::Result<()> {
    // SAFETY: takes no pointer.
    check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) }).map(drop)
}

fn allow(place: RawFd, access: u64) -> io::Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, RawFd);
    let rule = PathBeneath(access, place);
    // SAFETY: `rule` is a `landlock_path_beneath_attr`, which is rule type 1.
    check(unsafe {
        libc::syscall(libc::SYS_landlock_add_rule, RULESET_FD, 1, &raw const rule, 0)
    })?;
    Ok(())
}

fn arrange(fds: &[RawFd; KEPT_FDS]) -> io::Result<()> {
    // First move them all out of the way, since a source may also be a destination.
    let mut moved = *fds;
    // SAFETY: the child has its own descriptor table, in which nothing else is in use.
    unsafe {
        for fd in &mut moved {
            *fd = check(libc::fcntl(*fd, libc::F_DUPFD, KEPT_FDS).into())? as RawFd;
        }
        for (to, from) in (0..).zip(moved) {
            check(libc::dup3(from, to, if to >= INIT_FD { libc::O_CLOEXEC } else { 0 }).into())?;
        }
        check(libc::syscall(libc::SYS_close_range, KEPT_FDS, u32::MAX, 0))?;
    }
    Ok(())
}

fn reset() -> io::Result<()> {
    const KEYCTL_JOIN_SESSION_KEYRING: c_long = 1;
    process::setsid()?;
    process::umask(0o022.into());
    let default_action = [0usize; 4];
    // SAFETY: `default_action` is a zeroed kernel `sigaction`. A host that refuses `keyctl` to us
    // refuses it to the command too, so that result does not matter.
    unsafe {
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0usize, 8usize);
        }
        libc::syscall(libc::SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, 0usize);
    }
    for (resource, wanted) in
        [(Resource::Core, 0), (Resource::Stack, 8 << 20), (Resource::Nofile, 16384)]
    {
        let mut limit = process::getrlimit(resource);
        limit.current = Some(limit.maximum.map_or(wanted, |most| most.min(wanted)));
        process::setrlimit(resource, limit)?;
    }
    Ok(())
}

fn raise_loopback() -> io::Result<()> {
    let socket = net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the request reads just that struct.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        [request.ifr_name[0], request.ifr_name[1]] = [b'l' as _, b'o' as _];
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request).into())?;
    }
    Ok(())
}

fn send_to_parent(fd: &OwnedFd) -> io::Result<()> {
    let fds = [fd.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    // SAFETY: `Descriptors` put the status socket there, and it stays open.
    let status = unsafe { BorrowedFd::borrow_raw(STATUS_FD) };
    net::sendmsg(status, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}
