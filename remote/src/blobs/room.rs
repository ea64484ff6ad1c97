//! The bound on what is in flight in one direction, shared by all callers.
//!
//! A thread never waits for room while it holds some, so the bound cannot deadlock.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::blocking::{Executor, lock};
use crate::connection::SMALL;

/// The bytes of all batches. Each is in memory up to three times: plain, compressed and framed.
const BYTES: u64 = 12 << 20;
/// How many large blobs move at once.
const LARGE: usize = 4;
/// How many requests one caller has in flight.
const DEPTH: usize = 8;

pub struct Room {
    executor: Executor,
    bytes: Semaphore,
    large: Semaphore,
}

impl Room {
    pub fn new(executor: Executor) -> Self {
        Self { executor, bytes: Semaphore::new(BYTES as usize), large: Semaphore::new(LARGE) }
    }

    pub async fn reserve(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        self.bytes.acquire_many(cost(size)).await.ok()
    }

    /// Runs jobs of the given sizes, several at once. `start` makes a job's request, and `finish`
    /// takes the answers in order; both run on this thread.
    pub fn pipeline<J, K, T: Send + 'static, F: Future<Output = T> + Send + 'static, E>(
        &self,
        jobs: impl Iterator<Item = (u64, J)>,
        mut start: impl FnMut(J) -> (K, F),
        mut finish: impl FnMut(K, T) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut flying = VecDeque::new();
        for (size, job) in jobs {
            let room = loop {
                if flying.len() < DEPTH
                    && let Ok(room) = self.bytes.try_acquire_many(cost(size))
                {
                    break Some(room);
                }
                match flying.pop_front() {
                    Some((kept, task, _room)) => finish(kept, self.executor.wait(task))?,
                    None => break self.executor.wait(self.reserve(size)),
                }
            };
            let (kept, request) = start(job);
            flying.push_back((kept, self.executor.spawn(request), room));
        }
        flying
            .into_iter()
            .try_for_each(|(kept, task, _room)| finish(kept, self.executor.wait(task)))
    }

    /// Waits for a turn to move a large blob.
    pub fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.executor.wait(self.large.acquire()).ok()
    }
}

/// Lookups never wait.
fn cost(size: u64) -> u32 {
    if size <= SMALL { 0 } else { size.min(BYTES) as u32 }
}

/// Does `work` for each large blob, on as many threads as can have a turn.
pub fn in_parallel<T: Send>(blobs: Vec<T>, work: impl Fn(T) + Sync) {
    let helpers = blobs.len().min(LARGE).saturating_sub(1);
    let queue = Mutex::new(blobs.into_iter());
    let drain = || std::iter::from_fn(|| lock(&queue).next()).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 0..helpers {
            // Without another thread, this one does it all.
            let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
