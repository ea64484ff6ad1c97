//! The results that wait to go to the remote cache, and the loops that send them during a build.
//!
//! Each lane sends one batch at a time, of whatever has gathered meanwhile. Nested steps have lanes
//! of their own, so that no large output holds them up, and all of one family share a lane, so that
//! their updates of its hints do not undo each other.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};

use super::publish::publish;
use super::{Filing, Origin, Remote};
use crate::engine::blocking;
use crate::store::lock;
use crate::{Digest, Listener, Result, Store};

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
pub struct Letter {
    pub filing: Filing,
    /// Whether the action has just run. An older result leaves what the cache has in place.
    pub is_new: bool,
    attempts: u8,
}

#[derive(Default)]
pub struct Outbox {
    lanes: [Lane; 2 * LANES],
    /// How many letters are in the lanes or under way.
    waiting: AtomicUsize,
    /// The results that have been in the lanes.
    seen: Mutex<HashSet<Digest>>,
}

#[derive(Default)]
struct Lane {
    letters: Mutex<VecDeque<Letter>>,
    filled: Notify,
}

impl Outbox {
    fn post(&self, filing: Filing, is_new: bool) {
        if !lock(&self.seen).insert(filing.key) && !is_new {
            return;
        }
        let lane = &self.lanes[match filing.hint {
            Some(hint) => usize::from(hint.family.hash[0]) % LANES,
            None => usize::from(filing.key.hash[0]) % LANES + LANES,
        }];
        self.waiting.fetch_add(1, Ordering::Relaxed);
        lock(&lane.letters).push_back(Letter { filing, is_new, attempts: 0 });
        lane.filled.notify_one();
    }
}

impl Store {
    /// Queues a result that has just been made.
    pub(super) fn send(&self, filing: Filing) {
        if let Some(remote) = self.writable_remote(filing) {
            remote.outbox.post(filing, true);
        }
    }

    /// Queues a result that an earlier build made here, and its parts, unless it was sent lately.
    pub(crate) fn offer(&self, filing: Filing, origin: &Origin) -> Result<()> {
        if let Some(remote) = self.writable_remote(filing)
            && origin.is_local()
            && !self.index().was_sent(&remote.name, filing.key, KEPT)?
        {
            let parts = self.index().parts(self.function(), filing.key)?.unwrap_or_default();
            parts.into_iter().chain([filing]).for_each(|filing| remote.outbox.post(filing, false));
        }
        Ok(())
    }

    pub(super) fn writable_remote(&self, filing: Filing) -> Option<&Remote> {
        self.remote_for(filing.sharing).filter(|remote| remote.cache.is_writable())
    }
}

/// Sends results while `build` runs, and after it until all are sent or the cache does not answer.
pub async fn while_uploading<T>(
    store: &Arc<Store>,
    listener: &dyn Listener,
    build: impl Future<Output = T>,
) -> T {
    let build = async {
        store.report_repairs(listener);
        let built = build.await;
        store.report_repairs(listener);
        built
    };
    let Some(remote) = &store.remote else { return build.await };
    let (finish, finished) = watch::channel(false);
    let tell = || match remote.outbox.waiting.load(Ordering::Relaxed) {
        waiting @ 1.. if *finished.borrow() => listener.uploading(waiting),
        _ => {}
    };
    let lanes =
        remote.outbox.lanes.iter().map(|lane| drain(store, remote, lane, finished.clone(), &tell));
    let build = async {
        let built = build.await;
        finish.send_replace(true);
        tell();
        built
    };
    tokio::join!(build, join_all(lanes)).0
}

async fn drain(
    store: &Arc<Store>,
    remote: &Remote,
    lane: &Lane,
    mut finished: watch::Receiver<bool>,
    tell: &(dyn Fn() + Sync),
) {
    loop {
        let is_finished = *finished.borrow_and_update();
        let batch: Vec<_> = {
            let mut letters = lock(&lane.letters);
            let size = letters.len().min(BATCH);
            letters.drain(..size).collect()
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

        let (size, store) = (batch.len(), store.clone());
        let (left, is_reachable) =
            blocking(move || Ok(attempt(&store, batch))).await.unwrap_or_default();
        remote.outbox.waiting.fetch_sub(size - left.len(), Ordering::Relaxed);
        lock(&lane.letters).extend(left);
        tell();
        if !is_reachable {
            if *finished.borrow() {
                return;
            }
            if tokio::time::timeout(PAUSE, finished.changed()).await.is_ok() {
                continue;
            }
        }
    }
}

/// Returns the letters to send again, and whether the cache answers.
fn attempt(store: &Store, batch: Vec<Letter>) -> (Vec<Letter>, bool) {
    let Some(remote) = store.remote.as_ref().filter(|remote| remote.cache.is_writable()) else {
        return (Vec::new(), true);
    };
    if !remote.cache.is_reachable() {
        return (batch, false);
    }
    let mut left = publish(store, remote, batch);
    if !left.is_empty() && !remote.cache.is_reachable() {
        return (left, false);
    }
    left.retain_mut(|letter| {
        letter.attempts += 1;
        letter.attempts < ATTEMPTS
    });
    (left, true)
}
