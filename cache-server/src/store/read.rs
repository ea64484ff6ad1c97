//! Finding and reading entries.
//!
//! No byte is returned unchecked. An entry whose bytes are lost or damaged leaves the index as
//! soon as that is noticed, so the next lookup asks the client for it.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tonic::{Code, Result, Status};

use super::codec::Packed;
use super::entry::{self, Entry};
use super::objects::Stamp;
use super::{Blob, Form, Store, folder};
use crate::digest::{Digest, Key, Scope};

/// After one object was found missing from S3, others probably are too. For this long, each lookup
/// then asks S3 whether its object exists.
const CHECK_S3_SECONDS: u64 = 3600;

/// A series of lookups. Whatever it finds counts as used.
pub struct Lookup<'a> {
    pub store: &'a Store,
    used: Vec<(Key, Entry)>,
    /// What the index had for keys that are about to be looked up.
    prefetched: HashMap<Key, Option<Entry>>,
    /// The unchecked contents of entries that are about to be read, by id.
    contents: HashMap<u64, Vec<u8>>,
    /// The index's revision before the first lookup.
    revision: u64,
}

impl Lookup<'_> {
    /// Makes the lookups of these blobs cheaper.
    pub fn prefetch(&mut self, scope: Scope, digests: &[Digest]) -> Result<()> {
        let keys: Vec<_> = digests.iter().map(|digest| scope.key_of(*digest)).collect();
        let entries = self.store.index.get_many(&keys);
        let entries = entries.map_err(|error| self.store.index_failed(error))?;
        self.prefetched = keys.into_iter().zip(entries).collect();
        Ok(())
    }

    /// Does as [`Self::prefetch`], and makes reading the small ones cheaper too.
    pub fn prefetch_contents(&mut self, scope: Scope, digests: &[Digest]) -> Result<()> {
        self.prefetch(scope, digests)?;
        let id = |digest: &Digest| {
            let entry = (*self.prefetched.get(&scope.key_of(*digest))?)?;
            (entry.size == digest.size && !entry.external && !entry.chunked).then_some(entry.id)
        };
        let ids: Vec<_> = digests.iter().filter_map(id).collect();
        self.contents = self.store.index.many_contents(&ids).collect();
        Ok(())
    }

    /// Does as [`Store::load_seen`].
    pub fn load(&mut self, key: &Key, entry: Entry) -> Result<Packed> {
        match self.contents.remove(&entry.id).filter(|bytes| checksum(bytes) == entry.checksum) {
            Some(bytes) => {
                Ok(Packed { bytes: bytes.into(), compressed: entry.compressed, size: entry.size })
            }
            None => self.store.load_seen(key, entry),
        }
    }

    pub fn blob(&mut self, scope: Scope, digest: Digest) -> Result<Option<Blob>> {
        let key = scope.key_of(digest);
        if digest.size == 0 {
            let empty = digest == digest.function.digest(b"");
            return Ok(empty.then_some(Blob { key, size: 0, form: Form::Chunks(Vec::new()) }));
        }
        Ok(self.find(key)?.filter(|blob| blob.size == digest.size))
    }

    pub fn find(&mut self, key: Key) -> Result<Option<Blob>> {
        loop {
            let Some(entry) = self.entry(&key)? else { return Ok(None) };
            if !entry.chunked {
                return Ok(Some(Blob { key, size: entry.size, form: Form::Whole(entry) }));
            }
            let Some(blob) = self.store.listed(key, entry)? else { return Ok(None) };
            if self.has_pieces(&blob)? {
                return Ok(Some(blob));
            }
            // The blob may have been rechunked meanwhile, which removes its slices.
            if !blob.is_sliced() || self.store.entry(&key)?.is_none_or(|now| now.id == entry.id) {
                return Ok(None);
            }
        }
    }

    pub(super) fn has_pieces(&mut self, blob: &Blob) -> Result<bool> {
        for (piece, _) in blob.pieces() {
            if self.entry(&piece)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn entry(&mut self, key: &Key) -> Result<Option<Entry>> {
        let store = self.store;
        let entry = self.prefetched.remove(key).map_or_else(|| store.entry(key), Ok)?;
        let Some(mut entry) = entry else { return Ok(None) };
        let mut changed = false;
        if entry.external
            && (!store.is_remote() || store.seconds() < store.check_s3_until.load(Relaxed))
        {
            let stamp = store.objects.stamp(&entry::object_name(key, entry.id));
            let stamp = stamp.map_err(|error| store.failed(error))?;
            changed = stamp != Some(Stamp { length: entry.length, modified: entry.modified });
            if changed && present(store.load(key))?.is_none() {
                return Ok(None);
            }
            entry.modified = stamp.map_or(0, |stamp| stamp.modified);
        }
        if changed || store.needs_touch(&entry) {
            self.used.push((*key, entry));
            if self.used.len() >= 1024 {
                self.record();
            }
        }
        Ok(Some(entry))
    }

    /// A full disk must not stop reads, so a failure is only logged.
    fn record(&mut self) {
        let used = std::mem::take(&mut self.used);
        if !used.is_empty()
            && let Err(error) = self.store.index.touch(&used, Some(self.revision))
        {
            self.store.index_failed(error);
        }
    }
}

impl Drop for Lookup<'_> {
    fn drop(&mut self) {
        self.record();
    }
}

