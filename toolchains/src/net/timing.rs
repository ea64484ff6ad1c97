//! The time-out and the clock of downloads. Tests replace both, so as not to wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

/// What a [`Fetcher`](super::Fetcher) knows of time.
#[derive(Clone)]
pub struct Timing {
    /// How long a connection may stay silent.
    pub idle: Duration,
    /// Times the pauses between attempts.
    pub clock: Arc<dyn Clock>,
}

impl Default for Timing {
    fn default() -> Self {
        Self { idle: Duration::from_secs(30), clock: Arc::new(SystemClock) }
    }
}

/// A source of time.
pub trait Clock: Send + Sync {
    /// The present.
    fn now(&self) -> Instant;
    /// Blocks until `pause` has passed.
    fn sleep(&self, pause: Duration);
}

struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, pause: Duration) {
        std::thread::sleep(pause);
    }
}
