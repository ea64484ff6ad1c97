//! Tells that files are unchanged without reading them.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Store;
use crate::{Digest, Result, Source, parallel};

/// Longer than any filesystem's step between two time stamps.
const CLOCK_STEP: Duration = Duration::from_secs(2);
const FOLDERS_PER_THREAD: usize = 16;

/// Metadata that changes whenever a file does. It holds the change time, which no tool can set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp([i64; 8]);

impl Stamp {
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

    pub fn bytes(&self) -> [u8; 64] {
        let mut bytes = [0; 64];
        bytes.copy_from_slice(self.0.map(i64::to_le_bytes).as_flattened());
        bytes
    }

    /// Whether the file is old enough that another edit would get another stamp.
    pub fn is_settled(&self) -> bool {
        let changed = UNIX_EPOCH + Duration::new(self.0[6].max(0) as u64, self.0[7] as u32);
        SystemTime::now().duration_since(changed).is_ok_and(|age| age > CLOCK_STEP)
    }
}

/// Everything in a folder. A folder's own stamp covers its names, so none has to be listed again.
#[derive(Deserialize, Serialize)]
pub struct Survey {
    /// What follows the folder's path in each, with a NUL before it.
    paths: Vec<u8>,
    /// A digest of the stamps of the folder and of `paths`.
    pub(super) stamps: Digest,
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
    let (mut all, mut done) = (vec![Found::new(top.to_owned(), &top.symlink_metadata()?)], 0);
    while done < all.len() {
        let folders: Vec<_> = (done..all.len()).filter(|at| all[*at].is_folder).collect();
        let lists = parallel::map_by(FOLDERS_PER_THREAD, &folders, |at| all[*at].list());
        done = all.len();
        for (at, children) in folders.into_iter().zip(lists) {
            let first = all.len();
            all.extend(children?);
            all[at].children = first..all.len();
        }
    }
    Ok(all)
}

impl Store {
    pub(super) fn survey(&self, folder: &Path) -> Result<Survey> {
        let all = find_all(folder)?;
        let (mut hasher, mut paths, mut pending) = (self.function.hasher(), Vec::new(), vec![0]);
        while let Some(Found { path, stamp, children, .. }) = pending.pop().map(|at| &all[at]) {
            hasher.update(&stamp.bytes());
            if let below @ [_, ..] = &path.as_os_str().as_bytes()[folder.as_os_str().len()..] {
                paths.push(0);
                paths.extend(below);
            }
            pending.extend(children.clone());
        }
        Ok(Survey { paths, stamps: hasher.finish() })
    }

    /// Whether the output `folder` is as it was when it was surveyed.
    pub(crate) fn is_still(&self, folder: &Path, survey: &Survey) -> bool {
        self.uses.note_output(folder);
        let (mut stamps, mut path) = (Vec::new(), Vec::new());
        for below in survey.paths.split(|byte| *byte == 0) {
            path.clear();
            path.extend_from_slice(folder.as_os_str().as_bytes());
            path.extend_from_slice(below);
            let Ok(metadata) = std::fs::symlink_metadata(OsStr::from_bytes(&path)) else {
                return false;
            };
            stamps.extend(Stamp::of(&metadata).bytes());
        }
        self.function.hash(&stamps) == survey.stamps
    }

    /// A digest of the stamps of all that [`Self::import_source`] would read, if they can stand for
    /// its content.
    pub(crate) fn stamps_of(&self, source: &Source) -> Option<Digest> {
        let (mut stamps, top) = (Vec::new(), source.root.join(&source.path));
        let mut take = |metadata: Metadata| {
            stamps.extend(Some(Stamp::of(&metadata)).filter(Stamp::is_settled)?.bytes());
            Some(metadata.is_dir())
        };
        // Whether a link stays in the workspace depends on more than its own stamp.
        let is_folder = take(top.symlink_metadata().ok().filter(|it| !it.is_symlink())?)?;
        let mut pending: Vec<PathBuf> = is_folder.then_some(top).into_iter().collect();
        while let Some(folder) = pending.pop() {
            for child in folder.read_dir().ok()? {
                let child = child.ok()?;
                if !self.leaves_out(source, &child) && take(child.metadata().ok()?)? {
                    pending.push(child.path());
                }
            }
        }
        Some(self.function.hash(&stamps))
    }
}
