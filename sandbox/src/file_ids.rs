//! Gives files device and inode numbers that are the same in every sandbox, on any machine.
//!
//! Clang names an OpenMP kernel after those numbers of its source, as in
//! `__omp_offloading_31_534493_main_l7`, and has no option to set them. The host's code finds its kernel
//! by that name, so compiles that run apart must see the same numbers. The supervisor therefore answers
//! `stat` in the kernel's place, with a hash of the file's real path and content.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::{c_long, seccomp_notif};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::errno::check;
use crate::proc_file::own_link;
use crate::{Spec, USER_ID, memory};

/// A traced command that starts with this variable sees fixed numbers. Its value enters their hash.
/// Being a variable, it is in the command's key and reaches a remote worker.
pub const FILE_IDS: &str = "HBUILD_FILE_IDS";

/// The calls that are answered. Clang tells headers apart by `fstat`, so that must agree with `stat`.
#[cfg(target_arch = "x86_64")]
pub const CALLS: &[c_long] =
    &[libc::SYS_newfstatat, libc::SYS_fstat, libc::SYS_stat, libc::SYS_lstat];
#[cfg(not(target_arch = "x86_64"))]
pub const CALLS: &[c_long] = &[libc::SYS_newfstatat, libc::SYS_fstat];

/// A file as the kernel knows it. Size and time tell it from a removed file that had its inode.
#[derive(PartialEq, Eq, Hash)]
struct RealFile {
    device: u64,
    inode: u64,
    size: i64,
    time: [i64; 2],
}

/// The fixed numbers of one sandbox.
pub struct FileIds<'a> {
    salt: &'a OsStr,
    /// Hard links keep the number of the name that was seen first, so they stay one file.
    known: RefCell<HashMap<RealFile, Option<u64>>>,
}

impl<'a> FileIds<'a> {
    /// Nothing, unless `spec` asks for them.
    pub fn of(spec: &'a Spec) -> Option<Self> {
        let (_, salt) = spec.env.iter().find(|(name, _)| spec.trace && name == FILE_IDS)?;
        Some(Self { salt, known: RefCell::default() })
    }

    /// Carries out `call`, which names `path`, and returns true. Returns false to leave it to the
    /// kernel: if it is not one of [`CALLS`], is bound to fail, or is about a file that is no source.
    pub fn answer(
        &self,
        call: &seccomp_notif,
        path: Option<&Path>,
        is_waiting: impl Fn() -> bool,
    ) -> io::Result<bool> {
        let [first, second, third, fourth, ..] = call.data.args;
        let (address, flags) = match c_long::from(call.data.nr) {
            libc::SYS_newfstatat => (third, fourth as i32),
            libc::SYS_fstat => (second, libc::AT_EMPTY_PATH),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_stat => (second, 0),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lstat => (second, libc::AT_SYMLINK_NOFOLLOW),
            _ => return Ok(false),
        };
        let opened = match path {
            Some(path) => open_as(call.pid, path, flags & libc::AT_SYMLINK_NOFOLLOW == 0),
            None if flags & libc::AT_EMPTY_PATH == 0 => return Ok(false),
            None => locate(&format!("/proc/{}/fd/{}", call.pid, first as i32)),
        };
        let file = match opened {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => return Ok(false),
            Err(Errno::ACCESS | Errno::NAMETOOLONG) => return Ok(false),
            opened => opened?,
        };
        let mut status = status_of(&file)?;
        if !self.fix(&mut status, &file, || std::fs::read_link(own_link(&file)))? || !is_waiting() {
            return Ok(false);
        }
        // SAFETY: `status_of` has zeroed all of it.
        let bytes = unsafe { memory::bytes_of(&status) };
        match memory::write(call.pid, address as usize, bytes) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => Ok(false),
            written => Ok(written? == bytes.len()),
        }
    }

    /// Puts the fixed numbers into the `status` of `file`, unless that is no source.
    pub fn fix(
        &self,
        status: &mut libc::stat,
        file: &OwnedFd,
        real_path: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<bool> {
        let Some(id) = self.id(file, status, real_path)? else { return Ok(false) };
        // Clang keeps 32 bits of each number.
        status.st_dev = id >> 32;
        status.st_ino = id & u64::from(u32::MAX);
        status.st_uid = USER_ID;
        status.st_gid = USER_ID;
        Ok(true)
    }

    fn id(
        &self,
        file: &OwnedFd,
        status: &libc::stat,
        real_path: impl FnOnce() -> io::Result<PathBuf>,
    ) -> io::Result<Option<u64>> {
        if status.st_mode & libc::S_IFMT != libc::S_IFREG || status.st_size == 0 {
            return Ok(None);
        }
        let real = RealFile {
            device: status.st_dev,
            inode: status.st_ino,
            size: status.st_size,
            time: [status.st_mtime, status.st_mtime_nsec],
        };
        if let Some(id) = self.known.borrow().get(&real) {
            return Ok(*id);
        }
        let id = self.hash(file, &real_path()?)?;
        self.known.borrow_mut().insert(real, id);
        Ok(id)
    }

    /// Gives nothing for a file that cannot be read, or for an ELF file: the compiler's own libraries
    /// would take longer to hash than a small source takes to compile.
    fn hash(&self, file: &OwnedFd, real_path: &Path) -> io::Result<Option<u64>> {
        let content = match File::open(own_link(file)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(None),
            opened => opened?,
        };
        let mut magic = [0; 4];
        content.read_at(&mut magic, 0)?;
        if &magic == b"\x7fELF" {
            return Ok(None);
        }
        let mut hasher = blake3::Hasher::new();
        for text in [self.salt, real_path.as_os_str()] {
            hasher.update(text.as_encoded_bytes()).update(b"\0");
        }
        let mut id = [0; 8];
        hasher.update_reader(content)?.finalize_xof().fill(&mut id);
        Ok(Some(u64::from_le_bytes(id)))
    }
}

/// What `fstat` tells, as a process gets it.
pub fn status_of(file: &OwnedFd) -> io::Result<libc::stat> {
    // SAFETY: all zeros is a valid `stat`.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    // SAFETY: `status` is the struct that `fstat` fills.
    check(unsafe { libc::fstat(file.as_raw_fd(), &mut status) }.into())?;
    Ok(status)
}

fn locate(path: &str) -> Result<OwnedFd, Errno> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// What `thread` would find at the absolute `path`.
fn open_as(thread: u32, path: &Path, follows_link: bool) -> Result<OwnedFd, Errno> {
    let root = locate(&format!("/proc/{thread}/root"))?;
    let mut flags = OFlags::PATH | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, !follows_link);
    loop {
        match rustix::fs::openat2(&root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            // Any rename on the machine makes the kernel give up on a path with `..`.
            Err(Errno::AGAIN | Errno::INTR) => {}
            opened => return opened,
        }
    }
}
