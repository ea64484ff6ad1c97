//! An outer action's filesystem as it is right now: its stored input tree, and its writable folders.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::Timespec;
use rustix::io::Errno;

use hbuild_store::materialize::MtimeClass;
use hbuild_store::stamps::Stamp;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, TreeEditor, lock, text};

use super::identity::Identity;
use super::paths::{PathAccess, PathList};
use super::snapshot::Snapshot;
use super::{Tools, Watcher};
use crate::live_folder::{Existing, LiveFolder};
use crate::root::{BUILD, ExecRoot, TMP};

/// What the calls of one running action can see.
pub struct View {
    /// The store, which gets each file that is looked at.
    pub store: Arc<Store>,
    /// The action's files on disk.
    pub exec_root: Arc<ExecRoot>,
    /// The action's input tree.
    pub root: Digest,
    /// The toolchain in it.
    pub toolchain: Digest,
    pub(crate) tools: Arc<dyn Tools>,
    /// The host folder that holds the writable ones.
    pub(super) live: LiveFolder,
    pub(super) snapshot: tokio::sync::Mutex<Option<Snapshot>>,
    /// On a remote worker, the tree that stands in for those.
    stand_in: Option<Digest>,
    read_only_root: OnceLock<Digest>,
    /// Watches the action, which has then read all that its calls read.
    watcher: Option<Arc<dyn Watcher>>,
    digests: Mutex<HashMap<String, (Stamp, Digest)>>,
}

/// What is at a path in a writable folder.
pub(super) enum Live {
    Missing,
    Found(Entry),
    /// Something that a tree cannot hold, such as a FIFO or an unreadable file.
    Other,
}

impl View {
    /// The view of an action whose input tree is `root`.
    pub fn new(
        store: Arc<Store>,
        exec_root: Arc<ExecRoot>,
        root: Digest,
        toolchain: Digest,
        tools: Arc<dyn Tools>,
    ) -> Result<Self> {
        let live = LiveFolder::new(&exec_root.host("/"))?;
        Ok(Self {
            store,
            exec_root,
            root,
            toolchain,
            tools,
            live,
            snapshot: Default::default(),
            stand_in: None,
            read_only_root: OnceLock::new(),
            watcher: None,
            digests: Mutex::default(),
        })
    }

    /// Tells `watcher` of all that the action's calls read and write.
    pub fn watched_by(self, watcher: Option<Arc<dyn Watcher>>) -> Self {
        Self { watcher, ..self }
    }

    /// The view of the calls inside a generator that runs in this one, and whose writable folders are
    /// below the host folder `private`.
    pub fn inside(&self, private: &Path, watcher: Arc<dyn Watcher>) -> Result<Self> {
        let Self { store, exec_root, root, toolchain, tools, .. } = self;
        let view = Self::new(store.clone(), exec_root.clone(), *root, *toolchain, tools.clone())?;
        Ok(view.with_files_in(private)?.watched_by(Some(watcher)))
    }

    /// Takes the writable folders to be those below the host folder `private`.
    pub(crate) fn with_files_in(self, private: &Path) -> Result<Self> {
        Ok(Self { live: LiveFolder::new(private)?, ..self })
    }

    /// Notes that one of the action's calls has used `paths`.
    pub fn note(&self, paths: &PathList) {
        self.watcher.iter().for_each(|watcher| watcher.add(paths));
    }

    /// Notes that one of them depends on what no list of paths says.
    pub fn lose_track(&self) {
        self.watcher.iter().for_each(|watcher| watcher.lose_track());
    }

    /// What is known about the action's programs.
    pub fn tools(&self) -> &dyn Tools {
        &*self.tools
    }

    /// Whether the file at `real_path` starts with `#!`.
    pub(crate) fn is_script(&self, real_path: &str) -> bool {
        let mut start = [0; 2];
        let file = self.exec_root.open(&self.live, real_path);
        file.is_some_and(|mut file| file.read_exact(&mut start).is_ok()) && start == *b"#!"
    }

    /// About what is at `at`, in a writable folder.
    pub fn metadata(&self, at: &str) -> Result<Option<Metadata>> {
        self.prepare(PathAccess::Exists, at)?;
        Ok(self.live.locate(at).ok().map(|found| found.metadata()).transpose()?)
    }

    fn prepare(&self, access: PathAccess, at: &str) -> Result<()> {
        self.watcher.iter().try_for_each(|watcher| watcher.prepare(access, at))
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
        for folder in &self.exec_root.writable {
            tree.insert(folder, Entry::Dir(self.store.empty_tree()))?;
        }
        tree.finish().map(|root| *self.read_only_root.get_or_init(|| root))
    }

