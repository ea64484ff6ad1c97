//! Tells and changes what Landlock does not guard: that a file exists, and its mode, owner and times.

use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, Timespec, Timestamps};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::identity::check_ids;
use super::view::{Kind, Place, Rights};
use super::{DONE, Request, Served};
use crate::errno::check;
use crate::file_ids::{FileIds, status_of};
use crate::proc_file::own_link;
use crate::{USER_ID, memory};

/// The owner that a user namespace shows for the files of other users.
const NOBODY: u32 = 65534;

/// How a call gives its two times.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only older calls use these"))]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Times {
    Nanoseconds,
    Microseconds,
    Seconds,
}

fn owner(real: u32) -> u32 {
    if real == geteuid().as_raw() { USER_ID } else { NOBODY }
}

/// Answers with `value` at `address`.
///
/// # Safety
/// As for [`memory::bytes_of`].
unsafe fn put<T>(request: &Request<'_>, address: usize, value: &T) -> Served {
    // SAFETY: the caller's contract.
    request.paused.write(address, unsafe { memory::bytes_of(value) })?;
    DONE
}

pub fn stat(
    request: &Request<'_>,
    file: Place,
    address: usize,
    file_ids: Option<&FileIds<'_>>,
) -> Served {
    let handle = file.handle()?;
    let mut status = status_of(&handle)?;
    status.st_uid = owner(status.st_uid);
    status.st_gid = status.st_uid;
    // So says overlayfs. `find` would otherwise stop looking once it had seen that many folders.
    if file.is_merged() {
        status.st_nlink = 1;
    }
    if let Some(file_ids) = file_ids {
        file_ids.fix(&mut status, &handle, || Ok(file.path))?;
    }
    // SAFETY: `status_of` has zeroed all of it.
    unsafe { put(request, address, &status) }
}

pub fn statx(request: &Request<'_>, file: Place, mask: i32, address: usize) -> Served {
    let handle = file.handle()?;
    // SAFETY: all zeros is a valid `statx`, which is the struct that the call fills.
    unsafe {
        let mut status: libc::statx = std::mem::zeroed();
        let fd = handle.as_raw_fd();
        let empty = c"".as_ptr();
        check(libc::syscall(
            libc::SYS_statx,
            fd,
            empty,
            libc::AT_EMPTY_PATH,
            mask,
            &raw mut status,
        ))?;
        status.stx_uid = owner(status.stx_uid);
        status.stx_gid = status.stx_uid;
        if file.is_merged() {
            status.stx_nlink = 1;
        }
        put(request, address, &status)
    }
}

pub fn statfs(request: &Request<'_>, file: Place, address: usize) -> Served {
    let handle = file.handle()?;
    // SAFETY: all zeros is a valid `statfs64`, which is the struct that the call fills.
    unsafe {
        let mut status: libc::statfs64 = std::mem::zeroed();
        check(libc::fstatfs64(handle.as_raw_fd(), &mut status).into())?;
        if file.writable().is_err() {
            status.f_flags |= libc::ST_RDONLY as libc::__fsword_t;
        }
        put(request, address, &status)
    }
}

pub fn access(request: &Request<'_>, file: Place, wanted: i32) -> Served {
    let wanted = Access::from_bits(wanted as u32).ok_or(Errno::INVAL)?;
    let handle = file.handle()?;
    let status = fs::fstat(&handle)?;
    let is_special = file.is(FileType::CharacterDevice) || file.is(FileType::Fifo);
    let is_read_only = matches!(file.rights(), Some(Rights::Read | Rights::Proc));
    if wanted.contains(Access::WRITE_OK) && is_read_only && !is_special {
        return Err(Errno::ROFS.into());
    } else if status.st_uid != geteuid().as_raw() {
        request.proxy.ask(move || fs::access(own_link(&*handle), wanted))?;
    } else if status.st_mode >> 6 & wanted.bits() != wanted.bits() {
        return Err(Errno::ACCESS.into());
    }
    DONE
}

pub fn read_link(request: &Request<'_>, address: usize, size: i32) -> Served {
    let size = usize::try_from(size).ok().filter(|size| *size > 0).ok_or(Errno::INVAL)?;
    let target = match request.file(libc::AT_SYMLINK_NOFOLLOW)?.kind {
        Kind::Symlink(target) => target,
        Kind::Descriptor(thread, fd) => match request.view.descriptor(thread, fd) {
            Err(Errno::BADF) => return Err(Errno::NOENT.into()),
            file => file?.path.into(),
        },
        _ => return Err(Errno::INVAL.into()),
    };
    request.fill(address, &target.as_bytes()[..size.min(target.len())])
}

pub fn working_directory(request: &Request<'_>) -> Served {
    let folder = request.descriptor(libc::AT_FDCWD)?;
    if folder.rights().is_none() || fs::fstat(folder.handle()?)?.st_nlink == 0 {
        return Err(Errno::NOENT.into());
    }
    let path = [folder.path.as_os_str().as_bytes(), b"\0"].concat();
    if path.len() > request.paused.word(1) {
        return Err(Errno::RANGE.into());
    }
    request.fill(request.paused.word(0), &path)
}

pub fn chmod(request: &Request<'_>, file: Place, mode: i32) -> Served {
    if let Kind::Symlink(_) = file.kind {
        return Err(Errno::OPNOTSUPP.into());
    }
    let handle = file.writable()?.handle()?;
    let mode = Mode::from_raw_mode(mode as u32);
    request.proxy.answer(request.paused, move || fs::chmod(own_link(&*handle), mode))
}

/// The one user owns the file already. The kernel still clears its set-id bits.
pub fn chown(request: &Request<'_>, file: Place, ids: [i32; 2]) -> Served {
    let handle = file.writable()?.handle()?;
    check_ids(&ids)?;
    let keep_owner = move || fs::chownat(handle, c"", None, None, AtFlags::EMPTY_PATH);
    request.proxy.answer(request.paused, keep_owner)
}

/// A null `address` stands for the present time.
pub fn set_times(request: &Request<'_>, file: Place, address: usize, form: Times) -> Served {
    let mut times = [Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }; 2];
    if address != 0 {
        let mut words = [[0; 8]; 4];
        let count = if form == Times::Seconds { 2 } else { 4 };
        request.paused.read(address, words[..count].as_flattened_mut())?;
        let [first, second, third, fourth] = words.map(i64::from_ne_bytes);
        let pairs = match form {
            Times::Nanoseconds => [(first, second), (third, fourth)],
            Times::Microseconds => {
                [(first, second.saturating_mul(1000)), (third, fourth.saturating_mul(1000))]
            }
            Times::Seconds => [(first, 0), (second, 0)],
        };
        times = pairs.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
    }
    let times = Timestamps { last_access: times[0], last_modification: times[1] };
    let handle = file.writable()?.handle()?;
    let change = move || fs::utimensat(handle, c"", &times, AtFlags::EMPTY_PATH);
    request.proxy.answer(request.paused, change)
}

pub fn truncate(request: &Request<'_>, file: Place, length: usize) -> Served {
    if file.is(FileType::Directory) {
        return Err(Errno::ISDIR.into());
    }
    let file = file.writable()?;
    request.proxy.answer(request.paused, move || {
        fs::ftruncate(file.open(OFlags::WRONLY | OFlags::NONBLOCK, Mode::empty())?, length as u64)
    })
}
