//! Action locks, which let equal actions run one after another, in this process and across all that
//! share the store. The second then finds the result of the first.
//!
//! They only save work. Two equal actions that run at once still give a sound store.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use hbuild_exec::Request;
use hbuild_sandbox::lock_byte;
use hbuild_store::{Digest, Store, lock};
use tokio::sync::OwnedMutexGuard;

/// A thread that waits for a file lock cannot be interrupted, so the lock is polled for.
const POLL: Duration = Duration::from_millis(25);
/// A longer wait is named, or it would look like a hang.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct ActionLocks {
    in_process: Mutex<HashMap<Digest, Weak<tokio::sync::Mutex<()>>>>,
    file: Option<File>,
}

/// Holds other processes off an action, until dropped. It is a lock on one byte of a file.
pub struct ProcessLock<'a>(Option<&'a File>, u64);

impl ActionLocks {
    pub fn new(store: &Store) -> Self {
        let file = File::options().create(true).append(true).open(store.action_locks()).ok();
        Self { in_process: Mutex::default(), file }
    }

    /// Waits until no equal action is under way in this process, and holds others off.
    pub async fn in_process(&self, key: Digest) -> OwnedMutexGuard<()> {
        let mutex = {
            let mut mutexes = lock(&self.in_process);
            if mutexes.len() == mutexes.capacity() {
                mutexes.retain(|_, mutex| mutex.strong_count() > 0);
            }
            let mutex = mutexes.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            mutexes.insert(key, Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }

    /// Locks `key`, unless another process has. The caller must hold [`Self::in_process`].
    pub fn try_across_processes(&self, key: Digest) -> Option<ProcessLock<'_>> {
        let at = u64::from_le_bytes(std::array::from_fn(|index| key.hash[index]));
        match self.file.as_ref().map(|file| lock_byte(file, at, true)) {
            Some(Ok(false)) => None,
            Some(Ok(true)) => Some(ProcessLock(self.file.as_ref(), at)),
            // The store's filesystem has no such locks.
            _ => Some(ProcessLock(None, at)),
        }
    }

    /// Waits until no other process has `key` locked.
    pub async fn wait_for(&self, key: Digest, request: &Request) {
        let mut warn_at = Some(Instant::now() + PATIENCE);
        while self.try_across_processes(key).is_none() {
            if warn_at.take_if(|time| *time < Instant::now()).is_some() {
                let label = &request.step.label;
                request
                    .listener
                    .warn(&format!("waiting for another hbuild, which is building {label}"));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Drop for ProcessLock<'_> {
    fn drop(&mut self) {
        if let Some(file) = self.0 {
            // At worst, others wait until this process ends.
            let _ = lock_byte(file, self.1, false);
        }
    }
}
