//! What those who inspect a build ask of the engine: to run more than it must, or nothing.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use hbuild_sandbox::{Grants, HostVariation};

use super::{Engine, stopped};
use crate::store::lock;
use crate::{Digest, Note, Result, Step};

#[derive(Default)]
pub struct Audit {
    reruns: Mutex<HashSet<Digest>>,
    disguise: OnceLock<HostVariation>,
    repeats: OnceLock<HashSet<String>>,
    is_dry: AtomicBool,
}

impl Engine {
    /// Makes the actions with these keys run once more, though they are cached.
    pub fn rerun(&self, keys: impl IntoIterator<Item = Digest>) {
        self.store.forget_memos();
        lock(&self.audit.reruns).extend(keys);
    }

    /// Makes actions see `cpus` processors and folders listed backwards, and start no more jobs
    /// than can run. None of that is in a key.
    pub fn disguise_host(&self, cpus: usize) {
        self.audit.disguise.get_or_init(|| HostVariation { cpus });
    }

    /// Makes the actions of these targets that can call compilers run though they are cached, and
    /// tell the listener of each call. Configure steps do not, and the calls can still be hits.
    pub fn repeat(&self, labels: impl IntoIterator<Item = String>) {
        self.store.forget_memos();
        self.audit.repeats.get_or_init(|| labels.into_iter().collect());
    }

    /// Makes tests run though they have passed before.
    pub fn rerun_tests(&self) {
        self.tests_again.store(true, Ordering::Relaxed);
    }

    /// Makes each miss end with [`Note::Missed`] and a stop, so that nothing runs.
    pub fn only_look_up(&self) {
        self.audit.is_dry.store(true, Ordering::Relaxed);
    }

    pub(crate) fn repeats(&self, label: &str) -> bool {
        self.audit.repeats.get().is_some_and(|labels| labels.contains(label))
    }

    pub(super) fn is_dry(&self) -> bool {
        self.audit.is_dry.load(Ordering::Relaxed)
    }

    /// Stops a step that was not found, if nothing may run.
    pub(super) fn allow_run(&self, step: &Step) -> Result<()> {
        if self.is_dry() {
            self.listener.noted(step, Note::Missed);
            return Err(stopped());
        }
        Ok(())
    }

    /// Whether a hit for `key` is to be passed over, this once.
    pub(crate) fn must_rerun(&self, key: Digest) -> bool {
        lock(&self.audit.reruns).remove(&key)
    }

    pub(crate) fn is_disguised(&self) -> bool {
        self.audit.disguise.get().is_some()
    }

    /// `grants`, for a sandbox of this build.
    pub(crate) fn grants(&self, grants: Grants) -> Grants {
        Grants { variation: self.audit.disguise.get().copied(), ..grants }
    }
}
