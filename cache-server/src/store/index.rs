//! The index in RocksDB: entries, their order of use, and small contents.
//!
//! Every change is one atomic batch that also holds the totals, and has reached the operating
//! system when it returns. A use only rewrites the entry; eviction moves it in the queue later.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Buf;
use rocksdb::{
    BlockBasedOptions, Cache, ColumnFamily, DB, DBCompressionType, Error, LogLevel, Options,
    WriteBatch,
};

use super::entry::Entry;
use crate::digest::Key;
use crate::sync::lock;

/// Key to entry.
const ENTRIES: &str = "entries";
/// Place in the queue to key.
const QUEUE: &str = "queue";
/// Id to bytes. Ids only grow, so compaction seldom has to rewrite these.
const CONTENTS: &str = "contents";
const TOTALS: &[u8] = b"totals";
const BLOCK_CACHE: usize = 16 << 20;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub bytes: u64,
    pub entries: u64,
    /// Advances by the cost of each new entry, and by one for each use.
    clock: u64,
    /// Nothing in the queue is before this, so a search skips RocksDB's tombstones.
    head: u64,
    /// Advances whenever an entry is removed, replaced or moved in the queue.
    revision: u64,
}

pub struct Row {
    pub key: Key,
    pub entry: Entry,
    /// `None` once they have been written to a file or to S3.
    pub contents: Option<bytes::Bytes>,
}

pub enum Eviction {
    Unneeded,
    /// The front of the queue had been used since it was queued.
    Requeued,
    Removed(Key, Entry),
}

pub struct Index {
    db: DB,
    /// Held over every change.
    totals: Mutex<Totals>,
    clock: AtomicU64,
    next_id: AtomicU64,
    revision: AtomicU64,
}

