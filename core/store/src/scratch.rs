//! Temporary folders on the store's disk.
//!
//! Each process works under a folder that it holds locked. One that nobody holds belongs to a
//! process that was killed, and the next process to open the store removes it.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;
use crate::files::{entries, lock_folder, remove};

pub const TMP: &str = "tmp";
/// The `gc` of hbuild 0.1 refuses to run beside a process whose folder is named otherwise.
const PREFIX: &str = "run-";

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
    pub(crate) fn reclaim(path: PathBuf) -> Self {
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

/// The scratch folder of this process.
pub struct ProcessFolder {
    folder: Scratch,
    count: AtomicU64,
    _lock: File,
}

impl ProcessFolder {
    /// The caller must hold the lock of the store at `root`.
    pub fn start(root: &Path) -> Result<Self> {
        fs_err::create_dir_all(root.join(TMP))?;
        let folder = Scratch::new_in(&root.join(TMP))?;
        Ok(Self { _lock: lock_folder(folder.path())?, folder, count: AtomicU64::new(0) })
    }

    pub fn name(&self) -> String {
        self.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn scratch(&self) -> Result<Scratch> {
        let scratch = self.name_scratch();
        fs_err::create_dir(scratch.path())?;
        Ok(scratch)
    }

    pub fn name_scratch(&self) -> Scratch {
        Scratch(self.path().join(self.count.fetch_add(1, Ordering::Relaxed).to_string()))
    }
}

/// Removes what killed processes left in the store at `root`.
pub fn sweep(root: &Path) -> Result<()> {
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
