//! `gc`, which trims the store, and `fsck`, which checks it. Both are safe beside running builds.
//!
//! Neither opens a [`Store`](crate::Store): what they read must not count as used, and they must
//! work on a disk that has no room for a scratch folder. [`trim`] is the collection that follows a build.

mod collect;
mod downloads;
mod fsck;
mod inventory;
mod lock;
mod mark;
mod rank;
mod trim;

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use collect::{Account, Limits, Tally, collect};
pub use fsck::{Findings, Flaw, check};
pub use inventory::Kind;
pub use trim::trim;

use crate::files::lock_folder;
use crate::index::Index;
use crate::leases::maintenance_lock;
use crate::store::FORMAT;
use crate::{Error, Result};

/// Whether to act, or only to say what would be done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Change the store.
    Act,
    /// Leave it as it is.
    DryRun,
}

/// The root of the store in `folder` with its maintenance lock taken, or nothing if there is no store.
fn enter(folder: &Path) -> Result<Option<(PathBuf, File)>> {
    let root = match fs_err::canonicalize(folder.join(FORMAT)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        root => root.map_err(|cause| Error::from(cause).context("cannot open the store"))?,
    };
    let lock = maintenance_lock(&root)?;
    lock.lock()?;
    Ok(Some((root, lock)))
}

fn open_index(root: &Path, mode: Mode) -> Result<Index> {
    let _alone = lock_folder(root)?;
    Index::open(root, mode == Mode::Act)
}
