//! Holds a store to a size and an age.
//!
//! Results go before their files, so a collection that is killed leaves no hit without them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::gate::{GONE, Gate, MOMENT};
use super::holdings::{Blobs, Kind, Place, room_of};
use super::keep::{Keep, Thing};
use super::{FUNCTIONS, Mode, enter, entries, is_cramped, open_index, rank};
use crate::Result;
use crate::store::blobs::blob_path;
use crate::store::index::Index;
use crate::store::removal;
use crate::store::scratch::{self, Session, TMP};
use crate::store::uses::{self, Past, Receipt, TRACES, id_of_path, is_held};
use crate::store::{lock_folder, memos};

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
    /// The bytes of the index, the traces and the store's own folders.
    pub overhead: u64,
    /// How many builds were running.
    pub builds: usize,
    /// What was wrong with the index, if it had to be replaced.
    pub repairs: Vec<String>,
}

/// Removes from the store in `folder` what was used longest ago, until it is within `limits`. It
/// keeps current outputs and all that running builds have used, whatever room those take.
pub fn collect(folder: &Path, limits: Limits, mode: Mode) -> Result<Account> {
    let Some((root, _turn)) = enter(folder)? else { return Ok(Account::default()) };
    if mode == Mode::Act {
        scratch::sweep(&root)?;
        memos::forget(&root);
    }
    let past = Past::read(&root)?;
    let gate = Gate::new(&root, &past)?;
    let mut sweep = Sweep { gate, mode, spared: 0, account: Account::default() };
    if mode == Mode::Act && is_cramped(&root) {
        sweep.make_room(&root)?;
    }

    let index = open_index(&root, mode)?;
    let (records, exports) = (index.records()?, index.exports()?);
    let mut keep = Keep::new(root.clone(), records, Blobs::list(&root)?, Place::list(&root)?);
    let (outputs, former): (Vec<_>, Vec<_>) = exports.into_iter().partition(|(it, _)| it.is_dir());
    let (current, outdated) =
        Receipt::latest(&root, outputs.iter().map(|(folder, _)| id_of_path(folder)).collect())?;
    keep.room = keep.blobs.overhead + bookkeeping(&root);
    outputs.iter().try_for_each(|(_, tree)| keep.spare_tree(tree.hash))?;
    sweep.spare_what_is_in_use(&mut keep)?;
    rank::choose(&mut keep, &index, (&past.times, &current), limits)?;

    let doomed: Vec<_> = keep.things().filter(|thing| !keep.stays(*thing)).collect();
    let places = doomed.partition_point(|thing| !matches!(thing, Thing::Place(_)));
    let results = doomed.partition_point(|thing| matches!(thing, Thing::Result(_)));
    sweep.remove_results(&mut keep, &index, &doomed[..results])?;
    sweep.remove_files(&mut keep, &doomed[places..])?;
    sweep.remove_files(&mut keep, &doomed[results..places])?;
    if mode == Mode::Act {
        outdated.iter().for_each(|receipt| removal::remove(receipt));
        let former: Vec<_> = former.into_iter().map(|(folder, _)| folder).collect();
        tidy(&keep, &index, &former, &sweep.gate)?;
    }

    let mut account = Account {
        overhead: keep.blobs.overhead + bookkeeping(&root),
        builds: sweep.gate.starts.len(),
        repairs: index.take_repairs(),
        ..sweep.account
    };
    let kept = keep.things().filter(|thing| keep.stays(*thing));
    kept.for_each(|thing| count(&mut account.kept, &keep, thing));
    Ok(account)
}

struct Sweep {
    gate: Gate,
    mode: Mode,
    /// How many of the gate's uses have been spared.
    spared: usize,
    account: Account,
}

impl Sweep {
    /// Removes what is large and needs no index, so that the index has room to work.
    fn make_room(&mut self, root: &Path) -> Result<()> {
        let mut places = Place::list(root)?;
        places.retain(|place| matches!(place.kind, Kind::Failure | Kind::Layout));
        let mut keep = Keep::new(root.to_owned(), Vec::new(), Blobs::default(), places);
        self.spare_what_is_in_use(&mut keep)?;
        let doomed: Vec<_> = keep.things().filter(|thing| !keep.stays(*thing)).collect();
        self.remove_files(&mut keep, &doomed)
    }

    fn spare_what_is_in_use(&mut self, keep: &mut Keep) -> Result<()> {
        let first_start = self.gate.starts.iter().min().copied();
        for position in 0..keep.places.len() {
            let Place { id, modified, ref paths, .. } = keep.places[position];
            let is_new = first_start.is_some_and(|start| modified >= start);
            if id.is_none() && (is_new || (can_be_locked(&paths[0]) && is_held(&paths[0]))) {
                keep.fit(Thing::Place(position), u64::MAX)?;
            }
        }
        self.spared = 0;
        self.spare_new_uses(keep)
    }