    /// Whether a job could have left `entry` at `at`.
    pub fn can_hold(&self, at: &str, entry: &Entry) -> bool {
        let is_plain = !matches!(entry, Entry::Dir(tree) if *tree != self.store.empty_tree());
        self.is_writable(at) && path::normalize(at) == at && is_plain
    }

    /// Whether the file at `real_path` lies in a folder whose name may differ from run to run: one
    /// below `/tmp`, or one that is closed to other users, as `mkdtemp` makes them.
    pub fn is_temporary(&self, real_path: &str) -> bool {
        let is_closed = |folder: &str| {
            let about = self.live.locate(folder).map(|it| it.metadata());
            matches!(about, Ok(Ok(about)) if about.mode() & 0o077 == 0)
        };
        let folders = real_path.match_indices('/').map(|(end, _)| &real_path[..end]);
        let mut writable = folders.filter(|folder| self.is_writable(folder));
        writable.any(|folder| path::split(folder).0 == TMP || is_closed(folder))
    }

    /// Whether the action could tell a new file at `at` from the old one written over.
    pub fn would_show_replacing(&self, at: &str, umask: u32) -> bool {
        self.live.would_show_replacing(at, umask)
    }

    /// Gives the action `entry` at `at`, with the time `now`. The inner error says why it could not be
    /// put there.
    pub fn place(
        &self,
        at: &str,
        entry: &Entry,
        now: Option<Timespec>,
    ) -> Result<Result<(), Errno>> {
        self.watcher.iter().try_for_each(|watcher| watcher.written(at))?;
        match entry {
            Entry::Dir(_) => Ok(self.live.make_folder(at).map(drop)),
            _ => self.live.place(&self.store, at, entry, now, Existing::Replace),
        }
    }

    /// The names in a writable folder.
    pub(super) fn list(&self, at: &str) -> Result<Vec<String>> {
        self.prepare(PathAccess::List, at)?;
        let Some(tree) = self.stand_in else { return self.live.list(at) };
        let Some(Entry::Dir(folder)) = self.store.entry_at(tree, at)? else {
            return Ok(Vec::new());
        };
        Ok(self.store.directory(folder)?.entries.keys().cloned().collect())
    }

    /// Whether `at` is in a folder that the action can write.
    pub fn is_writable(&self, at: &str) -> bool {
        self.exec_root.is_writable(at)
    }

    /// Looks at a path in a writable folder. A file is stored; a folder is given as an empty one.
    pub(super) fn look(&self, at: &str) -> Result<Live> {
        if let Some(tree) = self.stand_in {
            return Ok(match self.store.entry_at(tree, at)? {
                Some(Entry::Dir(_)) => Live::Found(Entry::Dir(self.store.empty_tree())),
                other => other.map_or(Live::Missing, Live::Found),
            });
        }
        self.prepare(PathAccess::Exists, at)?;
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
        Ok(Live::Found(Entry::file_with_mode(digest, metadata.mode())))
    }

    /// The identity of the file `entry` at `at`, unless that has gone. A worker knows of no links, and
    /// gives all files in the writable folders one time.
    pub(super) fn identity(&self, at: &str, entry: &Entry) -> Option<Identity> {
        let class = match path::below(BUILD, at) {
            _ if self.is_writable(at) && self.stand_in.is_none() => {
                return Some(Identity::of(&self.live.locate(at).ok()?.metadata().ok()?));
            }
            _ if self.is_writable(at) => MtimeClass::Work,
            Some(_) => MtimeClass::Source,
            None => MtimeClass::System,
        };
        Some(Identity::of_input(class, entry))
    }

    pub(super) fn is_toolchain(&self, at: &str, entry: &Entry) -> Result<bool> {
        Ok(match (self.store.entry_at(self.toolchain, at)?, entry) {
            _ if self.is_writable(at) => false,
            (Some(Entry::Dir(_)), Entry::Dir(_)) => true,
            (own, _) => own.as_ref() == Some(entry),
        })
    }

    fn import(&self, at: &str, file: &std::fs::File) -> Result<Digest> {
        let (digest, stamp) = self.store.put_file(file)?;
        if let Some(stamp) = stamp {
            lock(&self.digests).insert(at.to_owned(), (stamp, digest));
        }
        Ok(digest)
    }
}