impl Store {
    pub fn lookup(&self) -> Lookup<'_> {
        Lookup {
            store: self,
            used: Vec::new(),
            prefetched: HashMap::new(),
            contents: HashMap::new(),
            revision: self.index.revision(),
        }
    }

    /// One piece. Fails with `NOT_FOUND` if it is gone, and `DATA_LOSS` if it is damaged.
    pub fn load(&self, key: &Key) -> Result<Packed> {
        self.load_seen(key, self.entry(key)?.ok_or_else(gone)?)
    }

    /// Does as [`Self::load`], for a key that was seen to have `entry`.
    pub fn load_seen(&self, key: &Key, mut entry: Entry) -> Result<Packed> {
        loop {
            let bytes = match self.stored_bytes(key, &entry)? {
                Some(bytes) if checksum(&bytes) == entry.checksum => {
                    return Ok(Packed { bytes, compressed: entry.compressed, size: entry.size });
                }
                bytes => bytes,
            };
            let removed = self.index.remove_if(key, |current| current.id == entry.id);
            // If another thread replaced or evicted the entry meanwhile, nothing was lost.
            if removed.map_err(|error| self.index_failed(error))?.is_some() {
                self.release(key, &entry);
                self.metrics.damaged_entries.inc();
                self.check_s3_until.store(self.seconds() + CHECK_S3_SECONDS, Relaxed);
                let name = entry::object_name(key, entry.id);
                self.warn(format_args!("dropped {name}, which was lost or damaged"));
                if bytes.is_some() {
                    return Err(Status::data_loss("the stored blob was damaged; upload it again"));
                }
            }
            entry = self.entry(key)?.ok_or_else(gone)?;
        }
    }

    /// The blob whose `entry` is a list. Its pieces may be missing.
    pub(super) fn listed(&self, key: Key, entry: Entry) -> Result<Option<Blob>> {
        let list = present(self.load_seen(&key, entry))?;
        Ok(list.map(|list| Blob { key, size: list.size, form: Form::decode(&list.bytes) }))
    }

    /// All of a blob that the caller knows to be small.
    pub fn read(&self, blob: &Blob) -> Result<Bytes> {
        if let Form::Whole(entry) = blob.form {
            return self.load_seen(&blob.key, entry)?.into_plain();
        }
        let mut data = Vec::with_capacity(blob.size as usize);
        for (key, _) in blob.pieces() {
            data.extend_from_slice(&self.load(&key)?.into_plain()?);
        }
        Ok(data.into())
    }

    /// Reads every piece, so that all the damaged ones are dropped, and says if there was none.
    pub fn scrub(&self, blob: &Blob) -> Result<bool> {
        let check = |all: bool, (key, _)| Ok(present(self.load(&key))?.is_some() && all);
        blob.pieces().try_fold(true, check)
    }

    /// Whether to record a use. That costs a write, so it is skipped for an entry that is among the
    /// most recently used thousandth of the quota anyway.
    pub(super) fn needs_touch(&self, entry: &Entry) -> bool {
        entry.tentative || self.index.age(entry) > self.quota / 1024
    }

    pub(super) fn entry(&self, key: &Key) -> Result<Option<Entry>> {
        self.index.get(key).map_err(|error| self.index_failed(error))
    }

    fn stored_bytes(&self, key: &Key, entry: &Entry) -> Result<Option<Bytes>> {
        if entry.external {
            let bytes = self.objects.read(&entry::object_name(key, entry.id), entry.length);
            return bytes.map_err(|error| self.failed(error));
        }
        match self.index.contents(entry) {
            Ok(bytes) => Ok(bytes.map(Bytes::from)),
            Err(error) if folder::is_damage(&error) => Ok(None),
            Err(error) => Err(self.index_failed(error)),
        }
    }
}

fn gone() -> Status {
    Status::not_found("the blob is no longer in the cache")
}

/// Digests were checked on the way in. This only has to catch accidents, and is far faster.
pub fn checksum(bytes: &[u8]) -> u64 {
    crc_fast::crc64_nvme(bytes)
}

/// Turns the errors for lost and damaged data into `None`.
pub fn present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(status) if matches!(status.code(), Code::NotFound | Code::DataLoss) => Ok(None),
        other => other.map(Some),
    }
}
