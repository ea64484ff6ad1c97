//! The result of each action.
//!
//! One that was made here is filed at once. Those from a remote cache come by the thousand, and wait
//! for a batch: one that a killed build loses is only asked for again.

use std::collections::BTreeMap;

use rusqlite::params;

use super::Index;
use crate::sharing::Origin;
use crate::store::{drafts, lock, uses};
use crate::{Digest, DigestFunction, Result};

const BATCH: usize = 256;

/// By the name of the digest function and the action's hash: the row, and its origin.
pub(super) type Unfiled = BTreeMap<(&'static str, [u8; 32]), (Vec<u8>, Origin)>;

impl Index {
    /// The encoded result of `action`. One that was altered is not found.
    pub fn result(
        &self,
        function: DigestFunction,
        action: Digest,
    ) -> Result<Option<(Vec<u8>, Origin)>> {
        let row = self.row(function, action)?;
        Ok(row.map(|(row, origin)| (drafts::split(&row).0.to_vec(), origin)))
    }

    /// That result with the [messages](drafts) after it.
    pub(in crate::store) fn row(
        &self,
        function: DigestFunction,
        action: Digest,
    ) -> Result<Option<(Vec<u8>, Origin)>> {
        if let Some(row) = lock(&self.unfiled_results).get(&(function.name(), action.hash)) {
            return Ok(Some(row.clone()));
        }
        let query = "SELECT result, origin, created FROM results WHERE function = ? AND action = ?";
        let found = self.get(query, params![function.name(), action.hash], |row| {
            let (result, origin) = (row.get::<_, Vec<u8>>(0)?, row.get_ref(1)?.as_str()?);
            let is_sound = is_sound(row.get(2)?, &action.hash, &result, origin);
            Ok(is_sound.then(|| (result, Origin::parse(origin))))
        });
        Ok(found?.flatten())
    }

    /// Files a result, and with it all that are waiting, since it may be made of them.
    pub fn put_result(
        &self,
        function: DigestFunction,
        action: Digest,
        row: Vec<u8>,
        origin: Origin,
    ) -> Result<()> {
        let mut unfiled = lock(&self.unfiled_results);
        unfiled.insert((function.name(), action.hash), (row, origin));
        self.file(&mut unfiled)
    }

    /// Other processes see it after the next [`Self::put_result`] or [`Self::file_all`].
    pub fn put_result_later(
        &self,
        function: DigestFunction,
        action: Digest,
        row: Vec<u8>,
        origin: Origin,
    ) -> Result<()> {
        let mut unfiled = lock(&self.unfiled_results);
        unfiled.insert((function.name(), action.hash), (row, origin));
        if unfiled.len() >= BATCH { self.file(&mut unfiled) } else { Ok(()) }
    }

    pub(super) fn file_results(&self) -> Result<()> {
        self.file(&mut lock(&self.unfiled_results))
    }

    /// The caller keeps the lock, so that no reader finds a result in neither place.
    fn file(&self, unfiled: &mut Unfiled) -> Result<()> {
        let query = "REPLACE INTO results VALUES (?, ?, ?, ?, ?)";
        self.put_each(
            query,
            std::mem::take(unfiled),
            |statement, (function, action), (row, origin)| {
                let origin = origin.to_string();
                let checksum = checksum(action, row, &origin);
                statement.execute(params![function, action, row, origin, checksum])
            },
        )
    }
}

/// SQLite does not notice a changed byte in a row, and one in a result could change an output. So
/// the column `created` holds this negative number. Older rows have their time there, which nothing
/// reads, and older versions of hbuild can still share the index.
fn checksum(action: &[u8; 32], result: &[u8], origin: &str) -> i64 {
    let mut hasher = DigestFunction::Blake3.hasher();
    [action, result, origin.as_bytes()].iter().for_each(|part| hasher.update(part));
    uses::id(&hasher.finish().hash) as i64 | i64::MIN
}

pub(super) fn is_sound(created: i64, action: &[u8; 32], result: &[u8], origin: &str) -> bool {
    u32::try_from(created).is_ok_and(|time| time > 1 << 30)
        || created == checksum(action, result, origin)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FUNCTION: DigestFunction = DigestFunction::Blake3;

    fn key(number: usize) -> Digest {
        FUNCTION.hash(&number.to_be_bytes())
    }

    fn row(index: &Index, number: usize) -> Option<Vec<u8>> {
        index.row(FUNCTION, key(number)).unwrap().map(|(row, _)| row)
    }

    #[test]
    fn a_waiting_result_is_seen_here_at_once_and_elsewhere_in_the_end() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = [(); 2].map(|()| Index::open(folder.path(), false).unwrap());
        let later = |number| own.put_result_later(FUNCTION, key(number), vec![1], Origin::local());

        [0, 1].into_iter().try_for_each(later).unwrap();
        assert_eq!([row(&own, 0), row(&other, 0)], [Some(vec![1]), None]);
        own.put_result(FUNCTION, key(1), vec![2], Origin::local()).unwrap();
        assert_eq!([row(&other, 0), row(&other, 1)], [Some(vec![1]), Some(vec![2])]);

        let last = 2 + BATCH;
        (2..=last).try_for_each(later).unwrap();
        assert_eq!([row(&other, last - 1), row(&other, last)], [Some(vec![1]), None]);
        drop(own);
        assert_eq!([row(&other, 1), row(&other, last)], [Some(vec![2]), Some(vec![1])]);
    }

    #[test]
    fn a_short_log_outlasts_the_index_and_a_long_one_is_folded_in() {
        let folder = tempfile::tempdir().unwrap();
        let [_, log, _] = Index::files(folder.path());
        for (number, size, stays) in [(0, 1, true), (1, 5 << 20, false)] {
            let index = Index::open(folder.path(), false).unwrap();
            index.put_result(FUNCTION, key(number), vec![0; size], Origin::local()).unwrap();
            drop(index);
            assert_eq!(log.exists(), stays);
            let index = Index::open(folder.path(), false).unwrap();
            assert_eq!([row(&index, 0), row(&index, number)], [Some(vec![0]), Some(vec![0; size])]);
        }
    }
}
