//! Lets a waiting task have many packages under way at once.

use std::cmp::Reverse;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use hbuild_core::{Error, Result};

/// The fewest that are under way at once. The engine limits how many of them download, and how many
/// unpack.
const WORKERS: usize = 8;

/// What `work` makes of each item, in their order. The largest start first, and none after a failure.
pub fn map<T: Sync, R: Send + Sync>(
    items: &[T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut order: Vec<_> = (0..items.len()).collect();
    order.sort_by_key(|&position| Reverse(size(&items[position])));
    let (next, failure) = (AtomicUsize::new(0), OnceLock::<Error>::new());
    let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
    let worker = || {
        while failure.get().is_none() {
            let Some(&position) = order.get(next.fetch_add(1, Ordering::Relaxed)) else { return };
            match work(&items[position]) {
                Ok(result) => _ = results[position].set(result),
                Err(error) => _ = failure.set(error),
            }
        }
    };
    let workers = std::thread::available_parallelism()
        .map_or(WORKERS, |cores| cores.get().clamp(WORKERS, 2 * WORKERS));
    std::thread::scope(|scope| (0..workers.min(items.len())).for_each(|_| _ = scope.spawn(worker)));
    match failure.into_inner() {
        Some(error) => Err(error),
        None => Ok(results.into_iter().filter_map(OnceLock::into_inner).collect()),
    }
}
