//! Requests take turns with the memory for batches and streams.
//!
//! A turn is for a client that keeps up. A [slow](crate::pace) request gives its turn to the next
//! in line and goes on, counted against a separate budget. When that is spent too, the slowest
//! requests are dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::timeout;

use crate::args::Limits;
use crate::connections::{Client, Connections, Exchange, lock};
use crate::pace::ALLOWANCE;
use crate::store::codec::MAX_PIECE;

/// A buffer this small is no larger than the request's other costs.
const FREE_BUFFER: u64 = 64 << 10;
/// About what a stream of a large blob holds.
const TRANSFER_MEMORY: u64 = 4 << 20;
/// How far a request may lag and keep its turn. Honest clients on busy machines stall for moments.
const PATIENCE: Duration = Duration::from_secs(1);
/// For this long after one has lagged so far, others get only [`ALLOWANCE`]. A crowd of slow
/// clients would otherwise cost a second each.
const IMPATIENCE: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The request that is being handled. The gate sets it.
    pub static EXCHANGE: Arc<Exchange>;
}

/// A turn to use memory, which ends when it is dropped.
#[derive(Default)]
pub struct Lease {
    _end: Option<oneshot::Sender<()>>,
}

pub struct Turns {
    /// In KiB.
    buffers: Queue,
    transfers: Queue,
    /// In KiB.
    slow_memory: Arc<Semaphore>,
    connections: Arc<Connections>,
    patience: Arc<Patience>,
    limits: Limits,
}

impl Turns {
    pub fn new(limits: &Limits, connections: Arc<Connections>) -> Self {
        Self {
            buffers: Queue::new((limits.buffer_memory >> 10) as usize),
            transfers: Queue::new(limits.max_transfers as usize),
            slow_memory: Arc::new(Semaphore::new((limits.slow_memory >> 10) as usize)),
            connections,
            patience: Arc::default(),
            limits: limits.clone(),
        }
    }

    /// Waits for a turn to hold a message of `size` bytes, both encoded and decoded. A request
    /// must not wait for one turn while it has another.
    pub async fn buffer(&self, size: u64) -> Lease {
        if size <= FREE_BUFFER {
            return Lease::default();
        }
        let memory = size.saturating_mul(2);
        self.take(&self.buffers, kib(memory.min(self.limits.buffer_memory)), memory).await
    }

    /// Waits for a turn to stream a blob of `size` bytes.
    pub async fn stream(&self, size: u64) -> Lease {
        if size <= MAX_PIECE as u64 {
            return self.buffer(size).await;
        }
        self.take(&self.transfers, 1, TRANSFER_MEMORY).await
    }

    /// Whether a large blob is on its way in or out at full speed.
    pub fn is_streaming(&self) -> bool {
        self.transfers.permits.available_permits() < self.limits.max_transfers as usize
    }

    async fn take(&self, queue: &Queue, permits: u32, memory: u64) -> Lease {
        let exchange = EXCHANGE.get();
        let turn = queue.acquire(&exchange, permits).await;
        let share = kib(memory.min(self.limits.slow_memory));
        let slow_memory = self.slow_memory.clone();
        let connections = self.connections.clone();
        let patience = self.patience.clone();
        // The lease can end later than the request, and must not keep it alive.
        let exchange = Arc::downgrade(&exchange);
        let (end, mut ended) = oneshot::channel();
        tokio::spawn(async move {
            while timeout(ALLOWANCE / 4, &mut ended).await.is_err() {
                let Some(exchange) =
                    exchange.upgrade().filter(|it| patience.ends_at(it.pace.lag()))
                else {
                    continue;
                };
                if let Ok(share) = slow_memory.clone().try_acquire_many_owned(share) {
                    exchange.keep_slow_memory(share);
                    break;
                }
                connections.evict_slowest();
            }
            drop(turn);
        });
        Lease { _end: Some(end) }
    }
}

/// When a request last lagged by more than [`PATIENCE`].
#[derive(Default)]
struct Patience(Mutex<Option<Instant>>);

impl Patience {
    fn ends_at(&self, lag: Duration) -> bool {
        let mut last = lock(&self.0);
        if lag > PATIENCE {
            *last = Some(Instant::now());
        }
        lag > ALLOWANCE && last.is_some_and(|time| time.elapsed() < IMPATIENCE)
    }
}

fn kib(bytes: u64) -> u32 {
    (bytes >> 10).min(1 << 20) as u32
}

/// Serves clients in rotation, and each client's connections in rotation. So one that sends a
/// thousand requests is ahead of another by one request, and not by a thousand.
struct Queue {
    permits: Arc<Semaphore>,
    clients: Lines<Client>,
    connections: Lines<u64>,
}

impl Queue {
    fn new(permits: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(permits)),
            clients: Lines(Mutex::default()),
            connections: Lines(Mutex::default()),
        }
    }

    async fn acquire(&self, exchange: &Exchange, count: u32) -> OwnedSemaphorePermit {
        let _first_of_connection = self.connections.reach_front(exchange.connection.id).await;
        let _first_of_client = self.clients.reach_front(exchange.client).await;
        self.permits.clone().acquire_many_owned(count).await.expect("it is never closed")
    }
}

/// A first-come, first-served line for each key.
struct Lines<K>(Mutex<BTreeMap<K, Weak<tokio::sync::Mutex<()>>>>);

impl<K: Ord> Lines<K> {
    async fn reach_front(&self, key: K) -> tokio::sync::OwnedMutexGuard<()> {
        self.line(key).lock_owned().await
    }

    fn line(&self, key: K) -> Arc<tokio::sync::Mutex<()>> {
        let mut lines = lock(&self.0);
        lines.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            lines.retain(|_, line| line.strong_count() > 0);
            let line = Arc::default();
            lines.insert(key, Arc::downgrade(&line));
            line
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
            let exchange = connections.admit([127, 0, 0, 1].into()).unwrap().begin(token);
            let _turn = queue.acquire(&exchange, 1).await;
            lock(&order).push(token);
        };
        let taken = queue.permits.clone().acquire_owned().await;
        join(join_all([0, 0, 0, 0, 1].map(request)), async { drop(taken) }).await;
        assert_eq!(*lock(&order), [0, 1, 0, 0, 0]);
    }
}
