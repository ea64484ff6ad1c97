//! Tells that files are unchanged without reading them, by their stamps: the size, inode and times
//! that `stat` gives.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::files::protect_pages;
use crate::{Digest, DigestFunction, Result, parallel};

/// Longer than any filesystem's step between two time stamps.
const CLOCK_STEP: Duration = Duration::from_secs(2);
const FOLDERS_PER_THREAD: usize = 16;

/// Metadata that changes whenever a file does. It holds the change time, which no tool can set.
/// Only one from [`Stamp::lasting`] can stand for a file's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([i64; 8]);

impl Stamp {
    /// The stamp in what `stat` gave.
    pub fn of(file: &Metadata) -> Self {
        let [device, inode, size, mode] =
            [file.dev(), file.ino(), file.size(), file.mode().into()].map(|n| n as i64);
        Self([
            device,
            inode,
            size,
            mode,
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec(),
        ])
    }

    /// The stamp of `file`, if every write from `now` on will give it another.
    pub fn lasting(file: &File, now: SystemTime) -> Result<Option<Self>> {
        Ok(Some(Self::of(&file.metadata()?)).filter(|it| it.is_settled(now) && protect_pages(file)))
    }

    /// Its stored form.
    pub fn bytes(&self) -> [u8; 64] {
        let mut bytes = [0; 64];
        bytes.copy_from_slice(self.0.map(i64::to_le_bytes).as_flattened());
        bytes
    }

    /// Whether the file is old enough that another edit would get another stamp.
    fn is_settled(&self, now: SystemTime) -> bool {
        let changed = UNIX_EPOCH + Duration::new(self.0[6].max(0) as u64, self.0[7] as u32);
        now.duration_since(changed).is_ok_and(|age| age > CLOCK_STEP)
    }
}

/// A line that names this run of the kernel. A stamp from an earlier one says nothing of a file that
/// was never flushed to disk.
pub(crate) fn boot_id() -> Result<String> {
    Ok(fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?)
}

/// The stamps of everything in a folder. A folder's own stamp covers its names, so none has to be listed again.
#[derive(Deserialize, Serialize)]
pub struct FolderStamps {
    /// What follows the folder's path in each, with a NUL before it.
    paths: Vec<u8>,
    /// A digest of the stamps of the folder and of `paths`.
    pub(crate) stamps: Digest,
}

/// A file or folder, and where its children are in the list that holds it.
struct Found {
    path: PathBuf,
    stamp: Stamp,
    is_folder: bool,
    children: Range<usize>,
}

impl Found {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, stamp: Stamp::of(metadata), is_folder: metadata.is_dir(), children: 0..0 }
    }

    fn list(&self) -> Result<Vec<Self>> {
        let mut children = Vec::new();
        for child in self.path.read_dir()? {
            let child = child?;
            children.push(Self::new(child.path(), &child.metadata()?));
        }
        children.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(children)
    }
}

/// `top` and all below it, a level at a time. Each folder is stamped before it is listed.
fn find_all(top: &Path) -> Result<Vec<Found>> {
    let mut all = vec![Found::new(top.to_owned(), &top.symlink_metadata()?)];
    let mut done = 0;
    while done < all.len() {
        let folders: Vec<_> = (done..all.len()).filter(|at| all[*at].is_folder).collect();
        let lists = parallel::map(FOLDERS_PER_THREAD, &folders, |at| all[*at].list());
        done = all.len();
        for (at, children) in folders.into_iter().zip(lists) {
            let first = all.len();
            all.extend(children?);
            all[at].children = first..all.len();
        }
    }
    Ok(all)
}

impl FolderStamps {
    pub(crate) fn of(folder: &Path, function: DigestFunction) -> Result<Self> {
        Ok(Self::summarize(folder, &find_all(folder)?, function))
    }

    /// Renames `new` to `folder`. Its files are stamped first, so that no edit at the new place can
    /// pass for their content.
    pub(crate) fn of_renamed(new: &Path, folder: &Path, function: DigestFunction) -> Result<Self> {
        let mut all = find_all(new)?;
        fs_err::rename(new, folder)?;
        all[0].stamp = Stamp::of(&fs_err::symlink_metadata(folder)?);
        Ok(Self::summarize(new, &all, function))
    }

    fn summarize(folder: &Path, all: &[Found], function: DigestFunction) -> Self {
        let mut hasher = function.hasher();
        let mut paths = Vec::new();
        let mut pending = vec![0];
        while let Some(Found { path, stamp, children, .. }) = pending.pop().map(|at| &all[at]) {
            hasher.update(&stamp.bytes());
            if let below @ [_, ..] = &path.as_os_str().as_bytes()[folder.as_os_str().len()..] {
                paths.push(0);
                paths.extend(below);
            }
            pending.extend(children.clone());
        }
        Self { paths, stamps: hasher.finish() }
    }

    /// Whether everything in `folder` still has these stamps.
    pub(crate) fn hold(&self, folder: &Path, function: DigestFunction) -> bool {
        let mut hasher = function.hasher();
        for below in self.paths.split(|byte| *byte == 0) {
            let path = [folder.as_os_str().as_bytes(), below].concat();
            let Ok(found) = std::fs::symlink_metadata(OsStr::from_bytes(&path)) else {
                return false;
            };
            hasher.update(&Stamp::of(&found).bytes());
        }
        hasher.finish() == self.stamps
    }
}
