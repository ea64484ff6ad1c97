//! The results that wait to go to the remote cache, and the loops that send them during a build.
//!
//! Each lane sends one batch at a time, of whatever has gathered meanwhile. Nested steps have lanes
//! of their own, so that no large output holds them up, and all of one manifest share a lane, so that
//! their updates of it do not undo each other.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use hbuild_exec::events::{Event, Listener};
use hbuild_exec::threads::on_disk;
use hbuild_store::action::ResultId;
use hbuild_store::{Digest, Result, lock};

use super::upload::upload;
use super::{ActionCache, Origin, Remote};

/// How many lanes nested steps have, and how many other actions have.
const LANES: usize = 4;
const BATCH: usize = 128;
/// How often a result goes to a cache that answers but does not take it. It may have evicted the
/// blobs at once, or restarted.
const ATTEMPTS: u8 = 3;
/// How long a cache is assumed to keep what it was sent.
const KEPT: Duration = Duration::from_secs(60 * 60);
const PAUSE: Duration = Duration::from_secs(1);

/// One result to send.
#[derive(Clone, Copy)]
pub struct Queued {
    pub id: ResultId,
    /// Whether the action has just run. An older result leaves what the cache has in place.
    pub is_new: bool,
    attempts: u8,
}

#[derive(Default)]
pub struct UploadQueue {
    lanes: [Lane; 2 * LANES],
    /// How many results are in the lanes or under way.
    waiting: AtomicUsize,
    /// The results that have been in the lanes.
    seen: Mutex<HashSet<Digest>>,
}

#[derive(Default)]
struct Lane {
    results: Mutex<VecDeque<Queued>>,
    filled: Notify,
}

impl UploadQueue {
    /// `has_trees` says that the result may be a whole action's, whatever its key.
    pub fn push(&self, id: ResultId, is_new: bool, has_trees: bool) {
        if !lock(&self.seen).insert(id.key) && !is_new {
            return;
        }
        let number = usize::from(id.manifest.map_or(id.key, |entry| entry.key).hash[0]) % LANES;
        let is_nested = id.manifest.is_some() && !has_trees;
        let lane = &self.lanes[if is_nested { number } else { number + LANES }];
        self.waiting.fetch_add(1, Ordering::Relaxed);
        lock(&lane.results).push_back(Queued { id, is_new, attempts: 0 });
        lane.filled.notify_one();
    }

    fn report(&self, listener: &dyn Listener) {
        if let waiting @ 1.. = self.waiting.load(Ordering::Relaxed) {
            listener.on(Event::UploadsPending(waiting));
        }
    }
}

impl ActionCache {
    /// Queues a result that an earlier build made here, and its parts, unless it was sent lately.
    pub(crate) async fn offer(&self, id: ResultId, origin: &Origin) -> Result<()> {
        let Some(remote) = self.writable_remote(id).filter(|_| origin.is_local()) else {
            return Ok(());
        };
        let index = self.store.index();
        on_disk(|| {
            if !index.was_sent(&remote.name, id.key, KEPT)? {
                let parts = index.parts(self.store.function(), id.key)?;
                parts.into_iter().chain([id]).for_each(|id| remote.queue.push(id, false, false));
            }
            Ok(())
        })
        .await
    }
}

/// Sends results while `build` runs, and after it until all are sent or the cache does not answer.
pub async fn while_uploading<T>(
    cache: &Arc<ActionCache>,
    listener: &Arc<dyn Listener>,
    build: impl Future<Output = T>,
) -> T {
    let Some(remote) = &cache.remote else { return build.await };
    let (finish, finished) = watch::channel(false);
    let drain = |lane| drain(cache.clone(), lane, listener.clone(), finished.clone());
    let lanes: JoinSet<_> = (0..remote.queue.lanes.len()).map(drain).collect();
    let built = build.await;
    finish.send_replace(true);
    remote.queue.report(&**listener);
    lanes.join_all().await;
    built
}

async fn drain(
    cache: Arc<ActionCache>,
    lane: usize,
    listener: Arc<dyn Listener>,
    mut finished: watch::Receiver<bool>,
) {
    let Some(remote) = &cache.remote else { return };
    let lane = &remote.queue.lanes[lane];
    loop {
        let is_finished = *finished.borrow_and_update();
        let batch: Vec<_> = {
            let mut results = lock(&lane.results);
            let size = results.len().min(BATCH);
            results.drain(..size).collect()
        };
        if batch.is_empty() {
            if is_finished {
                return;
            }
            tokio::select! {
                () = lane.filled.notified() => continue,
                _ = finished.changed() => continue,
            }
        }

        let size = batch.len();
        let (left, is_reachable) = attempt(&cache, remote, batch).await;
        remote.queue.waiting.fetch_sub(size - left.len(), Ordering::Relaxed);
        lock(&lane.results).extend(left);
        if *finished.borrow() {
            remote.queue.report(&*listener);
            if !is_reachable {
                return;
            }
        } else if !is_reachable {
            let _ = tokio::time::timeout(PAUSE, finished.changed()).await;
        }
    }
}

/// Returns the results to send again, and whether the cache answers.
async fn attempt(cache: &ActionCache, remote: &Remote, batch: Vec<Queued>) -> (Vec<Queued>, bool) {
    if !remote.client.is_writable() {
        return (Vec::new(), true);
    } else if !remote.client.is_reachable().await {
        return (batch, false);
    }
    let mut left = upload(cache, remote, batch).await;
    if !left.is_empty() && !remote.client.is_reachable().await {
        return (left, false);
    }
    left.retain_mut(|queued| {
        queued.attempts += 1;
        queued.attempts < ATTEMPTS
    });
    (left, true)
}
