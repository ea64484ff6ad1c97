//! The local store: blobs by digest, and an index.
//!
//! Many processes can share one. Nothing appears under its final name until it is complete, and
//! content is checked against its digest whenever it is read, so damage is found, never used.

mod blobs;
mod convert;
mod paths;
mod trees;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

pub(crate) use blobs::blob_path;
pub use blobs::{Incoming, Reader};

use crate::action::Command;
use crate::files::lock_folder;
use crate::growth::Growth;
use crate::index::Index;
use crate::leases::Leases;
use crate::scratch::{self, ProcessFolder};
use crate::{Digest, DigestFunction, Result, Scratch, lock};

/// The folder of this format. A later format gets its own, and reads or migrates this one.
pub const FORMAT: &str = "v1";

/// Tells the time, which decides whether a file is old enough for its stamp to be trusted.
pub type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

/// An open store.
pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) function: DigestFunction,
    pub(crate) index: Index,
    /// It writes in `process` as it is dropped, so it comes first.
    pub(crate) leases: Leases,
    pub(crate) process: ProcessFolder,
    pub(crate) growth: Growth,
    /// The locks that say which materialized toolchains this process mounts.
    pub(crate) mounted: Mutex<Vec<File>>,
    pub(crate) clock: Clock,
    directories: Mutex<trees::DirectoryCache>,
    is_verifying: AtomicBool,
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
            let index = Index::open(&root, true)?;
            let process = ProcessFolder::start(&root)?;
            drop(alone);
            Ok(Self {
                leases: Leases::start(&root, &process)?,
                growth: Growth::new(&root),
                root,
                function,
                index,
                process,
                mounted: Mutex::default(),
                clock: Arc::new(SystemTime::now),
                directories: Mutex::default(),
                is_verifying: AtomicBool::new(false),
            })
        };
        open().map_err(|error| match error.context("cannot open the store") {
            error if error.hint.is_some() => error,
            error => error
                .with_hint("choose a folder that you can write with `--store DIR` or HBUILD_STORE"),
        })
    }

    /// Makes it name content by `function`, as a remote cache may demand.
    pub fn with_function(self, function: DigestFunction) -> Self {
        Self { function, ..self }
    }

    /// Makes it take the time from `clock`.
    pub fn with_clock(self, clock: Clock) -> Self {
        Self { clock, ..self }
    }

    /// The digest function of this invocation.
    pub fn function(&self) -> DigestFunction {
        self.function
    }

    /// The folder that was opened, without symlinks.
    pub fn folder(&self) -> &Path {
        self.root.parent().unwrap_or(&self.root)
    }

    /// The index. Take a [lease](Self::lease_results) on a result before asking for it.
    pub fn index(&self) -> &Index {
        &self.index
    }

    /// A fresh folder on the store's disk.
    pub fn scratch(&self) -> Result<Scratch> {
        self.process.scratch()
    }

    /// A fresh name on the store's disk, with nothing there yet.
    pub fn scratch_name(&self) -> Scratch {
        self.process.name_scratch()
    }

    /// Stores the messages of the action that runs `command` in the tree `root`, and returns its key.
    pub fn put_action(&self, command: &Command, root: Digest) -> Result<Digest> {
        let [command, action] = command.encode(self.function, root);
        self.put_bytes(&command)?;
        self.put_bytes(&action)
    }

    /// Keeps the results of these actions, and their files, from `gc` while this store is open.
    pub fn lease_results(&self, keys: impl IntoIterator<Item = Digest>) {
        self.leases.take_results(keys);
    }

    /// From now on, reads every blob before counting it as present, which is what a build does once
    /// it has met damage. Returns false if that was so already.
    pub fn start_verifying(&self) -> bool {
        *lock(&self.directories) = Default::default();
        !self.is_verifying.swap(true, Ordering::Relaxed)
    }

    /// Whether [`Self::start_verifying`] has been called.
    pub fn is_verifying(&self) -> bool {
        self.is_verifying.load(Ordering::Relaxed)
    }
}
