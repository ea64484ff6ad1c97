//! Spreads many small system calls over the cores.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::store::lock;

/// Fewer items than this are not worth a thread.
const BATCH: usize = 256;
const MOST_THREADS: usize = 8;

/// How many more threads may help with work that waits for the disk, in the whole process.
static SPARE: AtomicUsize = AtomicUsize::new(MOST_THREADS - 1);

/// Does `aside` on another thread, if one can be had, while this one does `work`.
pub fn beside<R: Send>(aside: impl Fn() -> R + Sync, work: impl FnOnce()) -> R {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, &aside);
        work();
        thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&aside)
    })
}

/// Does as [`map_by`] for cheap items, and gives neighbours one `S` to share.
pub fn map_with<T: Sync, S: Default, R: Send>(
    items: &[T],
    work: impl Fn(&mut S, &T) -> R + Sync,
) -> Vec<R> {
    let batches: Vec<_> = items.chunks(BATCH).collect();
    let results = map_by(1, &batches, |batch| {
        let mut shared = S::default();
        batch.iter().map(|item| work(&mut shared, item)).collect::<Vec<_>>()
    });
    results.into_iter().flatten().collect()
}

/// What `work` gives for each of `items`, in their order. A `batch` of them is worth a thread.
pub fn map_by<T: Sync, R: Send>(
    batch: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    spread(batch, items, work, || 1..cores().min(MOST_THREADS))
}

/// Does as [`map_by`] for work that may wait for the disk, so with more threads than cores. `work`
/// may call this again, and then gets the threads that are spare.
pub fn map_waiting<T: Sync, R: Send>(
    batch: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    spread(batch, items, work, || std::iter::from_fn(Helper::hire))
}

/// The right to one of the [`SPARE`] threads.
struct Helper;

impl Helper {
    fn hire() -> Option<Self> {
        SPARE.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(1)).ok().map(|_| Self)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        SPARE.fetch_add(1, Relaxed);
    }
}

/// Works on this thread, and on one more for each of `helpers`, which that thread drops at its end.
/// They are asked for again before each batch.
fn spread<T: Sync, R: Send, H: Iterator<Item: Send>>(
    batch: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
    helpers: impl FnOnce() -> H,
) -> Vec<R> {
    if items.len() <= batch {
        return items.iter().map(work).collect();
    }
    let mut results: Vec<Vec<R>> = items.chunks(batch).map(|_| Vec::new()).collect();
    let mut helpers = helpers();
    let batches = Mutex::new(items.chunks(batch).zip(&mut results));
    let next = || lock(&batches).next();
    let drain = &|| {
        while let Some((batch, results)) = next() {
            results.extend(batch.iter().map(&work));
        }
    };
    std::thread::scope(|scope| {
        while let Some((batch, results)) = next() {
            let left = lock(&batches).len();
            for helper in helpers.by_ref().take(left) {
                // A thread that cannot start leaves its share to the others.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    drain();
                    drop(helper);
                });
            }
            results.extend(batch.iter().map(&work));
        }
    });
    results.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nested_work_keeps_its_order_and_shares_the_spare_threads() {
        let (numbers, busy) = (Vec::from_iter(0..20), Mutex::new(HashSet::new()));
        let leaf = |product: usize| {
            let own = std::thread::current().id();
            lock(&busy).insert(own);
            std::thread::sleep(std::time::Duration::from_millis(1));
            assert!(lock(&busy).len() <= MOST_THREADS);
            lock(&busy).remove(&own);
            product
        };
        let table = map_waiting(1, &numbers, |a| map_waiting(3, &numbers, |b| leaf(20 * a + b)));
        assert_eq!(table.concat(), Vec::from_iter(0..400));
    }
}
