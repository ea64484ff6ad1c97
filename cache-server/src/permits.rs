//! Permits that limit the memory of batches and streams, and share it fairly between clients.
//!
//! A [slow](crate::rate) request releases its permit to the next in the queue and goes on, counted
//! against `--slow-memory`. When that is spent too, the slowest requests are dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::args::Limits;
use crate::connections::{ActiveRequest, Client, Connections};
use crate::rate::SLOW_LAG;
use crate::store::codec::MAX_PIECE;
use crate::sync::lock;

/// A buffer this small is no larger than the request's other costs.
const FREE_BUFFER: u64 = 64 << 10;
/// About what a stream of a large blob holds.
const TRANSFER_MEMORY: u64 = 4 << 20;
/// How far a request may lag and keep its permit. Clients on busy machines do stall briefly.
const MAX_LAG: Duration = Duration::from_secs(1);
/// For this long after any request has exceeded [`MAX_LAG`], the limit for all is [`SLOW_LAG`].
/// Otherwise each of many slow clients would block a permit for a whole second.
const STRICT_PERIOD: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The request that is being handled. The middleware sets it.
    pub static CURRENT_REQUEST: Arc<ActiveRequest>;
}

/// The right to use memory, until it is dropped.
#[derive(Default)]
pub struct Permit {
    _end: Option<oneshot::Sender<()>>,
}

pub struct Permits {
    /// In KiB.
    buffers: Queue,
    transfers: Queue,
    /// In KiB.
    slow_memory: Arc<Semaphore>,
    connections: Arc<Connections>,
    lag_limit: Arc<LagLimit>,
    limits: Limits,
}

impl Permits {
    pub fn new(limits: &Limits, connections: Arc<Connections>) -> Self {
        Self {
            buffers: Queue::new((limits.buffer_memory >> 10) as usize),
            transfers: Queue::new(limits.max_transfers as usize),
            slow_memory: Arc::new(Semaphore::new((limits.slow_memory >> 10) as usize)),
            connections,
            lag_limit: Arc::default(),
            limits: limits.clone(),
        }
    }

    /// Waits for a permit to hold a message of `size` bytes, both encoded and decoded. A request
    /// must not wait for one permit while it has another.
    pub async fn buffer(&self, size: u64) -> Permit {
        if size <= FREE_BUFFER {
            return Permit::default();
        }
        let memory = size.saturating_mul(2);
        self.take(&self.buffers, kib(memory.min(self.limits.buffer_memory)), memory).await
    }

    /// Waits for a permit to stream a blob of `size` bytes.
    pub async fn stream(&self, size: u64) -> Permit {
        if size <= MAX_PIECE as u64 {
            return self.buffer(size).await;
        }
        self.take(&self.transfers, 1, TRANSFER_MEMORY).await
    }

    /// Whether a large blob is on its way in or out at full speed.
    pub fn is_streaming(&self) -> bool {
        self.transfers.permits.available_permits() < self.limits.max_transfers as usize
    }

    async fn take(&self, queue: &Queue, permits: u32, memory: u64) -> Permit {
        let active = CURRENT_REQUEST.get();
        let acquired = queue.acquire(&active, permits).await;
        let share = kib(memory.min(self.limits.slow_memory));
        let slow_memory = self.slow_memory.clone();
        let connections = self.connections.clone();
        let lag_limit = self.lag_limit.clone();
        // The permit can be dropped later than the request, and must not keep it alive.
        let active = Arc::downgrade(&active);
        let (end, mut ended) = oneshot::channel();
        tokio::spawn(async move {
            while timeout(SLOW_LAG / 4, &mut ended).await.is_err() {
                let Some(active) =
                    active.upgrade().filter(|it| lag_limit.is_exceeded_by(it.meter.lag()))
                else {
                    continue;
                };
                if let Ok(share) = slow_memory.clone().try_acquire_many_owned(share) {
                    active.keep_slow_memory(share);
                    break;
                }
                connections.evict_slowest();
            }
            drop(acquired);
        });
        Permit { _end: Some(end) }
    }
}

/// When a request last lagged by more than [`MAX_LAG`].
#[derive(Default)]
struct LagLimit(Mutex<Option<Instant>>);

impl LagLimit {
    fn is_exceeded_by(&self, lag: Duration) -> bool {
        let mut last = lock(&self.0);
        if lag > MAX_LAG {
            *last = Some(Instant::now());
        }
        lag > SLOW_LAG && last.is_some_and(|time| time.elapsed() < STRICT_PERIOD)
    }
}

fn kib(bytes: u64) -> u32 {
    (bytes >> 10).min(1 << 20) as u32
}

/// Serves clients in rotation, and each client's connections in rotation. So one that sends a
/// thousand requests is ahead of another by one request, and not by a thousand.
struct Queue {
    permits: Arc<Semaphore>,
    clients: FairLocks<Client>,
    connections: FairLocks<u64>,
}

impl Queue {
    fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            clients: FairLocks(Mutex::default()),
            connections: FairLocks(Mutex::default()),
        }
    }

    async fn acquire(&self, active: &ActiveRequest, count: u32) -> OwnedSemaphorePermit {
        let _first_of_connection = self.connections.lock(active.connection.id).await;
        let _first_of_client = self.clients.lock(active.client).await;
        self.permits.clone().acquire_many_owned(count).await.expect("it is never closed")
    }
}

/// A first-come, first-served lock for each key.
struct FairLocks<K>(Mutex<BTreeMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K: Ord> FairLocks<K> {
    async fn lock(&self, key: K) -> tokio::sync::OwnedMutexGuard<()> {
        self.mutex(key).lock_owned().await
    }

    fn mutex(&self, key: K) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = lock(&self.0);
        locks.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            locks.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = Arc::default();
            locks.insert(key, Arc::downgrade(&mutex));
            mutex
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::{join, join_all};

    use super::*;

    #[tokio::test]
    async fn a_client_with_many_requests_delays_another_by_one() {
        let connections = Connections::new(100, Default::default());
        let queue = Queue::new(1);
        let order = Mutex::new(Vec::new());
        let request = async |token| {
            let active = connections.admit([127, 0, 0, 1].into()).unwrap().begin(token);
            let _permit = queue.acquire(&active, 1).await;
            lock(&order).push(token);
        };
        let taken = queue.permits.clone().acquire_owned().await;
        join(join_all([0, 0, 0, 0, 1].map(request)), async { drop(taken) }).await;
        assert_eq!(*lock(&order), [0, 1, 0, 0, 0]);
    }
}
