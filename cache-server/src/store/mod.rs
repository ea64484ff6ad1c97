//! The cache's contents. Every call blocks.
//!
//! An entry is a piece of at most [`codec::MAX_PIECE`] bytes, or a list of such pieces.
//! Bytes are stored before the index names them and removed after it forgets them, so a crash can
//! only leave spare objects, which a sweep removes.

mod blob;
pub mod codec;
mod entry;
mod folder;
mod index;
mod objects;
mod pins;
mod read;
pub mod results;
pub mod s3;
mod write;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tonic::Status;

pub use self::blob::{Blob, Form, SLICE};
pub use self::read::{Lookup, present};
pub use self::write::Piece;
use self::{entry::Entry, folder::Folder, index::Index, objects::Objects, pins::Pins};
use crate::digest::Key;
use crate::failure::Failure;
use crate::log;
use crate::metrics::Metrics;

/// A smaller blob is chunked as it arrives, which delays its sender only briefly.
const MIN_SLICED: u64 = 64 << 20;

pub struct Store {
    folder: Folder,
    index: Index,
    pins: Pins,
    objects: Box<dyn Objects>,
    metrics: Arc<Metrics>,
    quota: u64,
    /// Disk space that uploads leave free, since RocksDB stops writing once it runs out.
    reserve: u64,
    /// Whether an object may exist that the index does not name.
    may_have_orphans: AtomicBool,
    opened: Instant,
    /// Until this many seconds after `opened`, lookups ask S3 whether objects still exist.
    check_s3_until: AtomicU64,
    /// Until this many seconds after `opened`, warnings are dropped, so that an outage does not
    /// flood the log.
    quiet_until: AtomicU64,
}

impl Store {
    pub fn open(
        path: &Path,
        quota: u64,
        s3: Option<&s3::Location>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Failure> {
        let folder = Folder::open(path)?;
        let objects: Box<dyn Objects> = match s3 {
            Some(location) => Box::new(s3::S3::open(location, &folder.id)?),
            None => Box::new(objects::Files(path.join("blobs"))),
        };
        let write_buffer = (quota.min(folder.space().total) / 64).clamp(64 << 10, 8 << 20);
        let store = Self {
            index: folder.open_index(write_buffer)?,
            pins: Pins::default(),
            folder,
            objects,
            metrics,
            quota,
            reserve: 8 * write_buffer,
            may_have_orphans: true.into(),
            opened: Instant::now(),
            check_s3_until: 0.into(),
            quiet_until: 0.into(),
        };
        store.metrics.quota_bytes.set(quota as i64);
        Ok(store)
    }

    pub fn is_remote(&self) -> bool {
        self.objects.is_remote()
    }

    /// Whether it pays to take a blob as slices, and to write it again as chunks.
    pub fn may_slice(&self, size: u64) -> bool {
        !self.is_remote() && (MIN_SLICED..=self.quota / 4).contains(&size)
    }

    pub fn update_metrics(&self) {
        let totals = self.index.totals();
        self.metrics.size_bytes.set(totals.bytes as i64);
        self.metrics.entries.set(totals.entries as i64);
    }

    /// An id that is greater than that of every object written so far.
    pub fn mark(&self) -> u64 {
        self.index.new_id()
    }

    /// Removes objects that the index does not name. No write before `mark` may still be running.
    pub fn sweep(&self, mark: u64) {
        if !self.may_have_orphans.swap(false, Relaxed) {
            return;
        }
        let listed = self.objects.list(&mut |name| {
            let Some((key, id)) = entry::parse_object_name(name) else { return };
            match self.index.get(&key) {
                Ok(Some(entry)) if entry.id == id => {}
                Ok(_) if id < mark => self.remove_object(&key, id),
                _ => self.may_have_orphans.store(true, Relaxed),
            }
        });
        if let Err(error) = listed {
            self.may_have_orphans.store(true, Relaxed);
            self.failed(error);
        }
    }

    pub fn close(&self) {
        if let Err(error) = self.index.close() {
            self.index_failed(error);
        }
    }

    /// Frees the bytes of an entry that has left the index.
    fn release(&self, key: &Key, entry: &Entry) {
        if entry.external {
            self.remove_object(key, entry.id);
        }
    }

    fn remove_object(&self, key: &Key, id: u64) {
        if let Err(error) = self.objects.remove(&entry::object_name(key, id)) {
            self.may_have_orphans.store(true, Relaxed);
            self.failed(error);
        }
    }

    fn seconds(&self) -> u64 {
        self.opened.elapsed().as_secs()
    }

    fn warn(&self, message: impl Display) {
        let now = self.seconds();
        if self.quiet_until.fetch_max(now + 1, Relaxed) <= now {
            log::warn(message);
        }
    }

    fn index_failed(&self, error: rocksdb::Error) -> Status {
        if folder::is_damage(&error) {
            return self
                .failed(format_args!("{error}; stop the server and remove its index folder"));
        }
        self.failed(error)
    }

    /// Tells the operator the details, and the client only the kind of failure.
    fn failed(&self, error: impl Display) -> Status {
        let text = error.to_string();
        self.metrics.storage_errors.inc();
        self.warn(&text);
        if text.contains("No space left") || text.contains("quota exceeded") {
            return Status::resource_exhausted("the cache server's disk is full");
        }
        Status::unavailable("the cache server's storage failed; its log says why")
    }
}
