//! Measures how long one request keeps the server waiting for its client.
//!
//! Time that the server itself takes, at work or in a queue, never counts against a client.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A request counts as slow once it has fallen this far behind [`FAST_RATE`].
pub const SLOW_LAG: Duration = Duration::from_millis(100);
/// In bytes a second. Twelve streams at this pace about fill a gigabit link.
const FAST_RATE: f64 = (8 << 20) as f64;
/// Below this many bytes a second, a slow request may be dropped to make room for others.
const EVICTABLE_RATE: u64 = 128 << 10;
/// A slow request's rate is judged only after this much waiting.
const SAMPLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RateMeter(Mutex<State>);

#[derive(Default)]
struct State {
    /// Set while the server waits for the client.
    waiting_since: Option<Instant>,
    /// Waiting that the client has not made up for with data.
    behind: Duration,
    /// The time waited and the bytes moved since the request became slow, which it then stays.
    slow: Option<(Duration, u64)>,
}

impl RateMeter {
    /// Starts the clock: the server now waits for the client to send or to read.
    pub fn wait(&self) {
        let now = Instant::now();
        self.state_at(now).waiting_since = Some(now);
    }

    /// Stops the clock, after `bytes` were sent or received.
    pub fn advance(&self, bytes: usize) {
        self.state_at(Instant::now()).advance(bytes);
    }

    /// How far it is behind a fast client.
    pub fn lag(&self) -> Duration {
        self.state_at(Instant::now()).behind
    }

    /// Its rate in bytes a second, if that is low enough for it to be evicted.
    pub fn evictable_rate(&self) -> Option<u64> {
        self.state_at(Instant::now()).evictable_rate()
    }

    fn state_at(&self, now: Instant) -> MutexGuard<'_, State> {
        let mut state = crate::sync::lock(&self.0);
        if let Some(since) = &mut state.waiting_since {
            let waited = now.saturating_duration_since(*since);
            *since += waited;
            state.add_wait(waited);
        }
        state
    }
}

impl State {
    fn add_wait(&mut self, time: Duration) {
        self.behind += time;
        match &mut self.slow {
            Some((waited, _)) => *waited += time,
            None if self.behind > SLOW_LAG => self.slow = Some((self.behind - SLOW_LAG, 0)),
            None => {}
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.waiting_since = None;
        self.behind = self.behind.saturating_sub(Duration::from_secs_f64(bytes as f64 / FAST_RATE));
        if let Some((_, moved)) = &mut self.slow {
            *moved += bytes as u64;
        }
    }

    fn evictable_rate(&self) -> Option<u64> {
        let (waited, moved) = self.slow.filter(|(waited, _)| *waited >= SAMPLE)?;
        Some((moved as f64 / waited.as_secs_f64()) as u64).filter(|rate| *rate < EVICTABLE_RATE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After ten seconds in which `bytes` came every 50 ms.
    fn after_steady(bytes: usize) -> State {
        let mut state = State::default();
        for _ in 0..200 {
            state.add_wait(Duration::from_millis(50));
            state.advance(bytes);
        }
        state
    }

    #[test]
    fn a_request_is_fast_or_slow_or_evictable_by_its_rate() {
        assert!(after_steady(512 << 10).slow.is_none());
        let slow = after_steady(16 << 10);
        assert!(slow.slow.is_some() && slow.evictable_rate().is_none());
        assert!(after_steady(1).evictable_rate().is_some_and(|rate| rate < 25));
    }

    #[test]
    fn a_burst_buys_no_time_for_later() {
        let mut state = after_steady(1 << 30);
        state.add_wait(2 * SLOW_LAG);
        assert!(state.slow.is_some() && state.evictable_rate().is_none());
        state.add_wait(SAMPLE);
        assert_eq!(state.evictable_rate(), Some(0));
    }
}
