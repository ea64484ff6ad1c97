//! Trims the store, and checks it. Both are safe beside running builds.
//!
//! Neither opens a [`Store`](crate::Store): what they read must not count as used, and they must
//! work on a disk that has no room for a session.

mod check;
mod collect;
mod gate;
mod holdings;
mod keep;
mod rank;

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use check::{Findings, Flaw, check};
pub use collect::{Account, Limits, Tally, collect};
pub use holdings::Kind;

use super::index::Index;
use super::scratch::TMP;
use super::{FORMAT, lock_folder};
use crate::{DigestFunction, Error, Result};

pub(super) const FUNCTIONS: [DigestFunction; 2] = [DigestFunction::Blake3, DigestFunction::Sha256];
/// With less free space than this, the index may be unable to open or to change.
const CRAMPED: u64 = 4 << 20;

/// Whether to act, or only to say what would be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Change the store.
    Act,
    /// Leave it as it is.
    DryRun,
}

/// The lock of whoever removes from the store at `root` or merges its traces, not yet taken.
pub(super) fn turn(root: &Path) -> Result<File> {
    fs_err::create_dir_all(root.join(TMP))?;
    Ok(fs_err::File::open(root.join(TMP))?.into_file())
}

/// The root of the store in `folder` and the turn at its upkeep, or nothing if there is no store.
fn enter(folder: &Path) -> Result<Option<(PathBuf, File)>> {
    let root = match fs_err::canonicalize(folder.join(FORMAT)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        root => root.map_err(|cause| Error::from(cause).context("cannot open the store"))?,
    };
    let turn = turn(&root)?;
    turn.lock()?;
    Ok(Some((root, turn)))
}

fn open_index(root: &Path, mode: Mode) -> Result<Index> {
    let _alone = lock_folder(root)?;
    Index::open(root, mode == Mode::Act)
}

pub(super) fn is_cramped(folder: &Path) -> bool {
    rustix::fs::statvfs(folder).is_ok_and(|it| it.f_bavail.saturating_mul(it.f_frsize) < CRAMPED)
}

/// What `folder` holds, sorted. It may be missing, and its entries may go away meanwhile.
pub(super) fn entries(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let listing = match fs_err::read_dir(folder) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        listing => listing?.collect::<Result<Vec<_>, _>>()?,
    };
    let mut entries: Vec<_> =
        listing.iter().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    entries.sort_unstable_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    Ok(entries)
}
