//! A clock on which pauses take no real time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hbuild_toolchains::{Clock, Fetcher, Settings, Timing};

pub struct FakeClock {
    start: Instant,
    slept: Mutex<Duration>,
}

impl FakeClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { start: Instant::now(), slept: Mutex::default() })
    }

    pub fn elapsed(&self) -> Duration {
        *self.slept.lock().unwrap()
    }

    /// A fetcher on this clock. Its connections may stay silent for `idle`, in real time.
    pub fn fetcher(self: &Arc<Self>, settings: Settings, idle: Duration) -> Arc<Fetcher> {
        Fetcher::with_timing(settings, Default::default(), Timing { idle, clock: self.clone() })
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Instant {
        self.start + self.elapsed()
    }

    fn sleep(&self, pause: Duration) {
        *self.slept.lock().unwrap() += pause;
    }
}
