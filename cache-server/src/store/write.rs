//! Adding and removing entries, within the quota.
//!
//! Callers verify content against its key first. A blob that is already there is checked before it
//! is kept, so uploading it again always repairs it.

use std::collections::HashSet;

use bytes::Bytes;
use tonic::{Result, Status};

use super::codec::{self, MAX_PIECE, Packed};
use super::entry::{self, Entry};
use super::index::{Eviction, Row};
use super::read::{checksum, present};
use super::{Blob, Form, Store};
use crate::digest::{Function, Key};

/// The largest piece kept in the index, after compression.
const MAX_INLINE: usize = 32 << 10;

pub struct Piece {
    pub key: Key,
    pub data: Bytes,
    /// `data` in zstd, if it arrived so.
    pub frame: Option<Bytes>,
}

impl Store {
    /// Stores values that fit in memory. Any that is too large for a piece is cut into chunks,
    /// which `function` names.
    pub fn put(&self, function: Function, values: Vec<Piece>) -> Result<()> {
        let mut seen = HashSet::new();
        let mut rows = Vec::new();
        let mut add = |rows: &mut Vec<Row>, piece: Piece| -> Result<()> {
            if seen.insert(piece.key) {
                rows.extend(self.prepare(piece)?);
            }
            Ok(())
        };
        let mut lists = Vec::new();
        for mut value in values {
            if value.data.len() <= MAX_PIECE {
                add(&mut rows, value)?;
                continue;
            }
            let size = value.data.len() as u64;
            let mut chunks = Vec::new();
            while !value.data.is_empty() {
                let data = value.data.split_to(codec::first_chunk(&value.data));
                let digest = function.digest(&data);
                add(&mut rows, Piece { key: value.key.scope().key_of(digest), data, frame: None })?;
                chunks.push(digest);
            }
            lists.push(Blob { key: value.key, size, form: Form::Chunks(chunks) });
        }
        self.commit(rows)?;
        lists.iter().try_for_each(|blob| self.put_list(blob))
    }

    pub fn remove(&self, key: &Key) -> Result<bool> {
        self.remove_if(key, |_| true)
    }

    /// Makes a blob of stored pieces.
    pub fn put_list(&self, blob: &Blob) -> Result<()> {
        if !self.lookup().has_pieces(blob)? {
            return Err(Status::resource_exhausted(
                "part of the blob was evicted while it arrived: the cache's quota is too small",
            ));
        }
        let key = blob.key;
        let size = blob.size;
        let list = Bytes::from(blob.form.encode());
        let old = self.entry(&key)?.filter(|old| old.chunked);
        let old = old.map(|old| self.listed(key, old)).transpose()?.flatten();
        let entry = Entry { size, chunked: true, ..self.describe(&list) };
        self.commit(vec![Row { key, entry, contents: Some(list) }])?;
        let old = old.filter(Blob::is_sliced);
        old.iter().flat_map(Blob::pieces).try_for_each(|(slice, _)| self.remove(&slice).map(drop))
    }

    /// Evicts until `bytes` more fit in the quota.
    pub fn make_room(&self, bytes: u64) -> Result<()> {
        let limit = self.quota.saturating_sub(bytes);
        loop {
            match self.index.evict(limit).map_err(|error| self.index_failed(error))? {
                Eviction::Unneeded => return Ok(()),
                Eviction::Requeued => {}
                Eviction::Removed(key, entry) => {
                    self.release(&key, &entry);
                    self.metrics.evictions.inc();
                    self.metrics.evicted_bytes.inc_by(entry.cost());
                }
            }
        }
    }

    pub(super) fn remove_if(
        &self,
        key: &Key,
        condition: impl FnOnce(&Entry) -> bool,
    ) -> Result<bool> {
        let entry =
            self.index.remove_if(key, condition).map_err(|error| self.index_failed(error))?;
        Ok(entry.inspect(|entry| self.release(key, entry)).is_some())
    }

    /// The row for a piece, still with its bytes, or `None` if an intact copy is stored.
    pub(super) fn prepare(&self, piece: Piece) -> Result<Option<Row>> {
        if piece.key.is_blob() && (piece.data.is_empty() || self.keep(&piece.key)?) {
            return Ok(None);
        }
        Ok(Some(self.row(piece)))
    }

    pub(super) fn row(&self, piece: Piece) -> Row {
        let Packed { bytes, compressed, size } = match piece.key.is_slice() {
            true => Packed::plain(piece.data),
            false => Packed::new(piece.data, piece.frame),
        };
        let external = bytes.len() > MAX_INLINE;
        let entry = Entry { size, compressed, external, ..self.describe(&bytes) };
        Row { key: piece.key, entry, contents: Some(bytes) }
    }

    fn keep(&self, key: &Key) -> Result<bool> {
        let Some(entry) = self.entry(key)? else { return Ok(false) };
        if present(self.load_seen(key, entry))?.is_none() {
            return Ok(false);
        }
        if !self.needs_touch(&entry) {
            return Ok(true);
        }
        self.index.touch(&[(*key, entry)], None).map_err(|error| self.index_failed(error))
    }

    fn describe(&self, bytes: &[u8]) -> Entry {
        let id = self.index.new_id();
        let length = bytes.len() as u64;
        Entry { id, length, checksum: checksum(bytes), ..Entry::default() }
    }

    /// Stores all of the rows or none.
    pub(super) fn commit(&self, mut rows: Vec<Row>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let cost = rows.iter().map(|row| row.entry.cost()).sum();
        if cost > self.quota {
            return Err(Status::resource_exhausted("the upload is larger than the cache's quota"));
        }
        self.make_room(cost)?;
        if self.folder.space().free < self.reserve + cost {
            let folder = self.folder.path.display();
            let fix = "free some, or lower --max-size";
            return Err(self.failed(format_args!("No space left for {folder}: {fix}")));
        }
        let mut attempted = Vec::new();
        let mut write = || {
            for Row { key, entry, contents } in &mut rows {
                let Some(bytes) = contents.take_if(|_| entry.external) else { continue };
                attempted.push((*key, entry.id));
                let written = self.objects.write(&entry::object_name(key, entry.id), &bytes);
                entry.modified = written.map_err(|error| self.failed(error))?;
            }
            self.index.insert(&rows).map_err(|error| self.index_failed(error))
        };
        match write() {
            Ok(replaced) => replaced.iter().for_each(|(key, entry)| self.release(key, entry)),
            Err(status) => {
                attempted.iter().for_each(|(key, id)| self.remove_object(key, *id));
                return Err(status);
            }
        }
        // Other writers may have taken the same room.
        self.make_room(0)
    }
}
