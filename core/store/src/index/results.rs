//! The result of each action.

use prost::Message;
use rusqlite::params;

use super::Index;
use crate::{Digest, DigestFunction, Result, leases};

/// A result as the index holds it.
pub struct ResultRow {
    /// The encoded `ActionResult`.
    pub result: Vec<u8>,
    /// Who made it, in words that the action cache chooses. `local` among them says that all its
    /// files were stored here.
    pub origin: String,
}

/// hbuild 0.1 appended a small action's own messages to its result, and made no blobs of them.
#[derive(Message)]
struct Inlined {
    #[prost(bytes, repeated, tag = "1000")]
    messages: Vec<Vec<u8>>,
}

impl Index {
    /// The result of `action`. One that was altered is not found.
    pub fn result(&self, function: DigestFunction, action: Digest) -> Result<Option<ResultRow>> {
        let query = "SELECT result, origin, created FROM results WHERE function = ? AND action = ?";
        let found = self.get(query, params![function.name(), action.hash], |row| {
            let found = ResultRow { result: row.get(0)?, origin: row.get(1)? };
            Ok((row.get::<_, i64>(2)? == found.checksum(&action.hash)).then_some(found))
        });
        Ok(found?.flatten())
    }

    /// Records the result of `action`, in place of any other.
    pub fn put_result(
        &self,
        function: DigestFunction,
        action: Digest,
        row: &ResultRow,
    ) -> Result<()> {
        let checksum = row.checksum(&action.hash);
        let values = params![function.name(), action.hash, row.result, row.origin, checksum];
        self.put("REPLACE INTO results VALUES (?, ?, ?, ?, ?)", values)
    }

    /// The messages that hbuild 0.1 kept with the result of `action`. `why` reads them for its builds.
    pub(crate) fn inlined_messages(
        &self,
        function: DigestFunction,
        action: Digest,
    ) -> Result<Vec<Vec<u8>>> {
        let row = self.result(function, action)?;
        Ok(row.and_then(|row| Inlined::decode(&row.result[..]).ok()).unwrap_or_default().messages)
    }
}

impl ResultRow {
    /// SQLite does not notice a changed byte in a row, and one in a result could change an output.
    /// So the column `created`, despite its name, holds this number.
    pub(super) fn checksum(&self, action: &[u8; 32]) -> i64 {
        let mut hasher = DigestFunction::Blake3.hasher();
        [action, &self.result[..], self.origin.as_bytes()]
            .iter()
            .for_each(|part| hasher.update(part));
        leases::id(&hasher.finish().hash) as i64 | i64::MIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_log_outlasts_the_index_and_a_long_one_is_folded_in() {
        let function = DigestFunction::Blake3;
        let folder = tempfile::tempdir().unwrap();
        let [_, log, _] = Index::files(folder.path());
        for (size, stays) in [(1, true), (5 << 20, false)] {
            let key = function.hash(&[stays.into()]);
            let row = ResultRow { result: vec![0; size], origin: "local".to_owned() };
            Index::open(folder.path(), false).unwrap().put_result(function, key, &row).unwrap();
            assert_eq!(log.exists(), stays);
            let index = Index::open(folder.path(), false).unwrap();
            assert!(index.result(function, key).unwrap().unwrap().result == row.result);
        }
    }
}
