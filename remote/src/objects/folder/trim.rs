//! Holds a cache's folder to a size, by removing what was used least recently.
//!
//! A hit reads a result and often none of its blobs, so a blob counts as used whenever a result that
//! leads to it was. The two stay or go together, which also keeps what stays whole if a CI service has
//! lost the files' times. Builds may run meanwhile: what they find missing is a miss.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_core::{Error, Result};
use prost::Message;

use super::layout::{self, Layout, TEMPORARY};
use crate::messages;
use crate::objects::checksum::{self, Opened};
use crate::objects::storage::{Key, Table};

/// A file takes whole blocks of the disk, and most entries are far smaller than one.
const BLOCK: u64 = 4096;
/// An unfinished file that nobody has written to for this long was left by a build that was killed.
const ABANDONED: Duration = Duration::from_secs(60 * 60);
/// The most that is read of a result or of a folder's message.
const LARGEST_MESSAGE: u64 = 64 << 20;

/// What a trim has done, or would do.
#[derive(Debug, Default)]
pub struct Trimmed {
    /// How many files went.
    pub removed: usize,
    /// The bytes that they took.
    pub freed: u64,
    /// The bytes that the others take.
    pub left: u64,
}

struct Entry {
    path: PathBuf,
    size: u64,
    used: SystemTime,
}

/// What a folder holds of hbuild's.
#[derive(Default)]
struct Inventory {
    results: Vec<(Key, Entry)>,
    blobs: HashMap<[u8; 32], Entry>,
    unfinished: Vec<Entry>,
}

/// Files that stay or go together: a result and the blobs that no later one needs, or a lone blob.
struct Unit {
    used: SystemTime,
    entries: Vec<Entry>,
}

/// Removes entries from the cache in `folder` until they take at most `max_size` bytes. It touches
/// no other file, and follows no symlink below the tables.
pub fn trim_folder(folder: &Path, max_size: u64, is_dry_run: bool) -> Result<Trimmed> {
    let cannot = |cause: io::Error| {
        Error::host(format!("cannot trim the cache: {cause}"))
            .with_hint("name the cache's folder, and run this as a user who may write there")
    };
    let layout = Layout::new(folder);
    let Inventory { results, blobs, unfinished } = Inventory::take(&layout).map_err(cannot)?;
    let entries = results.iter().map(|(_, entry)| entry).chain(blobs.values());
    let total: u64 = entries.map(|entry| entry.size).sum();
    let is_abandoned = |entry: &Entry| entry.used.elapsed().is_ok_and(|age| age > ABANDONED);
    let mut trimmed = Trimmed { left: total, ..Trimmed::default() };
    let mut doomed: Vec<_> = unfinished.into_iter().filter(is_abandoned).collect();
    trimmed.left += doomed.iter().map(|entry| entry.size).sum::<u64>();
    if total > max_size {
        let units = beyond(max_size, units(results, blobs));
        doomed.extend(units.into_iter().rev().flat_map(|unit| unit.entries));
    }
    let mut first_error = None;
    for entry in doomed {
        match if is_dry_run { Ok(true) } else { entry.remove() } {
            Ok(true) => {
                trimmed.removed += 1;
                trimmed.freed += entry.size;
                trimmed.left -= entry.size;
            }
            Ok(false) => {}
            Err(cause) => _ = first_error.get_or_insert(cause),
        }
    }
    first_error.map_or(Ok(trimmed), |cause| Err(cannot(cause)))
}

/// The units, the most recently used first.
fn units(mut results: Vec<(Key, Entry)>, blobs: HashMap<[u8; 32], Entry>) -> Vec<Unit> {
    results.sort_by_key(|(key, entry)| (Reverse(entry.used), key.hash));
    let paths = blobs.iter().map(|(hash, entry)| (*hash, entry.path.clone())).collect();
    let mut walk = Walk { paths, unclaimed: blobs, folders_seen: HashSet::new() };
    let mut units = Vec::new();
    for (key, entry) in results {
        let blobs = walk.claim_blobs_of(key, &entry.path);
        // The result goes first, so that no reader finds it without its blobs.
        let used = if blobs.is_some() { entry.used } else { SystemTime::UNIX_EPOCH };
        units.push(Unit {
            used,
            entries: [entry].into_iter().chain(blobs.unwrap_or_default()).collect(),
        });
    }
    // These may belong to a result that a running build is about to write.
    let lone =
        walk.unclaimed.into_values().map(|blob| Unit { used: blob.used, entries: vec![blob] });
    units.extend(lone);
    units.sort_by_key(|unit| Reverse(unit.used));
    units
}

