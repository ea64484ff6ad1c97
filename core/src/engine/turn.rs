//! Lets equal actions take turns, in this process and across all that share the store.
//!
//! Turns only save work. Two equal actions that run at once still give a sound store.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use hbuild_sandbox::lock_byte;
use tokio::sync::OwnedMutexGuard;

use super::Engine;
use crate::store::lock;
use crate::{Digest, Step};

/// A thread that waits for a lock cannot be interrupted, so a turn is polled for.
const POLL: Duration = Duration::from_millis(25);
/// A longer wait is named, or it would look like a hang.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Turns {
    here: Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>,
    file: OnceLock<Option<Arc<File>>>,
}

/// Holds other processes off an action, until dropped.
pub struct Turn(Option<Arc<File>>, u64);

impl Engine {
    /// Waits until no equal action is under way in this process, and holds others off.
    pub(crate) async fn exclusive(&self, key: Digest) -> OwnedMutexGuard<()> {
        let gate = {
            let mut gates = lock(&self.turns.here);
            if gates.len() == gates.capacity() {
                gates.retain(|_, gate| gate.strong_count() > 0);
            }
            let gate = gates.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            gates.insert(key, Arc::downgrade(&gate));
            gate
        };
        gate.lock_owned().await
    }

    /// The turn of `key`, unless another process has it. The caller must hold [`Self::exclusive`].
    pub(super) fn try_turn(&self, key: Digest) -> Option<Turn> {
        let file = self.turns.file.get_or_init(|| {
            let path = self.store.turns_file();
            File::options().create(true).append(true).open(path).ok().map(Arc::new)
        });
        let at = u64::from_le_bytes(std::array::from_fn(|index| key.hash[index]));
        match file.as_ref().map(|file| lock_byte(file, at, true)) {
            Some(Ok(false)) => None,
            Some(Ok(true)) => Some(Turn(file.clone(), at)),
            // The store's filesystem has no such locks.
            _ => Some(Turn(None, at)),
        }
    }

    /// Waits for the turn of `key`. The result may be in the store by then.
    pub(super) async fn turn(&self, step: &Step, key: Digest) -> Turn {
        let mut warn_at = Some(Instant::now() + PATIENCE);
        loop {
            if let Some(turn) = self.try_turn(key) {
                return turn;
            }
            if warn_at.take_if(|time| *time < Instant::now()).is_some() {
                let label = &step.label;
                self.listener
                    .warn(&format!("waiting for another hbuild, which is building {label}"));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            // At worst, others wait until this process ends.
            let _ = lock_byte(file, self.1, false);
        }
    }
}
