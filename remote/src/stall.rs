//! Tells a transfer that has stalled from one that is slow, or queued behind others.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// If other calls move this much, the network is busy, and a silent call may be queued behind them.
const BUSY: u64 = 16 << 10;
const LONGEST_TICK: Duration = Duration::from_millis(100);

/// What all calls to a server share.
#[derive(Default)]
pub struct Traffic {
    moved: AtomicU64,
    /// Bytes of requests that no socket has taken yet.
    queued: AtomicU64,
    /// How often the server has stalled. Each time ends all calls.
    stalls: AtomicU64,
}

impl Traffic {
    /// A request has `size` more bytes for a socket.
    pub fn queued(&self, size: u64) {
        self.queued.fetch_add(size, Relaxed);
    }

    /// A socket took `size` bytes. Any beyond those of requests answer pings and the like.
    pub fn wrote(&self, size: u64) {
        let queued = self.queued.update(Relaxed, Relaxed, |queued| queued.saturating_sub(size));
        self.moved.fetch_add(size.min(queued), Relaxed);
    }

    pub fn end_all_calls(&self) {
        self.stalls.fetch_add(1, Relaxed);
    }
}

/// Why a wait was given up.
pub enum Stall {
    /// This call has moved nothing for too long.
    Own,
    /// Another has, which ends all calls.
    Anothers,
}

/// The progress of one call.
#[derive(Clone)]
pub struct Watch {
    pub traffic: Arc<Traffic>,
    moved: Arc<AtomicU64>,
    earlier_stalls: u64,
}

impl Watch {
    pub fn new(traffic: Arc<Traffic>) -> Self {
        Self { earlier_stalls: traffic.stalls.load(Relaxed), moved: Arc::default(), traffic }
    }

    /// This call has moved `size` more bytes.
    pub fn moved(&self, size: u64) {
        self.moved.fetch_add(size, Relaxed);
        self.traffic.moved.fetch_add(size, Relaxed);
    }

    /// Waits for `step` of this call, until nothing has moved for as long as `timeout`.
    pub async fn over<T, E: From<Stall>>(
        &self,
        timeout: Duration,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let counts = || (self.moved.load(Relaxed), self.traffic.moved.load(Relaxed));
        let mut step = pin!(step);
        let tick = LONGEST_TICK.min(timeout / 10);
        // Ticks are counted, not the clock, so that time spent suspended is not the server's fault.
        let mut before = counts();
        let mut quiet = Duration::ZERO;
        loop {
            if let Ok(outcome) = tokio::time::timeout(tick, &mut step).await {
                return outcome;
            }
            let now = counts();
            quiet += tick;
            if self.traffic.stalls.load(Relaxed) != self.earlier_stalls {
                return Err(Stall::Anothers.into());
            } else if now.0 != before.0 || now.1 - before.1 >= BUSY {
                (before, quiet) = (now, Duration::ZERO);
            } else if quiet >= timeout {
                return Err(Stall::Own.into());
            }
        }
    }
}
