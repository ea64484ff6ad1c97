//! Which content a path had when it bore a stamp.
//!
//! New stamps are filed in batches. A transaction for each would write a page of the log for each,
//! and flush the disk every few hundred. One that a killed build loses costs a second read or copy.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::params;

use super::{Index, digest};
use crate::store::lock;
use crate::{Digest, DigestFunction, Result};

const BATCH: usize = 2048;

/// By the name of the digest function and the path: the stamp, and the content.
pub(super) type Unfiled = BTreeMap<(&'static str, Vec<u8>), (Vec<u8>, Digest)>;

impl Index {
    /// The digest that `path` had when it last bore `stamp`.
    pub(in crate::store) fn stamped(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
    ) -> Result<Option<Digest>> {
        let key = (function.name(), path.as_os_str().as_bytes().to_vec());
        if let Some((latest, digest)) = lock(&self.unfiled_stamps).get(&key) {
            return Ok((latest == stamp).then_some(*digest));
        }
        let query = "SELECT hash, size FROM stamps WHERE function = ? AND path = ? AND stamp = ?";
        self.get(query, params![key.0, key.1, stamp], digest)
    }

    /// Other processes see it after the next [`Self::file_all`].
    pub(in crate::store) fn put_stamp(
        &self,
        function: DigestFunction,
        path: &Path,
        stamp: &[u8],
        digest: Digest,
    ) -> Result<()> {
        let key = (function.name(), path.as_os_str().as_bytes().to_vec());
        let mut unfiled = lock(&self.unfiled_stamps);
        unfiled.insert(key, (stamp.to_vec(), digest));
        let is_full = unfiled.len() >= BATCH;
        drop(unfiled);
        if is_full { self.file_stamps() } else { Ok(()) }
    }

    pub(super) fn file_stamps(&self) -> Result<()> {
        // The lock is kept, so that no reader finds a stamp in neither place.
        let mut unfiled = lock(&self.unfiled_stamps);
        let (query, stamps) =
            ("REPLACE INTO stamps VALUES (?, ?, ?, ?, ?)", std::mem::take(&mut *unfiled));
        self.put_each(query, stamps, |statement, (function, path), (stamp, digest)| {
            statement.execute(params![function, path, stamp, digest.hash, digest.size as i64])
        })
    }
}