impl Index {
    pub fn open(path: &Path, write_buffer: usize) -> Result<Self, Error> {
        let db = open_database(path, write_buffer)?;
        let saved = db.get(TOTALS)?.unwrap_or_default();
        let mut saved = &saved[..];
        let [bytes, entries, clock, head, next_id] =
            [(); 5].map(|()| saved.try_get_u64().unwrap_or(0));
        // Starting from the time puts this run's ids after those of files that a killed run
        // wrote and never recorded.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        Ok(Self {
            db,
            totals: Mutex::new(Totals { bytes, entries, clock, head, revision: 0 }),
            clock: clock.into(),
            next_id: next_id.max(now as u64).into(),
            revision: 0.into(),
        })
    }

    pub fn totals(&self) -> Totals {
        *lock(&self.totals)
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// An entry that is read after this call is still current while the revision stays the same.
    pub fn revision(&self) -> u64 {
        self.revision.load(SeqCst)
    }

    /// Roughly, how many bytes were stored since the entry's last recorded use.
    pub fn age(&self, entry: &Entry) -> u64 {
        self.clock.load(Relaxed).saturating_sub(entry.used)
    }

    pub fn get(&self, key: &Key) -> Result<Option<Entry>, Error> {
        let bytes = self.db.get_pinned_cf(self.family(ENTRIES), key.0)?;
        Ok(bytes.and_then(|bytes| Entry::decode(&bytes)))
    }

    /// Does as [`Self::get`] for each key, for half the work.
    pub fn get_many(&self, keys: &[Key]) -> Result<Vec<Option<Entry>>, Error> {
        let keys = keys.iter().map(|key| &key.0);
        let rows = self.db.batched_multi_get_cf(self.family(ENTRIES), keys, false).into_iter();
        rows.map(|row| Ok(row?.and_then(|bytes| Entry::decode(&bytes)))).collect()
    }

    pub fn contents(&self, entry: &Entry) -> Result<Option<Vec<u8>>, Error> {
        self.db.get_cf(self.family(CONTENTS), entry.id.to_be_bytes())
    }

    /// The contents of the entries with these ids. One that cannot be read is left out.
    pub fn many_contents(&self, ids: &[u64]) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let keys: Vec<_> = ids.iter().map(|id| id.to_be_bytes()).collect();
        let rows = self.db.batched_multi_get_cf(self.family(CONTENTS), &keys, false);
        ids.iter().zip(rows).filter_map(|(id, row)| Some((*id, row.ok()??.to_vec())))
    }

    /// Adds rows with distinct keys, and returns the entries that they replace.
    pub fn insert(&self, rows: &[Row]) -> Result<Vec<(Key, Entry)>, Error> {
        self.change(|batch, totals| {
            let mut replaced = Vec::new();
            for &Row { key, mut entry, ref contents } in rows {
                if let Some(old) = self.get(&key)? {
                    self.delete(batch, totals, &key, &old);
                    replaced.push((key, old));
                    entry.tentative &= old.tentative;
                }
                totals.bytes += entry.cost();
                totals.entries += 1;
                totals.clock += entry.cost();
                entry.queued = totals.clock;
                entry.used = totals.clock;
                self.enqueue(batch, &key, &entry);
                if let Some(contents) = contents {
                    batch.put_cf(self.family(CONTENTS), entry.id.to_be_bytes(), contents);
                }
            }
            Ok(replaced)
        })
    }

    /// Records a use of each entry, and says whether all are still there. They were read after
    /// `revision`, if that is known.
    pub fn touch(&self, seen: &[(Key, Entry)], revision: Option<u64>) -> Result<bool, Error> {
        self.change(|batch, totals| {
            let mut all = true;
            let is_current = revision == Some(totals.revision);
            for (key, seen) in seen {
                let Some(mut entry) = (if is_current { Some(*seen) } else { self.get(key)? })
                else {
                    all = false;
                    continue;
                };
                totals.clock += 1;
                entry.used = totals.clock;
                entry.tentative = false;
                if entry.id == seen.id {
                    entry.modified = seen.modified;
                }
                batch.put_cf(self.family(ENTRIES), key.0, entry.encode());
            }
            Ok(all)
        })
    }

    pub fn remove_if(
        &self,
        key: &Key,
        condition: impl FnOnce(&Entry) -> bool,
    ) -> Result<Option<Entry>, Error> {
        self.change(|batch, totals| {
            let entry = self.get(key)?.filter(condition);
            Ok(entry.inspect(|entry| self.delete(batch, totals, key, entry)))
        })
    }

    /// One step towards holding at most `limit` bytes. Steps are short so that other writers can
    /// take the lock between them.
    pub fn evict(&self, limit: u64) -> Result<Eviction, Error> {
        self.change(|batch, totals| {
            if totals.bytes <= limit {
                return Ok(Eviction::Unneeded);
            }
            let mut queue = self.db.raw_iterator_cf(self.family(QUEUE));
            queue.seek(totals.head.to_be_bytes());
            queue.status()?;
            let Some((mut place, key)) = queue.item() else { return Ok(Eviction::Unneeded) };
            batch.delete_cf(self.family(QUEUE), place);
            totals.head = place.try_get_u64().unwrap_or(totals.head);
            let Ok(key) = key.try_into().map(Key) else { return Ok(Eviction::Requeued) };
            let Some(entry) = self.get(&key)? else { return Ok(Eviction::Requeued) };
            if entry.used > entry.queued {
                totals.revision += 1;
                self.enqueue(batch, &key, &Entry { queued: entry.used, ..entry });
                return Ok(Eviction::Requeued);
            }
            self.delete(batch, totals, &key, &entry);
            Ok(Eviction::Removed(key, entry))
        })
    }

    /// Makes all changes so far outlast a power cut, and stops RocksDB's threads.
    pub fn close(&self) -> Result<(), Error> {
        let synced = self.db.flush_wal(true);
        self.db.cancel_all_background_work(true);
        synced
    }

    fn change<T>(
        &self,
        edit: impl FnOnce(&mut WriteBatch, &mut Totals) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut current = lock(&self.totals);
        let mut batch = WriteBatch::default();
        let mut totals = *current;
        let outcome = edit(&mut batch, &mut totals)?;
        if !batch.is_empty() {
            let Totals { bytes, entries, clock, head, revision } = totals;
            let numbers = [bytes, entries, clock, head, self.next_id.load(Relaxed)];
            batch.put(TOTALS, numbers.map(u64::to_be_bytes).as_flattened());
            self.db.write(batch)?;
            self.clock.store(clock, Relaxed);
            self.revision.store(revision, SeqCst);
            *current = totals;
        }
        Ok(outcome)
    }

    fn enqueue(&self, batch: &mut WriteBatch, key: &Key, entry: &Entry) {
        batch.put_cf(self.family(ENTRIES), key.0, entry.encode());
        batch.put_cf(self.family(QUEUE), entry.queued.to_be_bytes(), key.0);
    }

    fn delete(&self, batch: &mut WriteBatch, totals: &mut Totals, key: &Key, entry: &Entry) {
        batch.delete_cf(self.family(ENTRIES), key.0);
        batch.delete_cf(self.family(QUEUE), entry.queued.to_be_bytes());
        if !entry.external {
            batch.delete_cf(self.family(CONTENTS), entry.id.to_be_bytes());
        }
        totals.bytes = totals.bytes.saturating_sub(entry.cost());
        totals.entries = totals.entries.saturating_sub(1);
        totals.revision += 1;
    }

    fn family(&self, name: &str) -> &ColumnFamily {
        self.db.cf_handle(name).expect("the family was opened")
    }
}

/// Memory is bounded by the block cache and the write buffers, however large the index grows.
fn open_database(path: &Path, write_buffer: usize) -> Result<DB, Error> {
    let cache = Cache::new_lru_cache(BLOCK_CACHE);
    let table = |family: &str| {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&cache);
        table.set_cache_index_and_filter_blocks(true);
        if family == CONTENTS {
            // No read of these misses, and what was written together is mostly read together.
            table.set_block_size(32 << 10);
        } else {
            table.set_index_type(rocksdb::BlockBasedIndexType::TwoLevelIndexSearch);
            table.set_partition_filters(true);
            table.set_bloom_filter(10.0, false);
        }
        table
    };

    // Space reserved ahead of use would be more than a small quota.
    let mut options = Options::default().get_options_from_string("allow_fallocate=false")?;
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_compression_type(DBCompressionType::None);
    options.set_write_buffer_size(write_buffer);
    options.set_db_write_buffer_size(2 * write_buffer);
    options.set_max_total_wal_size(4 * write_buffer as u64);
    options.set_target_file_size_base(4 * write_buffer as u64);
    options.set_max_bytes_for_level_base(8 * write_buffer as u64);
    options.set_max_open_files(512);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1 << 20);
    let families = ["default", ENTRIES, QUEUE, CONTENTS].map(|name| {
        let mut options = options.clone();
        options.set_block_based_table_factory(&table(name));
        (name, options)
    });
    DB::open_cf_with_opts(&options, path, families)
}
