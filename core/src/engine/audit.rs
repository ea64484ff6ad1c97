//! What a check of reproducibility asks of the engine.

use std::collections::HashSet;
use std::sync::{Mutex, OnceLock};

use hbuild_sandbox::{Disguise, Grants};

use super::Engine;
use crate::Digest;
use crate::store::lock;

#[derive(Default)]
pub struct Audit {
    reruns: Mutex<HashSet<Digest>>,
    disguise: OnceLock<Disguise>,
}

impl Engine {
    /// Makes the actions with these keys run once more, though they are cached.
    pub fn rerun(&self, keys: impl IntoIterator<Item = Digest>) {
        lock(&self.audit.reruns).extend(keys);
    }

    /// Makes actions see `cpus` processors and folders listed backwards, and start no more jobs
    /// than can run. None of that is in a key.
    pub fn disguise_host(&self, cpus: usize) {
        self.audit.disguise.get_or_init(|| Disguise { cpus });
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
        Grants { disguise: self.audit.disguise.get().copied(), ..grants }
    }
}
