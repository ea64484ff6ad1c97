//! The index's tables about remote caches. Losing any of them costs only transfers.

use std::time::Duration;

use prost::Message;
use rusqlite::params;

use super::{Index, digest};
use crate::action::{ManifestEntry, ResultId, UploadPolicy};
use crate::{Digest, DigestFunction, Result, reapi};

#[derive(Clone, PartialEq, Message)]
struct Parts {
    #[prost(message, repeated, tag = "1")]
    parts: Vec<Part>,
}

/// A [`ResultId`].
#[derive(Clone, PartialEq, Message)]
struct Part {
    #[prost(message, optional, tag = "1")]
    key: Option<reapi::Digest>,
    #[prost(bool, tag = "2")]
    is_outline: bool,
    #[prost(message, optional, tag = "3")]
    manifest_key: Option<reapi::Digest>,
    #[prost(message, optional, tag = "4")]
    paths: Option<reapi::Digest>,
}

impl Index {
    /// The digest function that `cache` spoke last time.
    pub fn function_of(&self, cache: &str) -> Result<Option<DigestFunction>> {
        let name: Option<String> =
            self.get("SELECT function FROM caches WHERE name = ?", [cache], |row| row.get(0))?;
        Ok(name.and_then(|name| DigestFunction::named(&name)))
    }

    /// Records which digest function `cache` speaks.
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

    /// Records that `cache` holds the result of `action` now.
    pub fn put_sent(&self, cache: &str, action: Digest) -> Result<()> {
        self.put("REPLACE INTO sent VALUES (?, ?, unixepoch())", params![cache, action.hash])
    }

    /// The steps inside `action` that were made here.
    pub fn parts(&self, function: DigestFunction, action: Digest) -> Result<Vec<ResultId>> {
        let query = "SELECT parts FROM parts WHERE function = ? AND action = ?";
        let data: Option<Vec<u8>> =
            self.get(query, params![function.name(), action.hash], |row| row.get(0))?;
        let id = |part: Part| {
            let manifest = reapi::digest(part.manifest_key).zip(reapi::digest(part.paths));
            Some(ResultId {
                key: reapi::digest(part.key)?,
                upload: if part.is_outline { UploadPolicy::Outline } else { UploadPolicy::Whole },
                manifest: manifest.map(|(key, paths)| ManifestEntry { key, paths }),
            })
        };
        let message = data.and_then(|data| Parts::decode(&data[..]).ok());
        Ok(message.unwrap_or_default().parts.into_iter().filter_map(id).collect())
    }

    /// Records the steps inside `action` that were made here.
    pub fn put_parts(
        &self,
        function: DigestFunction,
        action: Digest,
        parts: &[ResultId],
    ) -> Result<()> {
        let part = |id: &ResultId| Part {
            key: Some(id.key.into()),
            is_outline: id.upload == UploadPolicy::Outline,
            manifest_key: id.manifest.map(|it| it.key.into()),
            paths: id.manifest.map(|it| it.paths.into()),
        };
        let data = Parts { parts: parts.iter().map(part).collect() }.encode_to_vec();
        self.put("REPLACE INTO parts VALUES (?, ?, ?)", params![function.name(), action.hash, data])
    }

    /// A blob that held `chunk`, and where in it.
    pub(crate) fn chunk(
        &self,
        function: DigestFunction,
        chunk: Digest,
    ) -> Result<Option<(Digest, u64)>> {
        let query = "SELECT hash, size, start FROM chunks WHERE function = ? AND chunk = ?";
        self.get(query, params![function.name(), chunk.hash], |row| {
            Ok((digest(row)?, row.get::<_, i64>(2)? as u64))
        })
    }

    pub(crate) fn put_chunks(
        &self,
        function: DigestFunction,
        blob: Digest,
        chunks: &[Digest],
    ) -> Result<()> {
        self.with(|connection| {
            let transaction = connection.unchecked_transaction()?;
            let mut start = 0_u64;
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
