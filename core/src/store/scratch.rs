//! Temporary folders on the store's disk.
//!
//! Each process works under a folder that it holds locked. One that nobody holds belongs to a
//! process that was killed, and the next process to open the store removes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use super::lock_folder;
use super::new_file::{NewFile, Nursery};
use super::removal::remove;
use super::upkeep::entries;
use crate::Result;

pub(super) const TMP: &str = "tmp";
/// Versions of hbuild that leave no trace of what they use have no such start to their names.
pub(super) const PREFIX: &str = "run-";
/// How many folders threads make new files in. The kernel makes one at a time in each.
const LANES: usize = 8;

/// A folder that is removed, with its content, when this is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes a private folder with a fresh name in `parent`.
    fn new_in(parent: &Path) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = Self(
            tempfile::Builder::new()
                .prefix(PREFIX)
                .permissions(private.clone())
                .tempdir_in(parent)?
                .keep(),
        );
        // A set-group-id bit or a default ACL is inherited from the folders above the store, and would
        // change the modes of what actions make. Most folders have no ACL to remove.
        fs_err::set_permissions(folder.path(), private)?;
        let _ = rustix::fs::removexattr(folder.path(), "system.posix_acl_default");
        Ok(folder)
    }

    /// Takes the name `path`, and removes whatever a killed process left there. The caller must keep
    /// other processes from using it.
    pub(super) fn reclaim(path: PathBuf) -> Self {
        remove(&path);
        Self(path)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub(super) struct Session {
    folder: Scratch,
    count: AtomicU64,
    lanes: [OnceLock<Nursery>; LANES],
    _lock: File,
}

impl Session {
    /// The caller must hold the lock of the store at `root`.
    pub fn start(root: &Path) -> Result<Self> {
        fs_err::create_dir_all(root.join(TMP))?;
        let folder = Scratch::new_in(&root.join(TMP))?;
        let (count, lanes) = Default::default();
        Ok(Self { _lock: lock_folder(folder.path())?, folder, count, lanes })
    }

    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// A file that is removed unless it is kept.
    pub fn file(&self) -> io::Result<NewFile<'_>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % LANES);
        let make = || {
            let lane = self.fresh_name();
            Nursery::new(fs::create_dir(&lane).map_or_else(|_| self.path().to_owned(), |()| lane))
        };
        self.lanes[LANE.with(|lane| *lane)].get_or_init(make).file()
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let scratch = self.name_scratch();
        fs_err::create_dir(scratch.path())?;
        Ok(scratch)
    }

    pub fn name_scratch(&self) -> Scratch {
        Scratch(self.fresh_name())
    }

    fn fresh_name(&self) -> PathBuf {
        self.path().join(self.count.fetch_add(1, Ordering::Relaxed).to_string())
    }
}

/// Removes what killed processes left in the store at `root`.
pub(super) fn sweep(root: &Path) -> Result<()> {
    let claim = |(path, _): (PathBuf, _)| {
        File::open(&path).ok().filter(|lock| lock.try_lock().is_ok()).map(|lock| (path, lock))
    };
    let alone = lock_folder(root)?;
    let folders = entries(&root.join(TMP))?.into_iter().filter(|(_, found)| found.is_dir());
    let abandoned: Vec<_> = folders.filter_map(claim).collect();
    drop(alone);
    abandoned.iter().for_each(|(path, _)| remove(path));
    Ok(())
}
