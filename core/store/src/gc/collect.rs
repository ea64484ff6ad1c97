//! Holds a store to a size and an age.
//!
//! Results go before their files, so a collection that is killed leaves no hit without them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::inventory::{Blobs, Item, Kind, disk_usage};
use super::lock::{GcLock, SLICE};
use super::mark::{Marks, Thing};
use super::{Mode, enter, open_index, rank};
use crate::files::{self, entries, is_nearly_full, lock_folder};
use crate::index::Index;
use crate::leases::{self, LEASES, OutputRecord, Past, id_of_path, is_held};
use crate::scratch::{self, ProcessFolder, TMP};
use crate::store::blob_path;
use crate::{DigestFunction, Result, analyses};

/// How many results go in one transaction.
const BATCH: usize = 500;

/// What a store is held to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The bytes that it may take on disk, without the scratch folders of running builds.
    pub size: Option<u64>,
    /// How long ago a thing may have been used last.
    pub age: Option<Duration>,
}

/// A number of things, and their bytes on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub count: usize,
    /// What they take.
    pub bytes: u64,
}

/// What a collection did, or would do.
#[derive(Debug, Default)]
pub struct Account {
    /// What went.
    pub removed: BTreeMap<Kind, Tally>,
    /// What stayed.
    pub kept: BTreeMap<Kind, Tally>,
    /// The bytes of the index, the lease files and the store's own folders.
    pub overhead: u64,
    /// How many builds were running.
    pub builds: usize,
    /// What was wrong with the index, if it had to be replaced.
    pub repairs: Vec<String>,
}

/// Removes from the store in `folder` what was used longest ago, until it is within `limits`. It
/// keeps current outputs and all that running builds have used, whatever room those take.
pub fn collect(folder: &Path, limits: Limits, mode: Mode) -> Result<Account> {
    let Some((root, _alone)) = enter(folder)? else { return Ok(Account::default()) };
    if mode == Mode::Act {
        scratch::sweep(&root)?;
        analyses::clear_at(&root);
    }
    let past = Past::read(&root)?;
    let gc_lock = GcLock::new(&root, &past)?;
    let mut sweep = Sweep { gc_lock, mode, spared: 0, account: Account::default() };
    if mode == Mode::Act && is_nearly_full(&root) {
        sweep.make_room(&root)?;
    }

    let index = open_index(&root, mode)?;
    let records = index.records()?;
    let exports = index.exports()?;
    let mut marks = Marks::new(root.clone(), records, Blobs::list(&root)?, Item::list(&root)?);
    let (outputs, former): (Vec<_>, Vec<_>) = exports.into_iter().partition(|(it, _)| it.is_dir());
    let (current, outdated) = OutputRecord::latest(
        &root,
        outputs.iter().map(|(folder, _)| id_of_path(folder)).collect(),
    )?;
    marks.bytes = marks.blobs.overhead + bookkeeping(&root);
    outputs.iter().try_for_each(|(_, tree)| marks.spare_tree(tree.hash))?;
    sweep.spare_what_is_in_use(&mut marks)?;
    rank::choose(&mut marks, &index, &past.times, &current, limits)?;

    let doomed: Vec<_> = marks.things().filter(|thing| !marks.stays(*thing)).collect();
    let items = doomed.partition_point(|thing| !matches!(thing, Thing::Item(_)));
    let results = doomed.partition_point(|thing| matches!(thing, Thing::Result(_)));
    sweep.remove_results(&mut marks, &index, &doomed[..results])?;
    sweep.remove_files(&mut marks, &doomed[items..])?;
    sweep.remove_files(&mut marks, &doomed[results..items])?;
    if mode == Mode::Act {
        outdated.iter().for_each(|record| files::remove(record));
        let former: Vec<_> = former.into_iter().map(|(folder, _)| folder).collect();
        tidy(&marks, &index, &former, &sweep.gc_lock)?;
    }

    let mut account = Account {
        overhead: marks.blobs.overhead + bookkeeping(&root),
        builds: sweep.gc_lock.starts.len(),
        repairs: index.take_repairs(),
        ..sweep.account
    };
    let kept = marks.things().filter(|thing| marks.stays(*thing));
    kept.for_each(|thing| count(&mut account.kept, &marks, thing));
    Ok(account)
}

struct Sweep {
    gc_lock: GcLock,
    mode: Mode,
    /// How many of the running builds' leases have been spared.
    spared: usize,
    account: Account,
}

impl Sweep {
    /// Removes what is large and needs no index, so that the index has room to work.
    fn make_room(&mut self, root: &Path) -> Result<()> {
        let mut items = Item::list(root)?;
        items.retain(|item| matches!(item.kind, Kind::Failure | Kind::Toolchain));
        let mut marks = Marks::new(root.to_owned(), Vec::new(), Blobs::default(), items);
        self.spare_what_is_in_use(&mut marks)?;
        let doomed: Vec<_> = marks.things().filter(|thing| !marks.stays(*thing)).collect();
        self.remove_files(&mut marks, &doomed)
    }

    fn spare_what_is_in_use(&mut self, marks: &mut Marks) -> Result<()> {
        let first_start = self.gc_lock.starts.iter().min().copied();
        for position in 0..marks.items.len() {
            let Item { id, modified, ref paths, .. } = marks.items[position];
            let is_new = first_start.is_some_and(|start| modified >= start);
            if id.is_none() && (is_new || (can_be_locked(&paths[0]) && is_held(&paths[0]))) {
                marks.fit(Thing::Item(position), u64::MAX)?;
            }
        }
        self.spared = 0;
        self.spare_new_uses(marks)
    }

