//! How async code does work that blocks.

use std::sync::LazyLock;

use hbuild_store::{Error, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinError;

/// Thousands of lookups can be ready at once, and more threads would only contend for the index.
static DISK: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new((2 * cores).clamp(4, 128))
});

/// Does a short piece of file work, such as a lookup in the index. `work` may borrow, since it runs
/// on the calling thread. Other tasks move to another thread meanwhile, but the rest of this task waits.
pub async fn on_disk<T>(work: impl FnOnce() -> T) -> T {
    let permit = DISK.acquire().await;
    let value = tokio::task::block_in_place(work);
    drop(permit);
    // If the build was interrupted meanwhile, this lets the runtime drop the task. Going on could start
    // a sandbox, or use a timer of a runtime that has shut down.
    tokio::task::yield_now().await;
    value
}

/// Does long work on a thread of its own. If the future is dropped, the work goes on to its end.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    joined(tokio::task::spawn_blocking(work).await)
}

/// Does as [`blocking`], for file work of which thousands of pieces can be ready at once.
pub async fn on_disk_for_long<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let _permit = DISK.acquire().await;
    blocking(work).await
}

/// What a tokio task gave, or why it did not finish.
pub fn joined<T>(task: Result<Result<T>, JoinError>) -> Result<T> {
    task.unwrap_or_else(|cause| match cause.is_cancelled() {
        true => Err(Error::stopped()),
        false => Err(Error::host(format!("a bug in hbuild: {cause}"))),
    })
}
