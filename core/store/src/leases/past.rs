//! When each thing was last used, going by the lease files of processes that have ended.

use std::collections::HashMap;
use std::fs::{File, Metadata, TryLockError};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::{Id, LEASES};
use crate::Result;
use crate::files::entries;

/// The file into which lease files are merged: pairs of an [`Id`] and a [`Time`].
const MERGED: &str = "merged";

/// Nanoseconds since 1970.
pub type Time = u64;

pub fn now() -> Time {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as Time)
}

pub fn modified(file: &Metadata) -> Time {
    let time = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    time.map_or(0, |time| time.as_nanos() as Time)
}

pub fn words(data: &[u8]) -> impl Iterator<Item = u64> {
    data.as_chunks().0.iter().map(|word| u64::from_be_bytes(*word))
}

/// Whether a process has this file or folder locked.
pub fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

pub struct Past {
    pub times: HashMap<Id, Time>,
    /// The files that this was read from.
    pub files: Vec<PathBuf>,
}

impl Past {
    /// The caller must hold the maintenance lock.
    pub fn read(root: &Path) -> Result<Self> {
        let mut times = HashMap::new();
        let mut files = Vec::new();
        let mut note = |id, time: Time| {
            times.entry(id).and_modify(|last| *last = time.max(*last)).or_insert(time);
        };
        for (path, _) in entries(&root.join(LEASES))? {
            if is_held(&path) {
                continue;
            }
            let data = fs_err::read(&path)?;
            let time = modified(&fs_err::metadata(&path)?);
            if path.ends_with(MERGED) {
                let pairs = words(&data).step_by(2).zip(words(&data).skip(1).step_by(2));
                // Damage must not make a thing young for ever.
                pairs.for_each(|(id, used)| note(id, used.min(time)));
            } else {
                words(&data).skip(1).for_each(|id| note(id, time));
            }
            files.push(path);
        }
        Ok(Self { times, files })
    }
}

/// Makes one file of all ended lease files, with the things that are still `wanted`. It is written in
/// `scratch`. The caller must hold the maintenance lock.
pub fn merge(root: &Path, scratch: &Path, wanted: impl Fn(Id) -> bool) -> Result<()> {
    let Past { times, files } = Past::read(root)?;
    let pairs = times.into_iter().filter(|(id, _)| wanted(*id));
    let data: Vec<_> = pairs.flat_map(|(id, time)| [id, time].map(u64::to_be_bytes)).collect();
    let new = scratch.join(MERGED);
    let merged = root.join(LEASES).join(MERGED);
    fs_err::write(&new, data.as_flattened())?;
    fs_err::rename(new, &merged)?;
    Ok(files.iter().filter(|file| **file != merged).try_for_each(fs_err::remove_file)?)
}
