//! Leases: what each process has used of the store. `gc` reads them to spare all that running builds
//! rely on, and to tell how long ago everything else was needed.
//!
//! Before a process first looks for a blob or makes one, it appends the blob to its lease file, and then
//! takes and releases the gc lock, shared. `gc` removes files only while it holds that lock exclusively,
//! and reads the lease files after taking it. So a blob is either spared, or gone before it was looked for.

mod outputs;
mod past;

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use outputs::OutputRecord;
pub use past::{Past, Time, is_held, merge, modified, now, words};

use crate::scratch::{ProcessFolder, TMP};
use crate::{Digest, DigestFunction, Result, lock};

/// The folder of lease files. Its own lock is the gc lock. The number is the format's version.
pub const LEASES: &str = "uses.1";
/// How many lease files gather before the next process merges them.
const MOST_FILES: usize = 32;

/// The first eight bytes of a hash. It stands for the blob, the result, the toolchain and the log of
/// that hash at once. Two hashes that share one are merely kept together.
pub type Id = u64;

pub fn id(hash: &[u8; 32]) -> Id {
    hash[..8].iter().fold(0, |id, byte| id << 8 | Id::from(*byte))
}

pub fn id_of_path(path: &Path) -> Id {
    id(&DigestFunction::Blake3.hash(path.as_os_str().as_bytes()).hash)
}

/// The lock, not yet taken, of whoever removes from the store at `root` or merges its lease files.
pub fn maintenance_lock(root: &Path) -> Result<File> {
    fs_err::create_dir_all(root.join(TMP))?;
    Ok(fs_err::File::open(root.join(TMP))?.into_file())
}

/// This process's lease file: the time of its start and then each [`Id`], as big-endian words. The file
/// is locked while the process lives, and its modification time is the time of all its uses.
pub struct Leases {
    root: PathBuf,
    scratch: PathBuf,
    state: Mutex<State>,
}

struct State {
    file: File,
    gc_lock: File,
    /// False once a write has failed. The gc lock is then kept, so that nothing at all is removed.
    is_complete: bool,
    seen: HashSet<Id>,
    results: Vec<Id>,
    outputs: Vec<Id>,
}

impl Leases {
    pub fn start(root: &Path, process: &ProcessFolder) -> Result<Self> {
        let folder = root.join(LEASES);
        let new = process.path().join("leases");
        fs_err::create_dir_all(&folder)?;
        let mut state = State {
            file: fs_err::File::create_new(&new)?.into_file(),
            gc_lock: fs_err::File::open(&folder)?.into_file(),
            is_complete: true,
            seen: HashSet::new(),
            results: Vec::new(),
            outputs: Vec::new(),
        };
        state.file.lock()?;
        state.append(&[modified(&state.file.metadata()?)]);
        let name = format!("{}-{}", modified(&state.file.metadata()?), process.name());
        fs_err::rename(new, folder.join(name))?;

        if fs_err::read_dir(&folder)?.nth(MOST_FILES).is_some()
            && let Ok(alone) = maintenance_lock(root)
            && alone.try_lock().is_ok()
        {
            // Files that stay apart only take more room.
            let _ = merge(root, process.path(), |_| true);
        }
        Ok(Self { root: root.to_owned(), scratch: process.path().into(), state: Mutex::new(state) })
    }

    /// Keeps the blob, toolchain and log of `digest` for as long as this process lives.
    pub fn take(&self, digest: Digest) {
        lock(&self.state).note([id(&digest.hash)]);
    }

    /// Does the same for many, with one write.
    pub fn take_all(&self, digests: impl IntoIterator<Item = Digest>) {
        lock(&self.state).note(digests.into_iter().map(|digest| id(&digest.hash)));
    }

    /// Keeps the results of the actions `keys` too, with all their files.
    pub fn take_results(&self, keys: impl IntoIterator<Item = Digest>) {
        let ids: Vec<_> = keys.into_iter().map(|key| id(&key.hash)).collect();
        let mut state = lock(&self.state);
        state.results.extend(&ids);
        state.note(ids);
    }

    /// Whether all leases could be written. If not, this process holds the gc lock until it ends.
    pub fn are_complete(&self) -> bool {
        lock(&self.state).is_complete
    }

    /// Says that `folder` is an output which this process's results lead to.
    pub fn note_output(&self, folder: &Path) {
        let id = id_of_path(folder);
        lock(&self.state).outputs.push(id);
    }
}

impl State {
    fn note(&mut self, ids: impl IntoIterator<Item = Id>) {
        let new: Vec<_> = ids.into_iter().filter(|id| self.seen.insert(*id)).collect();
        self.append(&new);
    }

    fn append(&mut self, words: &[u64]) {
        if !self.is_complete || words.is_empty() {
            return;
        }
        let bytes: Vec<_> = words.iter().map(|word| word.to_be_bytes()).collect();
        self.is_complete = self.file.write_all(bytes.as_flattened()).is_ok();
        // The store's own lock has shown that locks work here, so only a signal makes one fail.
        while self
            .gc_lock
            .lock_shared()
            .is_err_and(|it| it.kind() == std::io::ErrorKind::Interrupted)
        {}
        if self.is_complete {
            let _ = self.gc_lock.unlock();
        }
    }
}

impl Drop for Leases {
    fn drop(&mut self) {
        let state = &mut *lock(&self.state);
        let mut outputs = std::mem::take(&mut state.outputs);
        outputs.sort_unstable();
        outputs.dedup();
        if !outputs.is_empty() {
            // Without it, these results are only kept for as long as any others.
            let results = std::mem::take(&mut state.results);
            let _ = OutputRecord { outputs, results }.write(&self.root, &self.scratch);
        }
        // A child that another thread has just forked would hold the lock for a moment longer.
        let _ = state.file.unlock();
    }
}
