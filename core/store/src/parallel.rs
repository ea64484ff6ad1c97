//! Spreads file work over a pool of threads.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// The work often waits for the disk, so even a small machine gains from this many threads.
const THREADS: usize = 8;

static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().num_threads(THREADS).stack_size(8 << 20).build().ok()
});

/// What `work` gives for each of `items`, in their order. Up to `batch` items are not worth another
/// thread. `work` may call this again.
pub fn map<T: Sync, R: Send>(batch: usize, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    match (items.len() > batch).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool
            .install(|| items.par_chunks(batch).flat_map_iter(|it| it.iter().map(&work)).collect()),
        None => items.iter().map(work).collect(),
    }
}

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
