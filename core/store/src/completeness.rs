//! Finds out what the store lacks of some trees, which may have come from a stranger.

use std::collections::{HashMap, HashSet};

use crate::tree::{MAX_DEPTH, MAX_NAME};
use crate::{Digest, Entry, ErrorKind, Result, Store, text};

/// The largest message that is downloaded to be read into memory: a folder of half a million names.
pub const LARGEST_MESSAGE: u64 = 64 << 20;
/// The most files and folders in a tree from elsewhere. A few messages that name each other many
/// times could describe more than any disk holds.
const MOST_ENTRIES: u64 = 10_000_000;
/// The longest target that Linux allows a symlink.
const MAX_LINK: usize = 4095;

/// Which blobs of a tree are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Its folders, which are enough to compute keys.
    Folders,
    /// Its files too.
    Everything,
}

/// Where a [`Walk`] stands.
#[derive(PartialEq, Eq)]
pub enum Completeness {
    /// All that is wanted is in the store.
    Complete,
    /// These blobs must be stored before the walk goes on.
    Lacks(Vec<Digest>),
    /// A tree is malformed, too large, or holds a name or a link that could not be written.
    Unusable,
}

/// Goes through trees a level at a time, so that each level's blobs can be downloaded together.
pub struct Walk {
    roots: Vec<Entry>,
    extent: Extent,
    level: Vec<Entry>,
    /// The folders of the level before, whose entries make up the next.
    folders: Vec<Digest>,
    depth: usize,
    /// Each blob, and whether as a folder: a file can have the same bytes as a folder's message.
    seen: HashSet<(Digest, bool)>,
}

/// Whether all of `entries` are in the store, and can be written out.
pub fn is_complete(store: &Store, entries: Vec<Entry>) -> Result<bool> {
    Ok(Walk::new(entries, Extent::Everything).advance(store)? == Completeness::Complete)
}

impl Walk {
    /// Starts at `roots`.
    pub fn new(roots: Vec<Entry>, extent: Extent) -> Self {
        let level = roots.clone();
        Self { roots, extent, level, folders: Vec::new(), depth: 0, seen: HashSet::new() }
    }

    /// Goes on as far as the store's blobs allow.
    pub fn advance(&mut self, store: &Store) -> Result<Completeness> {
        match self.descend(store) {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(Completeness::Unusable),
            found => found,
        }
    }

    fn descend(&mut self, store: &Store) -> Result<Completeness> {
        loop {
            for folder in self.folders.drain(..) {
                self.level.extend(store.directory(folder)?.entries.values().cloned());
            }
            if self.level.is_empty() {
                break;
            }
            let mut blobs = Vec::new();
            for entry in self.level.drain(..) {
                match entry {
                    Entry::Dir(folder) if folder.size > LARGEST_MESSAGE && !store.has(folder) => {
                        return Ok(Completeness::Unusable);
                    }
                    Entry::Dir(folder) if self.seen.insert((folder, true)) => {
                        self.folders.push(folder)
                    }
                    Entry::File { digest, .. }
                        if self.extent == Extent::Everything
                            && self.seen.insert((digest, false)) =>
                    {
                        blobs.push(digest)
                    }
                    _ => {}
                }
            }
            if self.depth > MAX_DEPTH || self.seen.len() as u64 > MOST_ENTRIES {
                return Ok(Completeness::Unusable);
            }
            self.depth += 1;
            blobs.extend(&self.folders);
            blobs.retain(|blob| !store.has(*blob));
            if !blobs.is_empty() {
                return Ok(Completeness::Lacks(blobs));
            }
        }
        let mut sizes = HashMap::new();
        for entry in &self.roots {
            if measure(store, entry, 0, &mut sizes)?.is_none() {
                return Ok(Completeness::Unusable);
            }
        }
        Ok(Completeness::Complete)
    }
}

/// How many entries writing `entry` out would make, or nothing if it could not be written.
fn measure(
    store: &Store,
    entry: &Entry,
    depth: usize,
    sizes: &mut HashMap<(Digest, usize), u64>,
) -> Result<Option<u64>> {
    let folder = match entry {
        Entry::File { .. } => return Ok(Some(1)),
        Entry::Symlink(target) => {
            let is_possible =
                (1..=MAX_LINK).contains(&text::decode(target).len()) && !target.contains('\0');
            return Ok(is_possible.then_some(1));
        }
        Entry::Dir(_) if depth > MAX_DEPTH => return Ok(None),
        Entry::Dir(folder) => *folder,
    };
    if let Some(size) = sizes.get(&(folder, depth)) {
        return Ok(Some(*size));
    }
    let mut total = 1;
    for (name, inner) in &store.directory(folder)?.entries {
        match measure(store, inner, depth + 1, sizes)? {
            Some(size) if total + size <= MOST_ENTRIES && text::decode(name).len() <= MAX_NAME => {
                total += size
            }
            _ => return Ok(None),
        }
    }
    sizes.insert((folder, depth), total);
    Ok(Some(total))
}
