//! The local store: blobs by digest, and an index of results.
//!
//! Many processes can share one. Nothing appears under its final name until it is complete, and
//! content is checked against its digest whenever it is read, so damage is found, never used.

mod blobs;
mod chunks;
mod convert;
mod drafts;
mod import;
mod index;
mod layout;
mod mappings;
mod memos;
mod new_file;
mod records;
mod removal;
mod scratch;
mod sources;
mod spares;
mod stamps;
pub mod upkeep;
mod uses;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use blobs::Incoming;
pub(crate) use drafts::{Draft, Shown};
pub(crate) use import::open;
pub(crate) use index::{HINTS, History};
pub(crate) use layout::{Tier, close_folder, make_folder, make_private_folder};
pub(crate) use mappings::hides_writes;
pub use scratch::Scratch;
pub(crate) use stamps::{Stamp, Survey};

use crate::sharing::{Remote, Trust};
use crate::{Digest, DigestFunction, Directory, Listener, Result};

/// The folder of this format. A later format gets its own, and reads or migrates this one.
const FORMAT: &str = "v1";
/// How many entries of decoded folders are kept in memory.
const CACHED_ENTRIES: usize = 200_000;

/// An open store.
pub struct Store {
    root: PathBuf,
    pub(crate) function: DigestFunction,
    pub(crate) remote: Option<Remote>,
    pub(crate) trust: Trust,
    index: index::Index,
    /// It writes in the session's folder as it is dropped, so it comes first.
    uses: uses::Uses,
    session: scratch::Session,
    spares: Mutex<spares::Spares>,
    /// The locks that say which layouts this process mounts.
    mounted: Mutex<Vec<File>>,
    /// For how long a check of a layout, by any process, spares this one its own.
    layout_check_lasts: Duration,
    directories: Mutex<DirectoryCache>,
    /// Those of the actions that are running.
    drafts: Mutex<Vec<Arc<Draft>>>,
    careful: AtomicBool,
    /// Whether a result that was found or filed rests on an executor that is not trusted.
    pub(crate) met_executor: AtomicBool,
}

#[derive(Default)]
struct DirectoryCache {
    decoded: HashMap<Digest, Arc<Directory>>,
    entries: usize,
}

impl Store {
    /// Opens the store in `folder`, making it if need be.
    pub fn open(folder: &Path, function: DigestFunction) -> Result<Self> {
        let open = || -> Result<Self> {
            fs_err::create_dir_all(folder.join(FORMAT))?;
            let root = fs_err::canonicalize(folder.join(FORMAT))?;
            // What killed processes left goes first, since it may be what fills the disk.
            scratch::sweep(&root)?;
            let alone = lock_folder(&root)?;
            let (index, session) =
                (index::Index::open(&root, true)?, scratch::Session::start(&root)?);
            drop(alone);
            let uses = uses::Uses::start(&root, &session)?;
            Ok(Self {
                root,
                function,
                remote: None,
                trust: Trust::default(),
                index,
                uses,
                session,
                spares: Mutex::default(),
                mounted: Mutex::default(),
                layout_check_lasts: Duration::ZERO,
                directories: Mutex::default(),
                drafts: Mutex::default(),
                careful: AtomicBool::new(false),
                met_executor: AtomicBool::new(false),
            })
        };
        open().map_err(|error| match error.context("cannot open the store") {
            error if error.hint.is_some() => error,
            error => error
                .with_hint("choose a folder that you can write with `--store DIR` or HBUILD_STORE"),
        })
    }

    /// The digest function of this invocation.
    pub fn function(&self) -> DigestFunction {
        self.function
    }

    /// The folder that was opened, without symlinks.
    pub fn folder(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    /// A fresh folder on the store's disk.
    pub fn scratch(&self) -> Result<Scratch> {
        self.session.scratch()
    }

    /// A fresh name on the store's disk, with nothing there yet.
    pub(crate) fn scratch_name(&self) -> Scratch {
        self.session.name_scratch()
    }

    /// Stores one folder of a tree.
    pub fn put_directory(&self, directory: &Directory) -> Result<Digest> {
        self.put_bytes(&directory.encode())
    }

    /// The tree with nothing in it, which every store holds.
    pub fn empty_tree(&self) -> Digest {
        self.function.hash(&[])
    }

    /// Reads one folder of a tree, from the remote cache if need be.
    pub fn directory(&self, digest: Digest) -> Result<Arc<Directory>> {
        if let Some(directory) = lock(&self.directories).decoded.get(&digest) {
            return Ok(directory.clone());
        }
        let read = || {
            if self.remote.is_some() {
                self.fetch_messages(&[digest])?;
            }
            self.read(digest)
        };
        let message = self.shown(digest).map_or_else(read, Ok)?;
        let directory = Arc::new(Directory::decode(&message).ok_or_else(|| self.damaged(digest))?);
        let mut cache = lock(&self.directories);
        cache.entries += directory.entries.len() + 1;
        if cache.entries > CACHED_ENTRIES {
            *cache = DirectoryCache::default();
        }
        cache.decoded.insert(digest, directory.clone());
        Ok(directory)
    }

    pub(crate) fn index(&self) -> &index::Index {
        &self.index
    }

    /// Keeps the result of the action `key` from collection. It must come before the index is asked
    /// or told.
    pub(crate) fn use_result(&self, key: Digest) {
        self.use_results([key]);
    }

    pub(crate) fn use_results(&self, keys: impl IntoIterator<Item = Digest>) {
        self.uses.note_results(keys);
    }

    /// Tells `listener` if the index had to be replaced since the last call.
    pub(crate) fn report_repairs(&self, listener: &dyn Listener) {
        if let Some(damage) = self.index.take_repairs().first() {
            listener.warn(&format!(
                "the store's index was damaged ({damage}) and has been replaced; \
                 results that could not be saved are built again"
            ));
        }
    }

    /// From now on, reads every blob before counting it as present. Returns false if that was so
    /// already. Ordinarily only the top of a tree is looked at, which keeps hits cheap.
    pub(crate) fn become_careful(&self) -> bool {
        *lock(&self.directories) = DirectoryCache::default();
        !self.careful.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn is_careful(&self) -> bool {
        self.careful.load(Ordering::Relaxed)
    }

    /// The part of an area of the store that is named by this digest function.
    fn area(&self, area: &str) -> PathBuf {
        self.root.join(area).join(self.function.name())
    }

    /// The file that a test locks while it has the GPUs.
    pub(crate) fn gpu_lock(&self) -> PathBuf {
        self.root.join("gpu.lock")
    }

    /// Where the whole output of the failed action `key` is kept.
    pub(crate) fn log_path(&self, key: Digest) -> Result<PathBuf> {
        let folder = self.root.join("logs");
        fs_err::create_dir_all(&folder)?;
        Ok(folder.join(format!("{:.16}.log", key.to_string())))
    }
}

/// Waits for the lock of a folder. That of the store's root is held only briefly, by a process that
/// opens the index or starts a session.
fn lock_folder(folder: &Path) -> Result<File> {
    let lock = fs_err::File::open(folder)?.into_file();
    lock.lock()?;
    Ok(lock)
}

/// Locks a mutex whose data stays valid even if a holder panicked.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
