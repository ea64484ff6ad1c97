//! Keeps blocking work off the task that listens for signals.

use hbuild_core::{Error, Result};

/// Runs `work`, which cannot be told to stop, on a thread that an interrupted hbuild does not wait
/// for. So it must leave nothing half done that a later run would trust.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    result.await.unwrap_or_else(|_| Err(Error::host("a bug in hbuild: see the message above")))
}
