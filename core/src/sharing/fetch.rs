//! Brings in the blobs of a tree that is so far known only by its digest.

use std::collections::{HashMap, HashSet};

use prost::Message;

use crate::tree::{MAX_DEPTH, MAX_NAME};
use crate::{Digest, Entry, ErrorKind, Result, Store, reapi, text};

/// The largest message that is fetched to be read into memory: a folder of half a million names.
const MOST_BYTES: u64 = 64 << 20;
/// The most files and folders in a tree from elsewhere. A few messages that name each other many
/// times could describe more than any disk holds.
const MOST_ENTRIES: u64 = 10_000_000;
/// The longest target that Linux allows a symlink.
const MAX_LINK: usize = 4095;

/// The distinct blobs of a tree.
#[derive(Default)]
pub struct Contents {
    /// The top folder comes first.
    pub folders: Vec<Digest>,
    pub files: Vec<Digest>,
}

/// How far [`Store::obtain`] goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Store,
    Remote,
}

impl Store {
    /// Downloads what is missing of `entry`, and tells whether it is now all here.
    pub fn fetch(&self, entry: &Entry) -> Result<bool> {
        self.fetch_all(vec![entry.clone()])
    }

    pub(crate) fn fetch_all(&self, entries: Vec<Entry>) -> Result<bool> {
        self.obtain(entries, Reach::Remote)
    }

    /// Tells whether `entries` are all here, or could be brought here, and can be written out.
    pub(super) fn obtain(&self, entries: Vec<Entry>, reach: Reach) -> Result<bool> {
        let obtain = || -> Result<bool> {
            let (mut level, mut seen) = (entries.clone(), HashSet::new());
            for _ in 0..=MAX_DEPTH {
                let (mut blobs, mut folders) = (Vec::new(), Vec::new());
                for entry in level.drain(..) {
                    match entry {
                        Entry::Dir(folder) if folder.size > MOST_BYTES && !self.has(folder) => {
                            return Ok(false);
                        }
                        // A file can have the same bytes as a folder's message.
                        Entry::Dir(folder) if seen.insert((folder, true)) => folders.push(folder),
                        Entry::File { digest, .. } if seen.insert((digest, false)) => {
                            blobs.push(digest)
                        }
                        _ => {}
                    }
                }
                blobs.extend(&folders);
                if !self.obtain_blobs(blobs, reach)? || seen.len() as u64 > MOST_ENTRIES {
                    return Ok(false);
                } else if folders.is_empty() {
                    break;
                }
                for folder in folders {
                    level.extend(self.directory(folder)?.entries.values().cloned());
                }
            }
            let mut sizes = HashMap::new();
            for entry in &entries {
                if self.measure(entry, 0, &mut sizes)?.is_none() {
                    return Ok(false);
                }
            }
            Ok(level.is_empty())
        };
        match obtain() {
            Err(error) if error.kind == ErrorKind::Damaged => Ok(false),
            obtained => obtained,
        }
    }

    /// Downloads those of some messages that are missing, and tells whether all are now here.
    pub(crate) fn fetch_messages(&self, messages: &[Digest]) -> Result<bool> {
        let small: Vec<_> =
            messages.iter().copied().filter(|message| message.size <= MOST_BYTES).collect();
        let are_all_small = small.len() == messages.len();
        Ok(self.obtain_blobs(small, Reach::Remote)? && are_all_small)
    }

    /// Stores the folders of a REAPI `Tree`, and returns the top one.
    pub(super) fn fetch_tree_message(&self, tree: Digest) -> Result<Option<Digest>> {
        if !self.fetch_messages(&[tree])? {
            return Ok(None);
        }
        let Ok(tree) = reapi::Tree::decode(&self.read(tree)?[..]) else { return Ok(None) };
        tree.children.iter().try_for_each(|folder| self.put_bytes(folder).map(drop))?;
        self.put_bytes(&tree.root.unwrap_or_default()).map(Some)
    }

    /// Lists the blobs of a tree whose folders are here.
    pub(super) fn contents(&self, tree: Digest) -> Result<Contents> {
        let mut contents = Contents { folders: vec![tree], files: Vec::new() };
        let (mut seen, mut next) = (HashSet::new(), 0);
        while let Some(&folder) = contents.folders.get(next) {
            for entry in self.directory(folder)?.entries.values() {
                match *entry {
                    Entry::Dir(inner) if seen.insert((inner, true)) => contents.folders.push(inner),
                    Entry::File { digest, .. } if seen.insert((digest, false)) => {
                        contents.files.push(digest)
                    }
                    _ => {}
                }
            }
            next += 1;
        }
        Ok(contents)
    }

    fn obtain_blobs(&self, mut blobs: Vec<Digest>, reach: Reach) -> Result<bool> {
        blobs.retain(|blob| !self.has(*blob));
        Ok(match &self.remote {
            Some(remote) if reach == Reach::Remote && !blobs.is_empty() => {
                remote.cache.download(self, &blobs)?.is_empty()
            }
            _ => blobs.is_empty(),
        })
    }

    /// How many entries writing `entry` out would make, or nothing if it could not be written.
    fn measure(
        &self,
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
        for (name, inner) in &self.directory(folder)?.entries {
            match self.measure(inner, depth + 1, sizes)? {
                Some(size)
                    if total + size <= MOST_ENTRIES && text::decode(name).len() <= MAX_NAME =>
                {
                    total += size
                }
                _ => return Ok(None),
            }
        }
        sizes.insert((folder, depth), total);
        Ok(Some(total))
    }
}
