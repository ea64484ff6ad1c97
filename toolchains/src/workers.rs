//! Lets a task fetch and unpack many packages at once.

use std::cmp::Reverse;

use hbuild_core::{Error, Result};
use rayon::prelude::*;

/// The pool has one thread for each core, within these bounds. The engine limits how many of them
/// download, and how many unpack.
const MIN_THREADS: usize = 8;
const MAX_THREADS: usize = 16;

/// What `work` makes of each item, in their order. The largest start first, and none after a failure.
///
/// Each call has its own pool: `work` blocks until other tasks end, and so could starve a shared one.
pub fn map<T: Sync, R: Send>(
    items: &[T],
    size: impl Fn(&T) -> u64,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.clamp(MIN_THREADS, MAX_THREADS).min(items.len().max(1));
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    let pool = pool.map_err(|cause| Error::host(format!("cannot start threads: {cause}")))?;
    let mut queue = Vec::from_iter(items.iter().enumerate());
    queue.sort_by_key(|(_, item)| Reverse(size(item)));
    // `par_bridge` starts items in the queue's order, where `par_iter` would split it into ranges.
    let results = queue.into_iter().par_bridge().map(|(at, item)| Ok((at, work(item)?)));
    let mut results = pool.install(|| results.collect::<Result<Vec<_>>>())?;
    results.sort_by_key(|(at, _)| *at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};

    use super::*;

    #[test]
    fn items_run_at_once_and_keep_their_order() {
        let items = Vec::from_iter(0..MIN_THREADS as u64);
        let all_started = Barrier::new(items.len());
        let work = |item: &u64| {
            all_started.wait();
            Ok(*item)
        };
        assert_eq!(map(&items, |item| *item, work).unwrap(), items);
    }

    #[test]
    fn the_largest_start_first_and_none_after_a_failure() {
        let started = Mutex::new(Vec::new());
        let fail = |item: &u64| {
            started.lock().unwrap().push(*item);
            Err::<(), _>(Error::host("failed"))
        };
        map(&Vec::from_iter(0..100), |item| *item, fail).unwrap_err();
        assert!(started.lock().unwrap().iter().all(|item| *item >= 100 - MAX_THREADS as u64));
    }
}
