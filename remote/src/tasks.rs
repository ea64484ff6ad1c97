//! Tasks that end with their owner, and the locks that they share.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::task::{JoinError, JoinHandle};

/// Runs `future` as a task of its own.
///
/// The clients run each request in one. It then keeps moving, and gives back its share of the
/// in-flight limit, even while its caller is busy and does not poll it.
pub fn spawn<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task(tokio::spawn(future))
}

/// Runs `work` on a thread of its own. It goes on to its end even if nobody waits for it any more, so
/// a disk that hangs holds up only that thread.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    Task(tokio::task::spawn_blocking(work))
}

/// A task that is aborted when this is dropped. Awaiting it passes on its panic.
pub struct Task<T>(JoinHandle<T>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match ready!(Pin::new(&mut self.0).poll(context)).map_err(JoinError::try_into_panic) {
            Ok(value) => Poll::Ready(value),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the waiting task too.
            Err(Err(_)) => Poll::Pending,
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
