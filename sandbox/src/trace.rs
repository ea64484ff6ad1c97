//! Reports each path that a command uses, before the kernel looks it up.
//!
//! The command waits until the observer returns, so the observer can put a file in place just in
//! time. Paths that do not exist are reported like any other. Tracing adds no confinement.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use libc::c_long;
use rustix::io::Errno;

use crate::memory;
use crate::proc_file::descriptor_link;

/// What a command is about to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Learn whether something is there, and whether it may be used.
    Exists,
    /// Learn its kind, mode, size and times.
    Stat,
    /// Open it to read.
    Read,
    /// Change its mode, owner, times or length, or give it another name besides.
    Change,
    /// Remove it, or rename it.
    Remove,
    /// Make a folder there.
    MakeFolder,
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

/// What one operand of a system call names.
pub enum Target {
    /// An absolute path, which may hold symlinks and `..`.
    Path(PathBuf),
    /// The path is empty or null. Some calls are then about this descriptor, which may be `AT_FDCWD`.
    Descriptor(i32),
    /// The call is bound to fail so.
    Invalid(Errno),
    /// It lies in a folder whose own path is longer than `/proc` can tell.
    TooDeep,
}

impl Target {
    pub fn path(&self) -> Option<&Path> {
        if let Self::Path(path) = self { Some(path) } else { None }
    }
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

const EXISTS: Usage = Usage::Always(Access::Exists);
const STAT: Usage = Usage::Always(Access::Stat);
const READ: Usage = Usage::Always(Access::Read);
const CHANGE: Usage = Usage::Always(Access::Change);
const REMOVE: Usage = Usage::Always(Access::Remove);
const MAKE_FOLDER: Usage = Usage::Always(Access::MakeFolder);
const READ_LINK: Usage = Usage::Always(Access::ReadLink);
const EXECUTE: Usage = Usage::Always(Access::Execute);
const CREATE: Usage = Usage::Always(Access::Create);
const SYMLINK: Usage = Usage::Always(Access::Symlink);
const LIST: Operand = Operand { folder: Some(0), path: None, usage: Usage::Always(Access::List) };
/// The same on every architecture, and not yet in `libc` for all of them.
pub const SYS_FCHMODAT2: c_long = 452;

const CALLS: &[(c_long, &[Operand])] = &[
    (libc::SYS_openat, &[at(0, Usage::Flags(2))]),
    (libc::SYS_newfstatat, &[at(0, STAT)]),
    (libc::SYS_openat2, &[at(0, Usage::Always(Access::Update))]),
    (libc::SYS_statx, &[at(0, STAT)]),
    (libc::SYS_faccessat, &[at(0, EXISTS)]),
    (libc::SYS_faccessat2, &[at(0, EXISTS)]),
    (libc::SYS_readlinkat, &[at(0, READ_LINK)]),
    (libc::SYS_unlinkat, &[at(0, REMOVE)]),
    (libc::SYS_fchmodat, &[at(0, CHANGE)]),
    (SYS_FCHMODAT2, &[at(0, CHANGE)]),
    (libc::SYS_fchownat, &[at(0, CHANGE)]),
    (libc::SYS_utimensat, &[at(0, CHANGE)]),
    (libc::SYS_mkdirat, &[at(0, MAKE_FOLDER)]),
    (libc::SYS_mknodat, &[at(0, CREATE)]),
    (libc::SYS_symlinkat, &[at(1, SYMLINK)]),
    (libc::SYS_linkat, &[at(0, CHANGE), at(2, CREATE)]),
    (libc::SYS_renameat, &[at(0, REMOVE), at(2, CREATE)]),
    (libc::SYS_renameat2, &[at(0, REMOVE), at(2, CREATE)]),
    (libc::SYS_chdir, &[plain(0, EXISTS)]),
    (libc::SYS_statfs, &[plain(0, EXISTS)]),
    (libc::SYS_truncate, &[plain(0, CHANGE)]),
    (libc::SYS_getxattr, &[plain(0, EXISTS)]),
    (libc::SYS_lgetxattr, &[plain(0, EXISTS)]),
    (libc::SYS_listxattr, &[plain(0, EXISTS)]),
    (libc::SYS_llistxattr, &[plain(0, EXISTS)]),
    (libc::SYS_open_tree, &[at(0, READ)]),
    (libc::SYS_execve, &[plain(0, EXECUTE)]),
    (libc::SYS_execveat, &[at(0, EXECUTE)]),
    (libc::SYS_getdents64, &[LIST]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[(c_long, &[Operand])] = &[
    (libc::SYS_open, &[plain(0, Usage::Flags(1))]),
    (libc::SYS_creat, &[plain(0, CREATE)]),
    (libc::SYS_stat, &[plain(0, STAT)]),
    (libc::SYS_lstat, &[plain(0, STAT)]),
    (libc::SYS_access, &[plain(0, EXISTS)]),
    (libc::SYS_readlink, &[plain(0, READ_LINK)]),
    (libc::SYS_unlink, &[plain(0, REMOVE)]),
    (libc::SYS_rmdir, &[plain(0, REMOVE)]),
    (libc::SYS_chmod, &[plain(0, CHANGE)]),
    (libc::SYS_chown, &[plain(0, CHANGE)]),
    (libc::SYS_lchown, &[plain(0, CHANGE)]),
    (libc::SYS_utime, &[plain(0, CHANGE)]),
    (libc::SYS_utimes, &[plain(0, CHANGE)]),
    (libc::SYS_futimesat, &[at(0, CHANGE)]),
    (libc::SYS_mkdir, &[plain(0, MAKE_FOLDER)]),
    (libc::SYS_mknod, &[plain(0, CREATE)]),
    (libc::SYS_symlink, &[plain(1, SYMLINK)]),
    (libc::SYS_link, &[plain(0, CHANGE), plain(1, CREATE)]),
    (libc::SYS_rename, &[plain(0, REMOVE), plain(1, CREATE)]),
    (libc::SYS_getdents, &[LIST]),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[(c_long, &[Operand])] = &[];

#[cfg(target_arch = "x86_64")]
pub const DUPLICATIONS: &[c_long] = &[libc::SYS_dup, libc::SYS_dup2, libc::SYS_dup3];
#[cfg(not(target_arch = "x86_64"))]
pub const DUPLICATIONS: &[c_long] = &[libc::SYS_dup, libc::SYS_dup3];

/// The numbers of the system calls that are reported.
pub fn calls() -> impl Iterator<Item = c_long> {
    CALLS.iter().chain(OLDER_CALLS).map(|(number, _)| *number).chain([libc::SYS_chroot])
}

/// Whether the paths that a process uses cannot all be told from `call` on: it moves the root, or
/// it runs a program that has no path.
pub fn is_opaque(call: &libc::seccomp_notif) -> bool {
    let number = c_long::from(call.data.nr);
    let runs_a_descriptor =
        number == libc::SYS_execveat && call.data.args[4] as i32 & libc::AT_EMPTY_PATH != 0;
    number == libc::SYS_chroot || runs_a_descriptor
}

/// The first arguments of the program that a paused `execve` starts, its name included.
pub fn arguments_of(call: &libc::seccomp_notif) -> io::Result<Vec<OsString>> {
    const MOST: usize = 256;
    let list = call.data.args[if c_long::from(call.data.nr) == libc::SYS_execve { 1 } else { 2 }];
    let mut args = Vec::new();
    for address in (list as usize..).step_by(size_of::<usize>()).take(MOST) {
        let mut pointer = [0; size_of::<usize>()];
        if !memory::read(call.pid, address, &mut pointer)? || pointer == [0; size_of::<usize>()] {
            break;
        }
        let arg = memory::read_string(call.pid, usize::from_ne_bytes(pointer))?;
        args.push(arg.unwrap_or_default());
    }
    Ok(args)
}

/// What a paused `call` is about. `inside` tells what the sandbox calls a folder that the kernel has named.
pub fn targets_of(
    call: &libc::seccomp_notif,
    inside: impl Fn(PathBuf) -> Option<PathBuf>,
) -> io::Result<Vec<(Target, Access)>> {
    let number = c_long::from(call.data.nr);
    let known = CALLS.iter().chain(OLDER_CALLS).find(|(it, _)| *it == number);
    let operands = known.map_or(&[][..], |(_, operands)| operands).iter();
    operands.map(|it| Ok((it.target(call, &inside)?, it.access(call)))).collect()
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
            Access::Read
        }
    }

    fn target(
        &self,
        call: &libc::seccomp_notif,
        inside: impl Fn(PathBuf) -> Option<PathBuf>,
    ) -> io::Result<Target> {
        let fd = self.folder.map_or(libc::AT_FDCWD, |position| call.data.args[position] as i32);
        let path = match self.path.map(|position| call.data.args[position] as usize) {
            Some(0) => return Ok(Target::Descriptor(fd)),
            Some(address) => match memory::read_string(call.pid, address)? {
                Ok(path) if path.is_empty() => return Ok(Target::Descriptor(fd)),
                Ok(path) => PathBuf::from(path),
                Err(cause) => return Ok(Target::Invalid(cause)),
            },
            None => PathBuf::new(),
        };
        if path.is_absolute() {
            return Ok(Target::Path(path));
        }
        Ok(match std::fs::read_link(descriptor_link(call.pid, fd)).map(inside) {
            Ok(Some(folder)) if folder.is_absolute() => Target::Path(folder.join(path)),
            Ok(_) => Target::Invalid(Errno::NOTDIR),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Target::Invalid(Errno::BADF),
            Err(error) if error.kind() == io::ErrorKind::InvalidFilename => Target::TooDeep,
            Err(error) => return Err(error),
        })
    }
}
