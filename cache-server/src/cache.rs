//! What all requests share: the store, the limits, and the connections.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tonic::{Result, Status};

use crate::args::Limits;
use crate::connections::Connections;
use crate::metrics::Metrics;
use crate::permits::Permits;
use crate::store::Store;
use crate::transfer::{Partials, RechunkQueue, rechunk_in_background};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

pub struct Cache {
    pub store: Store,
    pub metrics: Arc<Metrics>,
    pub limits: Limits,
    pub partials: Partials,
    pub rechunk_queue: RechunkQueue,
    /// Chunks between the network and the store, over all uploads.
    pub chunks_in_flight: Arc<Semaphore>,
    pub connections: Arc<Connections>,
    pub permits: Permits,
}

impl Cache {
    pub fn new(store: Store, metrics: Arc<Metrics>, limits: Limits, threads: usize) -> Arc<Self> {
        let evictions = metrics.evicted_connections.clone();
        let connections = Arc::new(Connections::new(limits.max_connections as usize, evictions));
        Arc::new(Self {
            store,
            partials: Partials::new(metrics.partial_uploads.clone()),
            rechunk_queue: RechunkQueue::default(),
            metrics,
            chunks_in_flight: Arc::new(Semaphore::new(2 * threads)),
            permits: Permits::new(&limits, connections.clone()),
            connections,
            limits,
        })
    }

    /// Starts `work` on a blocking thread at once. It ends even if the future is dropped.
    pub fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Job<T> {
        let cache = self.clone();
        job(tokio::task::spawn_blocking(move || work(&cache.store)))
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

    /// Starts the background jobs, which remove orphaned objects, rechunk sliced blobs and expire
    /// interrupted uploads. Call it before the first request.
    pub fn start_maintenance(self: &Arc<Self>) {
        let cache = self.clone();
        let mut mark = self.store.mark();
        std::thread::spawn(move || {
            // The quota may have been lowered. The store logs its own failures.
            _ = cache.store.make_room(0);
            loop {
                cache.store.sweep(mark);
                mark = cache.store.mark();
                std::thread::sleep(SWEEP_INTERVAL);
            }
        });
        tokio::spawn(rechunk_in_background(self.clone()));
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
pub type Job<T> = BoxFuture<'static, Result<T>>;

/// The outcome of `task`, in which a panic is an error.
pub fn job<T: Send + 'static>(task: JoinHandle<Result<T>>) -> Job<T> {
    Box::pin(async { task.await.unwrap_or_else(|_| Err(Status::internal("the server failed"))) })
}
