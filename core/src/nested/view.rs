//! An outer action's filesystem as it is right now: its stored input tree, and its writable folders.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::io::Errno;

use super::folder::LiveFolder;
use super::identity::Identity;
use crate::engine::{BUILD, Site};
use crate::store::{Stamp, Tier, lock};
use crate::tree::{Resolution, path};
use crate::{Digest, Entry, Result, Store, TreeEditor, text};

/// How many answers about read-only paths are remembered.
const REMEMBERED: usize = 200_000;

pub struct View {
    pub store: Arc<Store>,
    pub site: Arc<Site>,
    /// The outer action's input tree, and the toolchain in it.
    pub root: Digest,
    pub toolchain: Digest,
    /// The host folder that holds the writable ones.
    pub live: LiveFolder,
    /// On a farm's worker, the tree that stands in for those.
    stand_in: Option<Digest>,
    read_only_root: OnceLock<Digest>,
    answers: Mutex<HashMap<String, Arc<Answer>>>,
    digests: Mutex<HashMap<String, (Stamp, Digest)>>,
}

/// What a path led to, and what that adds to a step's inputs.
#[derive(Debug, Default)]
pub struct Answer {
    /// The path without symlinks, and what is there.
    pub found: Option<(String, Entry)>,
    /// All that decided this and is not in the toolchain. A folder stands only for itself.
    pub inputs: Vec<(String, Entry)>,
}

/// What is at a path in a writable folder.
pub enum Live {
    Missing,
    Found(Entry),
    /// Something that a tree cannot hold, such as a FIFO or an unreadable file.
    Other,
}

impl View {
    pub fn new(
        store: Arc<Store>,
        site: Arc<Site>,
        root: Digest,
        toolchain: Digest,
    ) -> Result<Self> {
        let live = LiveFolder::new(&site.host("/"))?;
        Ok(Self {
            store,
            site,
            root,
            toolchain,
            live,
            stand_in: None,
            read_only_root: OnceLock::new(),
            answers: Mutex::default(),
            digests: Mutex::default(),
        })
    }

    /// Makes `tree` stand in for the writable folders.
    pub fn standing_in(self, tree: Digest) -> Self {
        Self { stand_in: Some(tree), ..self }
    }

    /// The input tree, with nothing in its writable folders.
    pub fn read_only_root(&self) -> Result<Digest> {
        if let Some(root) = self.read_only_root.get() {
            return Ok(*root);
        }
        let mut tree = TreeEditor::open(&self.store, self.root);
        for folder in &self.site.writable {
            tree.insert(folder, Entry::Dir(self.store.empty_tree()))?;
        }
        tree.finish().map(|root| *self.read_only_root.get_or_init(|| root))
    }

    /// Whether a job could have left `entry` at `at`.
    pub fn can_hold(&self, at: &str, entry: &Entry) -> bool {
        self.is_writable(at) && path::normalize(at) == at && !matches!(entry, Entry::Dir(_))
    }

    /// The names in a writable folder.
    pub fn list(&self, at: &str) -> Result<Vec<String>> {
        let Some(tree) = self.stand_in else { return self.live.list(at) };
        let Some(Entry::Dir(folder)) = self.store.entry_at(tree, at)? else {
            return Ok(Vec::new());
        };
        Ok(self.store.directory(folder)?.entries.keys().cloned().collect())
    }

    pub fn is_writable(&self, at: &str) -> bool {
        self.site.writable.iter().any(|folder| path::below(folder, at).is_some())
    }

    /// Looks at a path in a writable folder. A file is stored; a folder is given as an empty one.
    pub fn look(&self, at: &str) -> Result<Live> {
        if let Some(tree) = self.stand_in {
            return Ok(match self.store.entry_at(tree, at)? {
                Some(Entry::Dir(_)) => Live::Found(Entry::Dir(self.store.empty_tree())),
                other => other.map_or(Live::Missing, Live::Found),
            });
        }
        let unusable = |error: Errno| match error {
            Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG => Ok(Live::Missing),
            Errno::ACCESS | Errno::LOOP => Ok(Live::Other),
            error => Err(error.into()),
        };
        let handle = match self.live.locate(at) {
            Ok(handle) => handle,
            Err(error) => return unusable(error),
        };
        let metadata = handle.metadata()?;
        if metadata.is_dir() {
            return Ok(Live::Found(Entry::Dir(self.store.empty_tree())));
        } else if metadata.is_symlink() {
            let target = rustix::fs::readlinkat(&handle, c"", Vec::new())?;
            return Ok(Live::Found(Entry::Symlink(text::from_bytes(target.as_bytes()))));
        } else if !metadata.is_file() {
            return Ok(Live::Other);
        }
        let known = lock(&self.digests)
            .get(at)
            .copied()
            .filter(|(stamp, _)| *stamp == Stamp::of(&metadata));
        let digest = match known {
            Some((_, digest)) => digest,
            None => match self.live.read(at) {
                Ok(file) => self.import(at, &file)?,
                Err(error) => return unusable(error),
            },
        };
        Ok(Live::Found(Entry::file(digest, metadata.mode() & 0o100 != 0)))
    }

    /// The identity of the file `entry` at `at`, unless that has gone. A worker knows of no links, and
    /// gives all files in the writable folders one time.
    pub fn identity(&self, at: &str, entry: &Entry) -> Option<Identity> {
        let tier = match path::below(BUILD, at) {
            _ if self.is_writable(at) && self.stand_in.is_none() => {
                return Some(Identity::of(&self.live.locate(at).ok()?.metadata().ok()?));
            }
            _ if self.is_writable(at) => Tier::Work,
            Some(_) => Tier::Source,
            None => Tier::System,
        };
        Some(Identity::of_input(tier, entry))
    }

    /// Drops from a resolution what the toolchain has anyway.
    pub fn answer(&self, resolution: Resolution) -> Result<Answer> {
        let mut inputs = Vec::new();
        for (at, entry) in resolution.passed.into_iter().chain(resolution.found.clone()) {
            if !self.is_toolchain(&at, &entry)? {
                inputs.push((at, entry));
            }
        }
        Ok(Answer { found: resolution.found, inputs })
    }

    pub fn is_toolchain(&self, at: &str, entry: &Entry) -> Result<bool> {
        Ok(match (self.store.entry_at(self.toolchain, at)?, entry) {
            _ if self.is_writable(at) => false,
            (Some(Entry::Dir(_)), Entry::Dir(_)) => true,
            (own, _) => own.as_ref() == Some(entry),
        })
    }

    /// An earlier answer about a path that never enters a writable folder.
    pub fn recall(&self, target: &str) -> Option<Arc<Answer>> {
        lock(&self.answers).get(target).cloned()
    }

    pub fn remember(&self, target: &str, answer: Arc<Answer>) {
        let mut answers = lock(&self.answers);
        if answers.len() >= REMEMBERED {
            answers.clear();
        }
        answers.insert(target.to_owned(), answer);
    }

    fn import(&self, at: &str, file: &std::fs::File) -> Result<Digest> {
        let (digest, stamp) = self.store.put_stamped(file)?;
        if let Some(stamp) = stamp {
            lock(&self.digests).insert(at.to_owned(), (stamp, digest));
        }
        Ok(digest)
    }
}
