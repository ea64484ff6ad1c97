//! Turns a blob's slices into compressed, content-defined chunks.
//!
//! That is most of the work of a large upload, so it is done after the sender has its answer: when
//! the server is quiet, or when a client asks for the chunks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tonic::{Result, Status};

use super::Upload;
use crate::cache::Cache;
use crate::digest::Key;
use crate::store::Blob;

/// How many seconds a blob waits for the server to be quiet.
const PATIENCE: u32 = 60;

#[derive(Default)]
pub struct Recuts {
    /// A restart forgets these. Each is noted again when it is next read.
    waiting: Mutex<VecDeque<Key>>,
    turn: tokio::sync::Mutex<()>,
}

impl Recuts {
    /// Has a sliced blob recut in time.
    pub fn note(&self, key: Key) {
        let mut waiting = self.waiting();
        if !waiting.contains(&key) {
            waiting.push_back(key);
        }
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Key>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Recuts what is noted, for ever.
pub async fn recut_in_time(cache: Arc<Cache>) {
    let mut waited = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        waited = if cache.recuts.waiting().is_empty() { 0 } else { waited + 1 };
        if waited > PATIENCE || (waited > 1 && !cache.turns.is_streaming()) {
            let Some(key) = cache.recuts.waiting().pop_front() else { continue };
            // The blob was evicted, or the store has logged its failure.
            _ = recut(&cache, key).await;
        }
    }
}

/// The blob `key`, which is then not sliced unless it was just uploaded again.
pub async fn recut(cache: &Arc<Cache>, key: Key) -> Result<Blob> {
    let gone = || Status::not_found("the blob is no longer in the cache");
    let find = || cache.run(move |store| store.visit().find(key)?.ok_or_else(gone));
    let _turn = cache.recuts.turn.lock().await;
    let blob = find().await?;
    if !blob.is_sliced() {
        return Ok(blob);
    }
    let mut upload = Upload::in_chunks(cache.clone(), key.scope(), key.digest(blob.size));
    for (slice, _) in blob.pieces() {
        upload.write(&cache.run(move |store| store.load(&slice)?.into_plain()).await?).await?;
    }
    upload.finish().await?;
    find().await
}
