//! A host folder that a running sandbox can change.
//!
//! The sandbox can swap any part of a path for a link to the host at any moment, so every access
//! here has the kernel refuse symlinks.

use std::fs::File;
use std::path::{Path, PathBuf};

use rustix::fd::AsRawFd;
use rustix::fs::{CWD, Mode, OFlags, RenameFlags, ResolveFlags};
use rustix::io::Errno;

use crate::store::Tier;
use crate::tree::path;
use crate::{Entry, Result, Store, text};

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
                    Ok(()) | Err(Errno::EXIST) => self.open(at, OFlags::PATH | OFlags::DIRECTORY),
                    Err(error) => Err(error),
                }
            }
            opened => opened,
        }
    }

    /// Writes `entry` out of the sandbox's sight, then moves it to `at` in one step. The inner
    /// error says why it could not be put there.
    pub fn place(
        &self,
        store: &Store,
        at: &str,
        entry: &Entry,
        tier: Option<Tier>,
        flags: RenameFlags,
    ) -> Result<Result<(), Errno>> {
        let (staged, (parent, name)) = (store.scratch_name(), path::split(at));
        store.lay_out(entry, staged.path(), tier)?;
        Ok(self.make_folder(parent).and_then(|parent| {
            rustix::fs::renameat_with(CWD, staged.path(), parent, text::decode(name), flags)
        }))
    }

    fn open(&self, at: &str, flags: OFlags) -> Result<File, Errno> {
        let (flags, resolve) = (
            flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        );
        rustix::fs::openat2(&self.0, text::decode(&format!(".{at}")), flags, Mode::empty(), resolve)
            .map(File::from)
    }
}
