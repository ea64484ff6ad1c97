//! Spreads many small system calls over the cores.

use std::sync::Mutex;

use crate::store::lock;

/// Fewer items than this are not worth a thread.
const BATCH: usize = 256;
const MOST_THREADS: usize = 8;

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
    if items.len() <= batch {
        return items.iter().map(work).collect();
    }
    let mut results: Vec<Vec<R>> = items.chunks(batch).map(|_| Vec::new()).collect();
    let batches = Mutex::new(items.chunks(batch).zip(&mut results));
    let next = || lock(&batches).next();
    let drain = || {
        while let Some((batch, results)) = next() {
            results.extend(batch.iter().map(&work));
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        (1..threads).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, drain));
        drain();
    });
    results.into_iter().flatten().collect()
}
