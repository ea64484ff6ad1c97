//! What all requests share: the store, the limits, and the memory that they take turns with.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::{Result, Status};

use crate::args::Limits;
use crate::metrics::Metrics;
use crate::store::Store;
use crate::store::codec::MAX_PIECE;
use crate::transfer::{Partials, Recuts, recut_in_time};

/// A buffer this small is no larger than the request's other costs.
const FREE_BUFFER: u64 = 64 << 10;
/// A slow client stops counting against the budget after this long, so it cannot starve others.
const LEASE_TIME: Duration = Duration::from_secs(3);
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

pub struct Cache {
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub limits: Limits,
    pub partials: Partials,
    pub recuts: Recuts,
    /// Chunks between the network and the store, over all uploads.
    pub chunks_in_flight: Arc<Semaphore>,
    /// In KiB.
    buffers: Arc<Semaphore>,
    transfers: Arc<Semaphore>,
}

/// A turn to use memory, which ends when it is dropped.
#[derive(Default)]
pub struct Lease {
    _buffer: Option<oneshot::Sender<()>>,
    _transfer: Option<OwnedSemaphorePermit>,
}

impl Cache {
    pub fn new(store: Store, metrics: Arc<Metrics>, limits: Limits, threads: usize) -> Arc<Self> {
        let semaphore = |permits| Arc::new(Semaphore::new(permits));
        Arc::new(Self {
            store,
            partials: Partials::new(metrics.partial_uploads.clone()),
            recuts: Recuts::default(),
            metrics,
            chunks_in_flight: semaphore(2 * threads),
            buffers: semaphore((limits.buffer_memory >> 10) as usize),
            transfers: semaphore(limits.max_transfers as usize),
            limits,
        })
    }

    /// Starts `work` on a blocking thread at once. It ends even if the future is dropped.
    pub fn run<T, F>(self: &Arc<Self>, work: F) -> Job<T>
    where
        T: Send + 'static,
        F: FnOnce(&Store) -> Result<T> + Send + 'static,
    {
        let cache = self.clone();
        Job(tokio::task::spawn_blocking(move || work(&cache.store)))
    }

    pub fn check_size(&self, size: u64) -> Result<()> {
        let limit = self.limits.max_blob_size;
        if size <= limit {
            return Ok(());
        }
        Err(Status::invalid_argument(format!(
            "a blob of {size} bytes is over this cache's limit of {limit}, \
             which its --max-size and --max-blob-size set"
        )))
    }

    /// Waits for a turn to hold a message of `size` bytes, both encoded and decoded.
    pub async fn lease(&self, size: u64) -> Lease {
        if size <= FREE_BUFFER {
            return Lease::default();
        }
        let share = (size.saturating_mul(2).min(self.limits.buffer_memory) >> 10).min(1 << 20);
        let permit = self.buffers.clone().acquire_many_owned(share as u32).await;
        let (holder, ended) = oneshot::channel();
        tokio::spawn(async move {
            _ = tokio::time::timeout(LEASE_TIME, ended).await;
            drop(permit);
        });
        Lease { _buffer: Some(holder), _transfer: None }
    }

    /// Waits for a turn to stream a blob of `size` bytes.
    pub async fn lease_stream(&self, size: u64) -> Lease {
        if size <= MAX_PIECE as u64 {
            return self.lease(size).await;
        }
        Lease { _buffer: None, _transfer: self.transfers.clone().acquire_owned().await.ok() }
    }

    /// Whether a large blob is on its way in or out.
    pub fn is_streaming(&self) -> bool {
        self.transfers.available_permits() < self.limits.max_transfers as usize
    }

    /// Clears away what crashes, outages and vanished clients leave. Call it before the first
    /// request.
    pub fn start_upkeep(self: &Arc<Self>) {
        let (cache, mut mark) = (self.clone(), self.store.mark());
        std::thread::spawn(move || {
            // The quota may have been lowered. The store logs its own failures.
            _ = cache.store.make_room(0);
            loop {
                cache.store.sweep(mark);
                mark = cache.store.mark();
                std::thread::sleep(SWEEP_INTERVAL);
            }
        });
        tokio::spawn(recut_in_time(self.clone()));
        let cache = self.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                cache.partials.expire(cache.limits.resume_timeout);
            }
        });
    }
}

/// Work that is under way on another task or thread.
pub struct Job<T>(pub tokio::task::JoinHandle<Result<T>>);

impl<T> Future for Job<T> {
    type Output = Result<T>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context,
    ) -> std::task::Poll<Result<T>> {
        let outcome = std::pin::Pin::new(&mut self.0).poll(context);
        outcome.map(|joined| joined.unwrap_or_else(|_| Err(Status::internal("the server failed"))))
    }
}
