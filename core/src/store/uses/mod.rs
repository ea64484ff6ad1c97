//! What each process has used of the store. Collection reads it to spare all that running builds
//! rely on, and to tell how long ago everything else was needed.
//!
//! The invariant: a process writes a thing into its trace and then passes the gate, before it first
//! looks for the thing or makes it. Collection removes only while it has the gate shut, and reads
//! the traces after shutting it. So a thing is either spared, or gone before it was looked for.

mod outputs;
mod past;

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub(super) use outputs::Receipt;
pub(super) use past::{Past, Time, is_held, merge, modified, words};

use super::lock;
use super::scratch::Session;
use crate::{Digest, DigestFunction, Result};

/// The folder of traces, whose lock is the gate. The number is the format's version.
pub(super) const TRACES: &str = "uses.1";
/// How many traces gather before the next process merges them.
const MOST_TRACES: usize = 32;

/// The first eight bytes of a hash. It stands for the blob, the result, the layout and the log of
/// that hash at once. Two hashes that share one are merely kept together.
pub(super) type Id = u64;

pub(super) fn id(hash: &[u8; 32]) -> Id {
    hash[..8].iter().fold(0, |id, byte| id << 8 | Id::from(*byte))
}

pub(super) fn id_of_path(path: &Path) -> Id {
    id(&DigestFunction::Blake3.hash(path.as_os_str().as_bytes()).hash)
}

/// This process's trace: the time of its start and then each [`Id`], as big-endian words. The file
/// is locked while the process lives, and its modification time is the time of all its uses.
pub(super) struct Uses {
    root: PathBuf,
    scratch: PathBuf,
    state: Mutex<State>,
}

struct State {
    trace: File,
    gate: File,
    /// False once a write has failed. The gate is then held open, so nothing at all is removed.
    is_complete: bool,
    seen: HashSet<Id>,
    results: Vec<Id>,
    outputs: Vec<Id>,
}

impl Uses {
    pub fn start(root: &Path, session: &Session) -> Result<Self> {
        let (folder, new) = (root.join(TRACES), session.path().join("trace"));
        fs_err::create_dir_all(&folder)?;
        let mut state = State {
            trace: fs_err::File::create_new(&new)?.into_file(),
            gate: fs_err::File::open(&folder)?.into_file(),
            is_complete: true,
            seen: HashSet::new(),
            results: Vec::new(),
            outputs: Vec::new(),
        };
        state.trace.lock()?;
        state.append(&[modified(&state.trace.metadata()?)]);
        let name = format!("{}-{}", modified(&state.trace.metadata()?), session.name());
        fs_err::rename(new, folder.join(name))?;

        if fs_err::read_dir(&folder)?.nth(MOST_TRACES).is_some()
            && let Ok(turn) = super::upkeep::turn(root)
            && turn.try_lock().is_ok()
        {
            // Traces that stay apart only take more room.
            let _ = merge(root, session.path(), |_| true);
        }
        Ok(Self { root: root.to_owned(), scratch: session.path().into(), state: Mutex::new(state) })
    }

    /// Keeps the blob, layout and log of `digest` for as long as this process lives.
    pub fn note(&self, digest: Digest) {
        lock(&self.state).note([id(&digest.hash)]);
    }

    /// Keeps the results of the actions `keys` too, with all their files.
    pub fn note_results(&self, keys: impl IntoIterator<Item = Digest>) {
        let ids: Vec<_> = keys.into_iter().map(|key| id(&key.hash)).collect();
        let mut state = lock(&self.state);
        state.results.extend(&ids);
        state.note(ids);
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
        self.is_complete = self.trace.write_all(bytes.as_flattened()).is_ok();
        // The store's own lock has shown that locks work here, so only a signal makes one fail.
        while self.gate.lock_shared().is_err_and(|it| it.kind() == std::io::ErrorKind::Interrupted)
        {
        }
        if self.is_complete {
            let _ = self.gate.unlock();
        }
    }
}

impl Drop for Uses {
    fn drop(&mut self) {
        let state = &mut *lock(&self.state);
        let mut outputs = std::mem::take(&mut state.outputs);
        outputs.sort_unstable();
        outputs.dedup();
        if !outputs.is_empty() {
            // Without it, these results are only kept for as long as any others.
            let results = std::mem::take(&mut state.results);
            let _ = Receipt { outputs, results }.write(&self.root, &self.scratch);
        }
        // A child that another thread has just forked would hold the lock for a moment longer.
        let _ = state.trace.unlock();
    }
}