/// The units that do not fit. One that could never fit does not take the older ones with it.
fn beyond(max_size: u64, mut units: Vec<Unit>) -> Vec<Unit> {
    let mut wanted = 0;
    units.retain(|unit| {
        let size: u64 = unit.entries.iter().map(|entry| entry.size).sum();
        size > max_size || {
            wanted += size;
            wanted > max_size
        }
    });
    units
}

/// Follows results to their blobs, and gives each blob to the first result that leads to it.
struct Walk {
    paths: HashMap<[u8; 32], PathBuf>,
    unclaimed: HashMap<[u8; 32], Entry>,
    folders_seen: HashSet<[u8; 32]>,
}

impl Walk {
    /// Gives nothing if the result is damaged.
    fn claim_blobs_of(&mut self, key: Key, path: &Path) -> Option<Vec<Entry>> {
        let Opened::Sound(result) = checksum::open(key, &read(path)?) else { return None };
        let result = reapi::ActionResult::decode(&result[..]).ok()?;
        let action: reapi::Action = self.message(key.hash);
        let mut files = vec![action.command_digest, result.stdout_digest, result.stderr_digest];
        files.extend(result.output_files.into_iter().map(|file| file.digest));
        let mut folders = Vec::new();
        for output in result.output_directories {
            files.push(output.tree_digest);
            folders.push(output.root_directory_digest);
        }
        while let Some(folder) = folders.pop() {
            let hash = messages::digest(folder.clone()).map(|digest| digest.hash);
            let Some(hash) = hash.filter(|hash| self.folders_seen.insert(*hash)) else { continue };
            let message: reapi::Directory = self.message(hash);
            files.push(folder);
            files.extend(message.files.into_iter().map(|file| file.digest));
            folders.extend(message.directories.into_iter().map(|folder| folder.digest));
        }
        let hashes = files.into_iter().filter_map(messages::digest).map(|digest| digest.hash);
        Some(hashes.chain([key.hash]).filter_map(|hash| self.unclaimed.remove(&hash)).collect())
    }

    /// A blob that is missing or malformed counts as an empty message.
    fn message<T: Message + Default>(&self, hash: [u8; 32]) -> T {
        let data = self.paths.get(&hash).and_then(|path| read(path)).unwrap_or_default();
        T::decode(&data[..]).unwrap_or_default()
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    layout::open(path).ok()??.take(LARGEST_MESSAGE).read_to_end(&mut data).ok()?;
    Some(data)
}

impl Inventory {
    fn take(layout: &Layout) -> io::Result<Self> {
        let mut inventory = Self::default();
        for table in [Table::Results, Table::Blobs] {
            for shard in list(&layout.table(table))? {
                if unless_gone(shard.file_type())?.is_some_and(|kind| kind.is_dir()) {
                    list(&shard.path())?
                        .iter()
                        .try_for_each(|file| inventory.add(layout, table, file))?;
                }
            }
        }
        Ok(inventory)
    }

    /// Adds `file` if hbuild could have written it.
    fn add(&mut self, layout: &Layout, table: Table, file: &fs_err::DirEntry) -> io::Result<()> {
        let Some(found) = unless_gone(file.metadata())?.filter(|found| found.is_file()) else {
            return Ok(());
        };
        let size = found.len().next_multiple_of(BLOCK).max(BLOCK);
        let entry = Entry { path: file.path(), size, used: found.modified()? };
        let name = file.file_name();
        let key =
            const_hex::decode_to_array(name.as_encoded_bytes()).map(|hash| Key { table, hash });
        match key.ok().filter(|key| layout.path(*key) == entry.path) {
            Some(key) if table == Table::Results => self.results.push((key, entry)),
            Some(key) => _ = self.blobs.insert(key.hash, entry),
            None if name.as_encoded_bytes().starts_with(TEMPORARY.as_bytes()) => {
                self.unfinished.push(entry);
            }
            None => {}
        }
        Ok(())
    }
}

impl Entry {
    /// Spares a file that a build has used since it was listed. Tells whether it is gone.
    fn remove(&self) -> io::Result<bool> {
        match unless_gone(fs_err::symlink_metadata(&self.path))? {
            Some(found) if found.modified()? != self.used => Ok(false),
            _ => unless_gone(fs_err::remove_file(&self.path)).map(|_| true),
        }
    }
}

fn list(folder: &Path) -> io::Result<Vec<fs_err::DirEntry>> {
    Ok(unless_gone(fs_err::read_dir(folder).and_then(Iterator::collect))?.unwrap_or_default())
}

/// A build, or another trim, may have removed it.
fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause)
            if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) =>
        {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
