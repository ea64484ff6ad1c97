//! The limit on the calls, bytes and threads that all callers have in flight in one direction.
//!
//! It cannot deadlock, because permits are taken in one order: a large blob's, then a call's, then
//! a thread's.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hbuild_core::{Digest, Store};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::tasks::spawn;

/// A call that moves no more than this is a lookup.
pub const SMALL: u64 = 32 << 10;
/// How many lookups are in flight, and also how many batches.
const CALLS: usize = 64;
/// The bytes of all batches. Each is in memory up to three times: plain, compressed and framed.
const BYTES: u64 = 12 << 20;
/// How many large blobs move at once.
const LARGE: usize = 4;
/// How many threads read, write, hash or compress at once.
const THREADS: usize = 16;
/// How many jobs one caller has in flight.
const DEPTH: usize = 8;

/// A share of the limit, until dropped. It is never `None`, as no semaphore here is closed.
pub type Permit = Option<OwnedSemaphorePermit>;

/// The input of one call, and how many bytes the call moves.
pub struct Job<T> {
    pub size: u64,
    pub input: T,
}

pub struct InFlightLimit {
    lookups: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    large: Arc<Semaphore>,
    threads: Semaphore,
}

impl InFlightLimit {
    pub fn new() -> Self {
        Self {
            lookups: Arc::new(Semaphore::new(CALLS)),
            bytes: Arc::new(Semaphore::new(BYTES as usize)),
            large: Arc::new(Semaphore::new(LARGE)),
            threads: Semaphore::new(THREADS),
        }
    }

    /// Waits until a call that moves little may begin. Such calls never wait behind content.
    pub async fn lookup(&self) -> Permit {
        self.lookups.clone().acquire_owned().await.ok()
    }

    /// Waits until a call that moves `size` bytes may begin.
    pub async fn reserve(&self, size: u64) -> Permit {
        if size <= SMALL {
            return self.lookup().await;
        }
        let cost = size.clamp(BYTES / CALLS as u64, BYTES);
        self.bytes.clone().acquire_many_owned(cost as u32).await.ok()
    }

    /// Waits until a blob that fits no batch may begin to move.
    pub async fn large_blob(&self) -> Permit {
        self.large.clone().acquire_owned().await.ok()
    }

    /// Does disk work, hashing or compression, while another thread runs the runtime's other tasks.
    /// The rest of the calling task stands still meanwhile.
    pub async fn blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        let permit = self.threads.acquire().await;
        let value = tokio::task::block_in_place(work);
        drop(permit);
        // The runtime may have shut down meanwhile, and its timers would then panic. Yielding lets
        // it drop this task first.
        tokio::task::yield_now().await;
        value
    }

    /// The items of an iterator whose `next` is [`Self::blocking`] work.
    pub fn blocking_stream<'a, T: Send + 'a>(
        &'a self,
        items: impl Iterator<Item = T> + Send + 'a,
    ) -> BoxStream<'a, T> {
        let next = stream::unfold(items, move |mut items| async move {
            Some((self.blocking(|| items.next()).await?, items))
        });
        next.boxed()
    }

    /// Does `work` for several jobs at once, each in a task of its own, and gives the outputs in
    /// order. Dropping the stream aborts those tasks.
    pub fn run<'a, T: Send + 'a, F: Future<Output: Send> + Send + 'static>(
        &'a self,
        jobs: impl Stream<Item = Job<T>> + Send + 'a,
        work: impl Fn(T) -> F + Send + 'a,
    ) -> BoxStream<'a, F::Output> {
        self.run_with_permits(jobs, work).map(|(output, _permit)| output).boxed()
    }

    /// Like [`Self::run`], for outputs that hold content, and so must keep their permits.
    pub fn run_with_permits<'a, T: Send + 'a, F: Future<Output: Send> + Send + 'static>(
        &'a self,
        jobs: impl Stream<Item = Job<T>> + Send + 'a,
        work: impl Fn(T) -> F + Send + 'a,
    ) -> BoxStream<'a, (F::Output, Permit)> {
        // Permits are taken in the jobs' order. Else later jobs could hold all of them, and wait
        // for their outputs to be taken after that of a job that has none.
        let tasks = jobs.then(move |Job { size, input }| {
            let future = work(input);
            let start = move |permit| spawn(async move { (future.await, permit) });
            futures_util::FutureExt::map(self.reserve(size), start)
        });
        tasks.buffered(DEPTH).boxed()
    }
}

/// A blob's size comes from an action result, which may lie. A blob that would fill the disk counts
/// as missing. If the size is true, the action that then runs reports the full disk.
pub fn has_space(store: &Store, digest: Digest) -> bool {
    rustix::fs::statvfs(store.folder())
        .ok()
        .filter(|disk| disk.f_blocks > 0)
        .is_none_or(|disk| digest.size <= disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Does `work` for as many large blobs at once as may move, each in a task of its own.
pub fn each_large<'a, T: Send + 'a, F: Future<Output: Send> + Send + 'static>(
    blobs: Vec<T>,
    work: impl Fn(T) -> F + Send + 'a,
) -> BoxStream<'a, F::Output> {
    stream::iter(blobs).map(move |blob| spawn(work(blob))).buffer_unordered(LARGE).boxed()
}
