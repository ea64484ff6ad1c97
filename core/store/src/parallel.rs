//! Spreads file work over threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

/// The work often waits for the disk, so even a small machine gains from this many threads.
const THREADS: usize = 8;

/// What `work` gives for each of `items`, in their order. Up to `batch` items are not worth another
/// thread. `work` may call this again.
pub fn map<T: Sync, R: Send>(batch: usize, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let in_order = || items.iter().map(&work).collect();
    let spread = || items.par_chunks(batch).flat_map_iter(|it| it.iter().map(&work)).collect();
    if items.len() <= batch {
        return in_order();
    } else if rayon::current_thread_index().is_some() {
        return spread();
    }
    // In a pool that all callers shared, a small import would wait for a whole toolchain to be written.
    let pool = ThreadPoolBuilder::new().num_threads(THREADS).stack_size(8 << 20).build();
    pool.map_or_else(|_| in_order(), |pool| pool.install(spread))
}

/// Locks a mutex whose data stays valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
