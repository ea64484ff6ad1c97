//! Which content a path had when it bore a stamp.
//!
//! New stamps are written in batches. A transaction for each would write a page of the log for each,
//! and flush the disk every few hundred. One that a killed build loses costs a second read or copy.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::{OptionalExtension, Transaction, TransactionBehavior, params};

use super::{Index, digest};
use crate::{Digest, DigestFunction, Result, lock};

const BATCH: usize = 2048;

/// By the name of the digest function and the path: the stamp, and the content.
pub(super) type Pending = BTreeMap<(&'static str, Vec<u8>), (Vec<u8>, Digest)>;

impl Index {
    /// The digest that `path` had when it last bore `stamp`.
    pub fn stamped(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
    ) -> Result<Option<Digest>> {
        Ok(self.stamped_all(function, &[(path, stamp)])?.pop().flatten())
    }

    /// Does the same for many paths, each with its stamp. Locking the index takes longer than a lookup.
    pub fn stamped_all(
        &self,
        function: DigestFunction,
        files: &[(&Path, &[u8])],
    ) -> Result<Vec<Option<Digest>>> {
        let pending = lock(&self.pending_stamps);
        self.with(|connection| {
            let transaction = connection.unchecked_transaction()?;
            let mut query = transaction.prepare_cached(
                "SELECT hash, size FROM stamps WHERE function = ? AND path = ? AND stamp = ?",
            )?;
            let find = |&(path, stamp): &(&Path, &[u8])| {
                let key = (function.name(), path.as_os_str().as_bytes().to_vec());
                match pending.get(&key) {
                    Some((latest, digest)) => Ok((latest == stamp).then_some(*digest)),
                    None => query.query_row(params![key.0, key.1, stamp], digest).optional(),
                }
            };
            files.iter().map(find).collect()
        })
    }

    /// Records that. Other processes see it after the next [`Self::flush_stamps`].
    pub fn put_stamp(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
        digest: Digest,
    ) -> Result<()> {
        let key = (function.name(), path.as_os_str().as_bytes().to_vec());
        let mut pending = lock(&self.pending_stamps);
        pending.insert(key, (stamp.to_vec(), digest));
        let is_full = pending.len() >= BATCH;
        drop(pending);
        if is_full { self.flush_stamps() } else { Ok(()) }
    }

    /// Writes the stamps that have been waiting for a batch.
    pub fn flush_stamps(&self) -> Result<()> {
        // The lock is kept, so that no reader finds a stamp in neither place.
        let mut pending = lock(&self.pending_stamps);
        let stamps = std::mem::take(&mut *pending);
        if stamps.is_empty() {
            return Ok(());
        }
        self.with(|connection| {
            let transaction =
                Transaction::new_unchecked(connection, TransactionBehavior::Immediate)?;
            let mut insert =
                connection.prepare_cached("REPLACE INTO stamps VALUES (?, ?, ?, ?, ?)")?;
            for ((function, path), (stamp, digest)) in &stamps {
                insert.execute(params![function, path, stamp, digest.hash, digest.size as i64])?;
            }
            transaction.commit()
        })
    }
}
