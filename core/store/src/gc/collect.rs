//! Holds a store to a size and an age.
//!
//! Results go before their files, so a collection that is killed leaves no hit without them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::inventory::{Blobs, Item, Items, Kind};
use super::lock::{GcLock, SLICE};
use super::mark::{Marks, Thing};
use super::{Mode, downloads, enter, open_index, rank};
use crate::files::{self, disk_usage, entries, is_nearly_full, lock_folder};
use crate::index::Index;
use crate::leases::{self, LEASES, OutputRecord, Past, id_of_path, is_held};
use crate::materialize::pool;
use crate::scratch::{self, ProcessFolder, TMP};
use crate::store::blob_path;
use crate::{DigestFunction, Result, analyses};

/// How many results go in one transaction, and how many files of the pool under one lock.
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

impl Account {
    /// The bytes that went.
    pub fn freed(&self) -> u64 {
        self.removed.values().map(|tally| tally.bytes).sum()
    }

    /// The bytes that the store takes afterwards.
    pub fn left(&self) -> u64 {
        self.kept.values().map(|tally| tally.bytes).sum::<u64>() + self.overhead
    }
}

/// What a collection does with downloads and git commits, of which the store may hold the last copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Downloads {
    Keep,
    TreatAsResults,
}

/// Removes from the store in `folder` what was used longest ago, until it is within `limits`. It
/// keeps current outputs and all that running builds have used, whatever room those take.
pub fn collect(folder: &Path, limits: Limits, mode: Mode) -> Result<Account> {
    let Some((root, _alone)) = enter(folder)? else { return Ok(Account::default()) };
    collect_at(root, limits, mode, Downloads::TreatAsResults)
}

/// Does the same for the store at `root`, whose maintenance lock the caller must hold.
pub(super) fn collect_at(
    root: PathBuf,
    limits: Limits,
    mode: Mode,
    downloads: Downloads,
) -> Result<Account> {
    if mode == Mode::Act {
        scratch::sweep(&root)?;
        analyses::clear_at(&root);
    }
    let mut past = Past::read(&root)?;
    let gc_lock = GcLock::new(&root, &past)?;
    // The compiles inside a running build's hits are as young as those hits.
    let now = leases::now();
    past.times.extend(gc_lock.used.iter().map(|id| (*id, now)));
    let mut sweep = Sweep { gc_lock, mode, spared: 0, account: Account::default() };
    if mode == Mode::Act && is_nearly_full(&root) {
        sweep.make_room(&root)?;
    }

    let index = open_index(&root, mode)?;
    let records = index.records()?;
    let exports = index.exports()?;
    let mut marks = Marks::new(root.clone(), records, Blobs::list(&root)?, Items::list(&root)?);
    let (outputs, former): (Vec<_>, Vec<_>) = exports.into_iter().partition(|(it, _)| it.is_dir());
    let (current, outdated) = OutputRecord::latest(
        &root,
        outputs.iter().map(|(folder, _)| id_of_path(folder)).collect(),
    )?;
    marks.bytes = marks.blobs.overhead + bookkeeping(&root);
    outputs.iter().try_for_each(|(_, tree)| marks.spare_tree(tree.hash))?;
    sweep.spare_what_is_in_use(&mut marks)?;
    if downloads == Downloads::Keep {
        downloads::spare(&mut marks, &index)?;
    }
    rank::choose(&mut marks, &index, &past.times, &current, limits)?;

    let doomed: Vec<_> = marks.things().filter(|thing| !marks.stays(*thing)).collect();
    let items = doomed.partition_point(|thing| !matches!(thing, Thing::Item(_)));
    let results = doomed.partition_point(|thing| matches!(thing, Thing::Result(_)));
    sweep.remove_results(&mut marks, &index, &doomed[..results])?;
    sweep.remove_files(&mut marks, &doomed[items..])?;
    sweep.remove_pooled_files(&mut marks)?;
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
    let pooled = marks.pool.keys().copied().map(Thing::Pooled);
    kept.chain(pooled).for_each(|thing| count(&mut account.kept, &marks, thing));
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
        let mut items = Items::list(root)?;
        items.items.retain(|item| matches!(item.kind, Kind::Failure | Kind::Toolchain));
        let mut marks = Marks::new(root.to_owned(), Vec::new(), Blobs::default(), items);
        self.spare_what_is_in_use(&mut marks)?;
        let doomed: Vec<_> = marks.things().filter(|thing| !marks.stays(*thing)).collect();
        self.remove_files(&mut marks, &doomed)?;
        self.remove_pooled_files(&mut marks)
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

    /// Removes the files of the pool that no toolchain has any more. Those toolchains must be gone.
    fn remove_pooled_files(&mut self, marks: &mut Marks) -> Result<()> {
        let mut doomed: Vec<_> = marks.pool.keys().copied().collect();
        doomed.retain(|inode| !marks.stays(Thing::Pooled(*inode)));
        let is_real = self.mode == Mode::Act;
        for batch in doomed.chunks(BATCH) {
            // A build that is writing a toolchain may be about to link any of them.
            let lock = fs_err::File::open(pool::files_folder(&marks.root))?.into_file();
            if is_real && lock.try_lock().is_err() {
                break;
            }
            for inode in batch {
                let path = &marks.pool[inode].path;
                if is_real {
                    // It belongs to a toolchain that is newer than the lists.
                    if path.symlink_metadata().is_ok_and(|it| it.is_file() && it.nlink() > 1) {
                        continue;
                    }
                    files::remove(path);
                }
                count(&mut self.account.removed, marks, Thing::Pooled(*inode));
                marks.forget(Thing::Pooled(*inode));
            }
        }
        if is_real && !doomed.is_empty() {
            pool::forget_stamps(&marks.root);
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
        Thing::Result(_) | Thing::Pooled(_) => Vec::new(),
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

/// The bytes that the store at `root` takes, as a collection counts them.
pub(super) fn measure(root: &Path) -> Result<u64> {
    let blobs = Blobs::list(root)?;
    let of_blobs: u64 = blobs.by_hash.values().map(|blob| files::on_disk(blob.size)).sum();
    Ok(of_blobs + blobs.overhead + Items::list(root)?.bytes() + bookkeeping(root))
}

fn bookkeeping(root: &Path) -> u64 {
    let folders = [root.join(LEASES), OutputRecord::folder(root)];
    let whole: u64 = Index::files(root).iter().chain(&folders).map(|path| disk_usage(path)).sum();
    whole + pool::overhead(root)
}

fn count(tallies: &mut BTreeMap<Kind, Tally>, marks: &Marks, thing: Thing) {
    let kind = match thing {
        Thing::Result(_) => Kind::Result,
        Thing::Blob(_) => Kind::Blob,
        Thing::Item(position) => marks.items[position].kind,
        Thing::Pooled(_) => Kind::Toolchain,
    };
    let tally = tallies.entry(kind).or_default();
    tally.count += usize::from(!matches!(thing, Thing::Pooled(_)));
    tally.bytes += marks.bytes_of(thing);
}
