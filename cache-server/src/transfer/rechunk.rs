//! Turns a blob's slices into compressed, content-defined chunks.
//!
//! That is most of the work of a large upload, so it is done after the upload has been
//! acknowledged: when no large stream is running, or when a client asks for the chunks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tonic::{Result, Status};

use super::Upload;
use crate::cache::Cache;
use crate::digest::Key;
use crate::store::Blob;
use crate::sync::lock;

/// How many seconds a blob waits for large streams to end, before it is rechunked anyway.
const MAX_DELAY: u32 = 60;

#[derive(Default)]
pub struct RechunkQueue {
    /// A restart forgets these. Each is queued again when it is next read.
    waiting: Mutex<VecDeque<Key>>,
    running: tokio::sync::Mutex<()>,
}

impl RechunkQueue {
    /// Queues a sliced blob for rechunking.
    pub fn push(&self, key: Key) {
        let mut waiting = lock(&self.waiting);
        if !waiting.contains(&key) {
            waiting.push_back(key);
        }
    }
}

/// Works through the queue, for ever.
pub async fn rechunk_in_background(cache: Arc<Cache>) {
    let mut waited = 0;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        waited = if lock(&cache.rechunk_queue.waiting).is_empty() { 0 } else { waited + 1 };
        if waited > MAX_DELAY || (waited > 1 && !cache.permits.is_streaming()) {
            let Some(key) = lock(&cache.rechunk_queue.waiting).pop_front() else { continue };
            // The blob was evicted, or the store has logged its failure.
            _ = rechunk(&cache, key).await;
        }
    }
}

/// The blob `key`, which is then not sliced unless it was just uploaded again.
pub async fn rechunk(cache: &Arc<Cache>, key: Key) -> Result<Blob> {
    let gone = || Status::not_found("the blob is no longer in the cache");
    let find = || cache.run(move |store| store.lookup().find(key)?.ok_or_else(gone));
    let _running = cache.rechunk_queue.running.lock().await;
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