    fn spare_new_uses(&mut self, keep: &mut Keep) -> Result<()> {
        let first = std::mem::replace(&mut self.spared, self.gate.used.len());
        self.gate.used[first..].iter().try_for_each(|id| keep.spare(*id))
    }

    /// Until the lock is dropped, whatever does not stay can be removed.
    fn shut(&mut self, keep: &mut Keep) -> Result<Option<File>> {
        let lock = (self.mode == Mode::Act).then(|| self.gate.shut()).transpose()?;
        self.spare_new_uses(keep).map(|()| lock)
    }

    fn remove_results(&mut self, keep: &mut Keep, index: &Index, doomed: &[Thing]) -> Result<()> {
        for batch in doomed.chunks(BATCH) {
            let (_shut, mut actions) = (self.shut(keep)?, Vec::new());
            for &thing in batch {
                if let (Thing::Result(action), false) = (thing, keep.stays(thing)) {
                    actions.push((keep.results[&action].function, action));
                    count(&mut self.account.removed, keep, thing);
                    // A build that asks for it from now on misses, and needs none of its files.
                    keep.forget(thing);
                }
            }
            if self.mode == Mode::Act {
                index.remove_results(&actions)?;
            }
        }
        Ok(())
    }

    fn remove_files(&mut self, keep: &mut Keep, doomed: &[Thing]) -> Result<()> {
        let mut doomed = doomed.iter().copied().peekable();
        while doomed.peek().is_some() {
            let (shut, since, mut aside) = (self.shut(keep)?, Instant::now(), Vec::new());
            for thing in doomed.by_ref() {
                if !keep.stays(thing)
                    && (self.mode == Mode::DryRun || remove(keep, thing, &mut aside)?)
                {
                    count(&mut self.account.removed, keep, thing);
                    keep.forget(thing);
                }
                if since.elapsed() > MOMENT {
                    break;
                }
            }
            drop(shut);
            aside.iter().for_each(|folder| removal::remove(folder));
        }
        Ok(())
    }
}

/// Removes a blob or a place, unless it is in use. A folder may take minutes, so it is only put
/// `aside`, where the next process finds it if this one is killed.
fn remove(keep: &mut Keep, thing: Thing, aside: &mut Vec<PathBuf>) -> Result<bool> {
    let paths = match thing {
        Thing::Blob(hash) => vec![blob_path(&keep.root, keep.blobs.by_hash[&hash].function, &hash)],
        Thing::Place(position) => keep.places[position].paths.clone(),
        Thing::Result(_) => Vec::new(),
    };
    let lockable =
        paths.iter().filter(|path| matches!(thing, Thing::Place(_)) && can_be_locked(path));
    let locks: Vec<_> = lockable.filter_map(|path| File::open(path).ok()).collect();
    if locks.iter().any(|lock| lock.try_lock().is_err()) {
        return keep.fit(thing, u64::MAX).map(|_| false);
    }
    for path in paths {
        match fs_err::remove_file(&path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::IsADirectory => {
                let name = format!("{GONE}{}-{:x}", std::process::id(), id_of_path(&path));
                let gone = keep.root.join(TMP).join(name);
                match std::fs::rename(&path, &gone) {
                    Ok(()) => aside.push(gone),
                    Err(_) => removal::remove(&path),
                }
            }
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    Ok(true)
}

/// Drops what the index and the traces say of things that are gone.
fn tidy(keep: &Keep, index: &Index, former_outputs: &[PathBuf], gate: &Gate) -> Result<()> {
    let root = &keep.root;
    let is_gone = |hash: &_| {
        !keep.blobs.by_hash.contains_key(hash)
            && !FUNCTIONS.iter().any(|function| blob_path(root, *function, hash).exists())
    };
    index.prune(is_gone, former_outputs)?;
    index.shrink();
    if gate.starts.is_empty() {
        entries(&root.join("journal"))?.iter().for_each(|(it, _)| _ = std::fs::remove_dir(it));
    }
    let session = lock_folder(root).and_then(|_alone| Session::start(root))?;
    fs_err::create_dir_all(root.join(TRACES))?;
    // Losing the time of something newer than the lists only dates it by its making.
    uses::merge(root, session.path(), |id| !keep.named(id).is_empty())
}

fn can_be_locked(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|about| about.is_dir() || about.is_file())
}

fn bookkeeping(root: &Path) -> u64 {
    let folders = [root.join(TRACES), Receipt::folder(root)];
    Index::files(root).iter().chain(&folders).map(|path| room_of(path)).sum()
}

fn count(tallies: &mut BTreeMap<Kind, Tally>, keep: &Keep, thing: Thing) {
    let kind = match thing {
        Thing::Result(_) => Kind::Result,
        Thing::Blob(_) => Kind::Blob,
        Thing::Place(position) => keep.places[position].kind,
    };
    let tally = tallies.entry(kind).or_default();
    (tally.count, tally.bytes) = (tally.count + 1, tally.bytes + keep.room_of(thing));
}
