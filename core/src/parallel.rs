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

/// What `work` gives for each of `items`, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    map_by(BATCH, items, work)
}

/// Does as [`map`] for costlier items, of which a `batch` is worth a thread.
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