    fn spare_new_uses(&mut self, marks: &mut Marks) -> Result<()> {
        let first = std::mem::replace(&mut self.spared, self.gc_lock.used.len());
        self.gc_lock.used[first..].iter().try_for_each(|id| marks.spare(*id))
    }

    /// Until the lock is dropped, whatever does not stay can be removed.
    fn lock_out_builds(&mut self, marks: &mut Marks) -> Result<Option<File>> {
        let lock = (self.mode == Mode::Act).then(|| self.gc_lock.take()).transpose()?;
        self.spare_new_uses(marks).map(|()| lock)
    }

    fn remove_results(&mut self, marks: &mut Marks, index: &Index, doomed: &[Thing]) -> Result<()> {
        for batch in doomed.chunks(BATCH) {
            let _lock = self.lock_out_builds(marks)?;
            let mut actions = Vec::new();
            for &thing in batch {
                if let (Thing::Result(action), false) = (thing, marks.stays(thing)) {
                    actions.push((marks.results[&action].function, action));
                    count(&mut self.account.removed, marks, thing);
                    // A build that asks for it from now on misses, and needs none of its files.
                    marks.forget(thing);
                }
            }
            if self.mode == Mode::Act {
                index.remove_results(&actions)?;
            }
        }
        Ok(())
    }

    fn remove_files(&mut self, marks: &mut Marks, doomed: &[Thing]) -> Result<()> {
        let mut doomed = doomed.iter().copied().peekable();
        while doomed.peek().is_some() {
            let lock = self.lock_out_builds(marks)?;
            let since = Instant::now();
            let mut aside = Vec::new();
            for thing in doomed.by_ref() {
                if !marks.stays(thing)
                    && (self.mode == Mode::DryRun || remove(marks, thing, &mut aside)?)
                {
                    count(&mut self.account.removed, marks, thing);
                    marks.forget(thing);
                }
                if since.elapsed() > SLICE {
                    break;
                }
            }
            drop(lock);
            aside.iter().for_each(|folder| files::remove(folder));
        }
        Ok(())
    }
}

/// Removes a blob or an item, unless it is in use. A folder may take minutes, so it is only put
/// `aside`, where the next process finds it if this one is killed.
fn remove(marks: &mut Marks, thing: Thing, aside: &mut Vec<PathBuf>) -> Result<bool> {
    let paths = match thing {
        Thing::Blob(hash) => {
            vec![blob_path(&marks.root, marks.blobs.by_hash[&hash].function, &hash)]
        }
        Thing::Item(position) => marks.items[position].paths.clone(),
        Thing::Result(_) => Vec::new(),
    };
    let lockable =
        paths.iter().filter(|path| matches!(thing, Thing::Item(_)) && can_be_locked(path));
    let locks: Vec<_> = lockable.filter_map(|path| File::open(path).ok()).collect();
    if locks.iter().any(|lock| lock.try_lock().is_err()) {
        return marks.fit(thing, u64::MAX).map(|_| false);
    }
    for path in paths {
        match fs_err::remove_file(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::IsADirectory => {
                let name = format!("gone-{}-{:x}", std::process::id(), id_of_path(&path));
                let gone = marks.root.join(TMP).join(name);
                match std::fs::rename(&path, &gone) {
                    Ok(()) => aside.push(gone),
                    Err(_) => files::remove(&path),
                }
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(true)
}

/// Drops what the index and the lease files say of things that are gone.
fn tidy(marks: &Marks, index: &Index, former_outputs: &[PathBuf], gc_lock: &GcLock) -> Result<()> {
    let root = &marks.root;
    let is_gone = |hash: &_| {
        !marks.blobs.by_hash.contains_key(hash)
            && !DigestFunction::ALL.iter().any(|function| blob_path(root, *function, hash).exists())
    };
    index.prune(is_gone, former_outputs)?;
    index.shrink();
    if gc_lock.starts.is_empty() {
        entries(&root.join("journal"))?.iter().for_each(|(it, _)| _ = std::fs::remove_dir(it));
    }
    let process = lock_folder(root).and_then(|_alone| ProcessFolder::start(root))?;
    fs_err::create_dir_all(root.join(LEASES))?;
    // Losing the time of something newer than the lists only dates it by its making.
    leases::merge(root, process.path(), |id| !marks.named(id).is_empty())
}

fn can_be_locked(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|about| about.is_dir() || about.is_file())
}

fn bookkeeping(root: &Path) -> u64 {
    let folders = [root.join(LEASES), OutputRecord::folder(root)];
    Index::files(root).iter().chain(&folders).map(|path| disk_usage(path)).sum()
}

fn count(tallies: &mut BTreeMap<Kind, Tally>, marks: &Marks, thing: Thing) {
    let kind = match thing {
        Thing::Result(_) => Kind::Result,
        Thing::Blob(_) => Kind::Blob,
        Thing::Item(position) => marks.items[position].kind,
    };
    let tally = tallies.entry(kind).or_default();
    tally.count += 1;
    tally.bytes += marks.bytes_of(thing);
}
