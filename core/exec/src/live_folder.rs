//! A host folder that a running sandbox can change.
//!
//! The sandbox can swap any part of a path for a link to the host at any moment, so every access
//! here has the kernel refuse symlinks.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fd::AsRawFd;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, Timespec, Timestamps};
use rustix::io::Errno;

use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, materialize, text};

/// What becomes of a file that is in the way.
#[derive(Clone, Copy)]
pub enum Existing {
    Replace,
    Keep,
}

/// Its paths are absolute as the sandbox sees them, and hold no symlink or `..`.
pub struct LiveFolder(File);

impl LiveFolder {
    pub fn new(root: &Path) -> Result<Self> {
        Ok(Self(fs_err::File::open(root)?.into()))
    }

    /// A handle on whatever is at `at`, good for its metadata.
    pub fn locate(&self, at: &str) -> Result<File, Errno> {
        self.open(at, OFlags::PATH)
    }

    /// What kind of thing is at `at`. A file or a folder has the digest `content`.
    pub fn kind(&self, at: &str, content: Digest) -> Option<Entry> {
        let handle = self.locate(at).ok()?;
        let kind = handle.metadata().ok()?.file_type();
        if kind.is_symlink() {
            let target = rustix::fs::readlinkat(&handle, c"", Vec::new()).ok()?;
            return Some(Entry::Symlink(text::from_bytes(target.as_bytes())));
        }
        Some(if kind.is_dir() { Entry::Dir(content) } else { Entry::file(content, false) })
    }

    /// Opens a file for reading.
    pub fn read(&self, at: &str) -> Result<File, Errno> {
        self.open(at, OFlags::RDONLY | OFlags::NONBLOCK)
    }

    /// The names in a folder.
    pub fn list(&self, at: &str) -> Result<Vec<String>> {
        let folder = self.open(at, OFlags::PATH | OFlags::DIRECTORY)?;
        let names = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).read_dir()?;
        names.map(|entry| Ok(text::encode(entry?.file_name()))).collect()
    }

    /// Makes the folder `at`, and those above it.
    pub fn make_folder(&self, at: &str) -> Result<File, Errno> {
        match self.open(at, OFlags::PATH | OFlags::DIRECTORY) {
            Err(Errno::NOENT) if at != "/" => {
                let (parent, name) = path::split(at);
                match rustix::fs::mkdirat(
                    self.make_folder(parent)?,
                    text::decode(name),
                    0o755.into(),
                ) {
                    // It may be part of an output, which the user's umask must not change.
                    Ok(()) => {
                        let folder = self.open(at, OFlags::RDONLY | OFlags::DIRECTORY)?;
                        rustix::fs::fchmod(&folder, 0o755.into()).map(|()| folder)
                    }
                    Err(Errno::EXIST) => self.open(at, OFlags::PATH | OFlags::DIRECTORY),
                    Err(error) => Err(error),
                }
            }
            opened => opened,
        }
    }

    /// Writes `entry` out of the sandbox's sight, then moves it to `at` in one step. It gets
    /// `time`, or else the present one. The inner error says why it could not be put there.
    pub fn place(
        &self,
        store: &Store,
        at: &str,
        entry: &Entry,
        time: Option<Timespec>,
        existing: Existing,
    ) -> Result<Result<(), Errno>> {
        let staged = store.scratch_name();
        let (parent, name) = path::split(at);
        materialize::write(store, entry, staged.path(), None)?;
        if let Some(time) = time {
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, staged.path(), &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        let name = text::decode(name);
        Ok(self.make_folder(parent).and_then(|parent| match existing {
            Existing::Replace => rustix::fs::renameat(CWD, staged.path(), parent, name),
            // Many filesystems lack `RENAME_NOREPLACE`. The staged name goes as this function returns.
            Existing::Keep => {
                rustix::fs::linkat(CWD, staged.path(), parent, name, AtFlags::empty())
            }
        }))
    }

    /// Removes the file or symlink at `at`, or with [`AtFlags::REMOVEDIR`], the empty folder.
    pub fn remove(&self, at: &str, flags: AtFlags) -> Result<(), Errno> {
        let (parent, name) = path::split(at);
        let parent = self.open(parent, OFlags::PATH | OFlags::DIRECTORY)?;
        rustix::fs::unlinkat(parent, text::decode(name), flags)
    }

    /// Makes `at` another name of the file at `first`.
    pub fn link(&self, first: &str, at: &str) -> Result<(), Errno> {
        let (old_parent, old_name) = path::split(first);
        let (parent, name) = path::split(at);
        rustix::fs::linkat(
            self.open(old_parent, OFlags::PATH | OFlags::DIRECTORY)?,
            text::decode(old_name),
            self.make_folder(parent)?,
            text::decode(name),
            AtFlags::empty(),
        )
    }

    /// Whether anyone could tell a new file at `at` from the old one written over. Some compilers
    /// do the one and some the other. `umask` gives the mode of a new file.
    pub fn would_show_replacing(&self, at: &str, umask: u32) -> bool {
        let Ok(Ok(old)) = self.locate(at).map(|old| old.metadata()) else { return false };
        let has_new_mode = [0o666, 0o777].iter().any(|mode| mode & !umask == old.mode() & 0o7777);
        let is_private = || self.read(at).is_ok_and(|old| hbuild_sandbox::is_sole_opening(&old));
        !(old.is_file() && old.nlink() == 1 && has_new_mode && is_private())
    }

    fn open(&self, at: &str, flags: OFlags) -> Result<File, Errno> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        rustix::fs::openat2(&self.0, text::decode(&format!(".{at}")), flags, Mode::empty(), resolve)
            .map(File::from)
    }
}
