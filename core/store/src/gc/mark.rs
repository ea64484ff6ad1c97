//! Marks what stays.
//!
//! The invariant: a result that stays has all of its outputs that are here, its log, and the
//! messages that describe its action down to the last input folder. Input files it does not need.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use prost::Message;

use super::inventory::{Blobs, Hash, Inode, Item, Items, Kind, PooledFile};
use crate::files::on_disk;
use crate::index::Record;
use crate::leases::{Id, id};
use crate::{Entry, Result, reapi};

/// How much stays of a blob and of what it names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    Blob,
    Folders,
    Tree,
}

/// Something that can stay or go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Thing {
    Result(Hash),
    Blob(Hash),
    /// By its position among the items.
    Item(usize),
    /// A file of the pool. It stays only for a toolchain that does.
    Pooled(Inode),
}

pub struct Marks {
    pub root: PathBuf,
    pub results: BTreeMap<Hash, Record>,
    pub blobs: Blobs,
    pub items: Vec<Item>,
    pub pool: BTreeMap<Inode, PooledFile>,
    /// The bytes of all that stays.
    pub bytes: u64,
    items_of: HashMap<Id, Vec<usize>>,
    marks: HashMap<Thing, Depth>,
    /// The marks as they were before the last changes.
    undo: Vec<(Thing, Option<Depth>)>,
}

impl Marks {
    pub fn new(root: PathBuf, records: Vec<Record>, blobs: Blobs, items: Items) -> Self {
        let Items { items, pool } = items;
        let results = records.into_iter().map(|record| (record.action, record)).collect();
        let mut items_of = HashMap::<_, Vec<_>>::new();
        for (position, item) in items.iter().enumerate() {
            item.id.into_iter().for_each(|id| items_of.entry(id).or_default().push(position));
        }
        let (marks, undo) = Default::default();
        Self { root, results, blobs, items, pool, bytes: 0, items_of, marks, undo }
    }

    pub fn stays(&self, thing: Thing) -> bool {
        self.marks.contains_key(&thing)
    }

    pub fn bytes_of(&self, thing: Thing) -> u64 {
        match thing {
            Thing::Result(_) => 0,
            Thing::Blob(hash) => self.blobs.by_hash.get(&hash).map_or(0, |blob| on_disk(blob.size)),
            Thing::Item(position) => self.items[position].bytes,
            Thing::Pooled(inode) => self.pool.get(&inode).map_or(0, |file| file.bytes),
        }
    }

    /// Everything but the pool, in the order in which it can go: no result outlives its files or its log.
    pub fn things(&self) -> impl Iterator<Item = Thing> {
        let results = self.results.keys().copied().map(Thing::Result);
        let blobs = self.blobs.by_hash.keys().copied().map(Thing::Blob);
        results.chain(blobs).chain((0..self.items.len()).map(Thing::Item))
    }

    /// All that leases know by `id`.
    pub fn named(&self, id: Id) -> Vec<Thing> {
        let [first, last] = [0, u8::MAX].map(|rest| {
            let mut hash = [rest; 32];
            hash[..8].copy_from_slice(&id.to_be_bytes());
            hash
        });
        let results = self.results.range(first..=last).map(|(hash, _)| Thing::Result(*hash));
        let blobs = self.blobs.by_hash.range(first..=last).map(|(hash, _)| Thing::Blob(*hash));
        let items = self.items_of.get(&id).into_iter().flatten().copied().map(Thing::Item);
        results.chain(blobs).chain(items).collect()
    }

    /// Takes a thing that has gone off the lists.
    pub fn forget(&mut self, thing: Thing) {
        match thing {
            Thing::Result(action) => _ = self.results.remove(&action),
            Thing::Blob(hash) => _ = self.blobs.by_hash.remove(&hash),
            Thing::Pooled(inode) => _ = self.pool.remove(&inode),
            Thing::Item(position) => {
                if let Some(id) = self.items[position].id {
                    self.items_of.entry(id).or_default().retain(|other| *other != position);
                }
            }
        }
    }

    /// Keeps all that has this `id`, whatever room it takes.
    pub fn spare(&mut self, id: Id) -> Result<()> {
        self.named(id).into_iter().try_for_each(|thing| self.fit(thing, u64::MAX).map(drop))
    }

    pub fn spare_tree(&mut self, tree: Hash) -> Result<()> {
        self.walk(vec![(Thing::Blob(tree), Depth::Tree)], u64::MAX).map(drop)
    }

    /// Keeps `thing` and what it needs, if those take no more room or all then fits in `limit`.
    pub fn fit(&mut self, thing: Thing, limit: u64) -> Result<bool> {
        self.walk(vec![(thing, Depth::Blob)], limit)
    }

    fn walk(&mut self, mut pending: Vec<(Thing, Depth)>, limit: u64) -> Result<bool> {
        let before = self.bytes;
        self.undo.clear();
        while let Some((thing, depth)) = pending.pop() {
            let old = self.marks.get(&thing).copied();
            if old >= Some(depth) {
                continue;
            }
            self.marks.insert(thing, depth);
            self.undo.push((thing, old));
            self.bytes += if old.is_none() { self.bytes_of(thing) } else { 0 };
            if self.bytes > limit.max(before) {
                self.roll_back(before);
                return Ok(false);
            }
            match thing {
                Thing::Result(action) => self.needs_of_result(action, &mut pending)?,
                Thing::Blob(folder) if depth > Depth::Blob => {
                    let folder = self.blobs.directory(&self.root, &folder)?.unwrap_or_default();
                    pending.extend(folder.entries.values().filter_map(|entry| need(entry, depth)));
                }
                Thing::Item(position) => {
                    let pooled = self.items[position].pooled.iter();
                    pending.extend(pooled.map(|inode| (Thing::Pooled(*inode), Depth::Blob)));
                }
                _ => {}
            }
        }
        Ok(true)
    }

    fn roll_back(&mut self, bytes: u64) {
        for (thing, old) in self.undo.drain(..).rev() {
            match old {
                Some(depth) => self.marks.insert(thing, depth),
                None => self.marks.remove(&thing),
            };
        }
        self.bytes = bytes;
    }

    fn needs_of_result(&self, action: Hash, needs: &mut Vec<(Thing, Depth)>) -> Result<()> {
        let Record { entries, .. } = &self.results[&action];
        needs.extend(entries.iter().flatten().filter_map(|entry| need(entry, Depth::Tree)));
        let items = self.items_of.get(&id(&action)).into_iter().flatten();
        let logs = items.filter(|position| self.items[**position].kind == Kind::Log);
        needs.extend(logs.map(|position| (Thing::Item(*position), Depth::Blob)));

        needs.push((Thing::Blob(action), Depth::Blob));
        let message = self.blobs.read(&self.root, &action)?.unwrap_or_default();
        let message = reapi::Action::decode(&message[..]).unwrap_or_default();
        let parts =
            [(message.command_digest, Depth::Blob), (message.input_root_digest, Depth::Folders)];
        for (part, depth) in parts {
            needs.extend(reapi::digest(part).map(|part| (Thing::Blob(part.hash), depth)));
        }
        Ok(())
    }
}

fn need(entry: &Entry, depth: Depth) -> Option<(Thing, Depth)> {
    match entry {
        Entry::Dir(folder) => Some((Thing::Blob(folder.hash), depth)),
        Entry::File { digest, .. } if depth == Depth::Tree => {
            Some((Thing::Blob(digest.hash), Depth::Blob))
        }
        _ => None,
    }
}
