//! Makes, links, renames and removes the entries of folders.
//!
//! The folder is found here, and the last name goes to the kernel as the command wrote it. None of
//! these calls follows a symlink there.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::view::{Kind, Place};
use super::{Request, Served};
use crate::listener::Paused;
use crate::memory;
use crate::proc_file::{own_link, umask_of};

/// The mode of something that a command makes.
#[derive(Clone, Copy)]
pub struct NewMode(Mode);

impl NewMode {
    /// What the caller's umask leaves of `asked`.
    pub fn of(paused: &Paused, asked: i32) -> Self {
        Self(Mode::from_raw_mode(asked as u32 & 0o7777 & !umask(paused.thread())))
    }

    pub fn bits(self) -> Mode {
        self.0
    }

    /// Has `change` set the mode, if our own umask has taken anything from it.
    pub fn correct(self, change: impl FnOnce(Mode) -> Result<(), Errno>) -> Result<(), Errno> {
        static OWN: LazyLock<u32> = LazyLock::new(|| umask(std::process::id()));
        if self.0.bits() & *OWN == 0 { Ok(()) } else { change(self.0) }
    }
}

fn umask(thread: u32) -> u32 {
    umask_of(thread).unwrap_or(0o777)
}

/// A name in a folder.
pub struct Entry {
    folder: Place,
    /// With any slashes that follow it.
    name: OsString,
}

impl Entry {
    pub fn at(request: &Request<'_>, path: &Path) -> Result<Self, Errno> {
        let path = path.as_os_str().as_bytes();
        let Some(end) = path.iter().rposition(|byte| *byte != b'/') else {
            return Ok(Self { folder: request.find("/".as_ref(), true)?, name: ".".into() });
        };
        let start = path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1);
        let folder = request.find(OsStr::from_bytes(&path[..start]).as_ref(), true)?.existing()?;
        Ok(Self { folder, name: OsStr::from_bytes(&path[start..]).to_owned() })
    }

    /// The place for something new at `path`, which `is_folder` or not.
    pub fn vacant(request: &Request<'_>, path: &Path, is_folder: bool) -> Result<Self, Errno> {
        let entry = Self::at(request, path)?;
        if request.find(&entry.path(), false)?.kind != Kind::Missing {
            return Err(Errno::EXIST);
        } else if !is_folder && entry.name != entry.bare_name() {
            return Err(Errno::NOENT);
        }
        Ok(Self { folder: entry.folder.writable()?, ..entry })
    }

    /// Fails unless it may be removed or replaced.
    fn loose(self, request: &Request<'_>) -> Result<Self, Errno> {
        let entry = Self { folder: self.folder.writable()?, ..self };
        if request.view.is_mount_point(&entry.path()) { Err(Errno::BUSY) } else { Ok(entry) }
    }

    fn bare_name(&self) -> &OsStr {
        OsStr::from_bytes(
            self.name.as_bytes().split(|byte| *byte == b'/').next().unwrap_or_default(),
        )
    }

    pub fn is_dots(&self) -> bool {
        self.bare_name() == "." || self.bare_name() == ".."
    }

    fn path(&self) -> PathBuf {
        self.folder.path.join(self.bare_name())
    }

    pub fn folder(&self) -> Result<Arc<OwnedFd>, Errno> {
        self.folder.handle()
    }

    pub fn name(&self) -> &OsStr {
        &self.name
    }

    /// Sets the mode of what has just been made, unless the command has put a symlink there since.
    fn chmod(&self, mode: Mode) -> Result<(), Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::chmod(
            own_link(&fs::openat(self.folder()?, self.bare_name(), flags, Mode::empty())?),
            mode,
        )
    }
}

pub fn make_folder(request: &Request<'_>, mode: i32) -> Served {
    let entry = Entry::vacant(request, request.path(0)?, true)?;
    let mode = NewMode::of(request.paused, mode & 0o1777);
    request.proxy.answer(request.paused, move || {
        fs::mkdirat(entry.folder()?, &entry.name, mode.bits())?;
        mode.correct(|bits| entry.chmod(bits))
    })
}

pub fn make_node(request: &Request<'_>, mode: i32) -> Served {
    let entry = Entry::vacant(request, request.path(0)?, false)?;
    let kind = match FileType::from_raw_mode(mode as u32) {
        FileType::CharacterDevice | FileType::BlockDevice => return Err(Errno::PERM.into()),
        FileType::Unknown => FileType::RegularFile,
        kind => kind,
    };
    let mode = NewMode::of(request.paused, mode);
    request.proxy.answer(request.paused, move || {
        fs::mknodat(entry.folder()?, &entry.name, kind, mode.bits(), 0)?;
        mode.correct(|bits| entry.chmod(bits))
    })
}

pub fn symlink(request: &Request<'_>) -> Served {
    let paused = request.paused;
    let target = memory::read_string(paused.thread(), paused.word(0))??;
    let entry = Entry::vacant(request, request.path(0)?, false)?;
    request.proxy.answer(paused, move || fs::symlinkat(target, entry.folder()?, &entry.name))
}

pub fn link(request: &Request<'_>, flags: i32) -> Served {
    let stays = if flags & libc::AT_SYMLINK_FOLLOW == 0 { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
    let file = request.file(flags & libc::AT_EMPTY_PATH | stays)?;
    let entry = Entry::vacant(request, request.path(1)?, false)?;
    if !file.shares_mount(&entry.folder) {
        return Err(Errno::XDEV.into());
    } else if file.is(FileType::Directory) {
        return Err(Errno::PERM.into());
    }
    request.proxy.answer(request.paused, move || {
        let handle = file.handle()?;
        fs::linkat(CWD, own_link(&*handle), entry.folder()?, &entry.name, AtFlags::SYMLINK_FOLLOW)
    })
}

pub fn remove(request: &Request<'_>, flags: i32) -> Served {
    let entry = Entry::at(request, request.path(0)?)?;
    let entry = match entry.is_dots() {
        false => entry.loose(request),
        true if flags & libc::AT_REMOVEDIR == 0 => Err(Errno::ISDIR),
        true => Err(if entry.bare_name() == "." { Errno::INVAL } else { Errno::NOTEMPTY }),
    }?;
    let flags = AtFlags::from_bits_retain(flags as u32);
    request.proxy.answer(request.paused, move || fs::unlinkat(entry.folder()?, &entry.name, flags))
}

pub fn rename(request: &Request<'_>, flags: i32) -> Served {
    let old = Entry::at(request, request.path(0)?)?;
    let new = Entry::at(request, request.path(1)?)?;
    if !old.folder.shares_mount(&new.folder) {
        return Err(Errno::XDEV.into());
    } else if old.is_dots() || new.is_dots() {
        return Err(Errno::BUSY.into());
    }
    let old = old.loose(request)?;
    let new = new.loose(request)?;
    let flags = RenameFlags::from_bits_retain(flags as u32);
    request.proxy.answer(request.paused, move || {
        fs::renameat_with(old.folder()?, &old.name, new.folder()?, &new.name, flags)
    })
}
