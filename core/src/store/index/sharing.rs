//! The index's tables about remote caches. Losing any of them costs only transfers.

use std::time::Duration;

use prost::Message;
use rusqlite::params;

use super::{Index, digest};
use crate::sharing::{Filing, Hint};
use crate::{Digest, DigestFunction, Result, Sharing, reapi};

pub const TABLES: &str = "
    BEGIN;
    CREATE TABLE caches (name TEXT PRIMARY KEY, function TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE sent (cache TEXT, action BLOB, time INTEGER NOT NULL, PRIMARY KEY (cache, action)) WITHOUT ROWID;
    CREATE TABLE parts (function TEXT, action BLOB, parts BLOB NOT NULL, PRIMARY KEY (function, action));
    CREATE TABLE chunks (
        function TEXT, chunk BLOB, hash BLOB NOT NULL, size INTEGER NOT NULL, start INTEGER NOT NULL,
        PRIMARY KEY (function, chunk)) WITHOUT ROWID;
    PRAGMA user_version = 2;
    COMMIT;";

#[derive(Clone, PartialEq, Message)]
struct Parts {
    #[prost(message, repeated, tag = "1")]
    parts: Vec<Part>,
}

/// A [`Filing`].
#[derive(Clone, PartialEq, Message)]
struct Part {
    #[prost(message, optional, tag = "1")]
    key: Option<reapi::Digest>,
    #[prost(bool, tag = "2")]
    is_outline: bool,
    #[prost(message, optional, tag = "3")]
    family: Option<reapi::Digest>,
    #[prost(message, optional, tag = "4")]
    paths: Option<reapi::Digest>,
}

impl Index {
    pub fn function_of(&self, cache: &str) -> Result<Option<DigestFunction>> {
        let name: Option<String> =
            self.get("SELECT function FROM caches WHERE name = ?", [cache], |row| row.get(0))?;
        let functions = [DigestFunction::Blake3, DigestFunction::Sha256];
        Ok(functions.into_iter().find(|function| name.as_deref() == Some(function.name())))
    }

    pub fn put_function_of(&self, cache: &str, function: DigestFunction) -> Result<()> {
        self.put("REPLACE INTO caches VALUES (?, ?)", [cache, function.name()])
    }

    /// Whether `cache` was known to hold the result of `action` less than `time` ago.
    pub fn was_sent(&self, cache: &str, action: Digest, time: Duration) -> Result<bool> {
        let query = "SELECT 1 FROM sent WHERE cache = ? AND action = ? AND unixepoch() - time BETWEEN 0 AND ?";
        Ok(self
            .get(query, params![cache, action.hash, time.as_secs() as i64], |_| Ok(()))?
            .is_some())
    }

    pub fn put_sent(&self, cache: &str, action: Digest) -> Result<()> {
        self.put("REPLACE INTO sent VALUES (?, ?, unixepoch())", params![cache, action.hash])
    }

    /// The steps inside `action` that were made here, if they were recorded.
    pub fn parts(&self, function: DigestFunction, action: Digest) -> Result<Option<Vec<Filing>>> {
        let query = "SELECT parts FROM parts WHERE function = ? AND action = ?";
        let data: Option<Vec<u8>> =
            self.get(query, params![function.name(), action.hash], |row| row.get(0))?;
        let filing = |part: Part| {
            let hint = reapi::digest(part.family).zip(reapi::digest(part.paths));
            Some(Filing {
                key: reapi::digest(part.key)?,
                sharing: if part.is_outline { Sharing::Outline } else { Sharing::Whole },
                hint: hint.map(|(family, paths)| Hint { family, paths }),
            })
        };
        let message = data.and_then(|data| Parts::decode(&data[..]).ok());
        Ok(message.map(|message| message.parts.into_iter().filter_map(filing).collect()))
    }

    pub fn put_parts(
        &self,
        function: DigestFunction,
        action: Digest,
        parts: &[Filing],
    ) -> Result<()> {
        let part = |filing: &Filing| Part {
            key: Some(filing.key.into()),
            is_outline: filing.sharing == Sharing::Outline,
            family: filing.hint.map(|hint| hint.family.into()),
            paths: filing.hint.map(|hint| hint.paths.into()),
        };
        let data = Parts { parts: parts.iter().map(part).collect() }.encode_to_vec();
        self.put("REPLACE INTO parts VALUES (?, ?, ?)", params![function.name(), action.hash, data])
    }

    /// A blob that held `chunk`, and where in it.
    pub fn chunk(&self, function: DigestFunction, chunk: Digest) -> Result<Option<(Digest, u64)>> {
        let query = "SELECT hash, size, start FROM chunks WHERE function = ? AND chunk = ?";
        self.get(query, params![function.name(), chunk.hash], |row| {
            Ok((digest(row)?, row.get::<_, i64>(2)? as u64))
        })
    }

    pub fn put_chunks(
        &self,
        function: DigestFunction,
        blob: Digest,
        chunks: &[Digest],
    ) -> Result<()> {
        self.with(|connection| {
            let (transaction, mut start) = (connection.unchecked_transaction()?, 0_u64);
            for chunk in chunks {
                let values =
                    params![function.name(), chunk.hash, blob.hash, blob.size as i64, start as i64];
                transaction
                    .prepare_cached("REPLACE INTO chunks VALUES (?, ?, ?, ?, ?)")?
                    .execute(values)?;
                start = start.saturating_add(chunk.size);
            }
            transaction.commit()
        })
    }
}
