//! Counts the quick attempts that a request gets after a cut connection or a passing error.

use std::time::{Duration, Instant};

/// How often an error that may pass is tried again.
pub const ERRORS: usize = 2;
/// No attempt begins later than this after the first failure, as each may be slow to fail.
const RETRY_WINDOW: Duration = Duration::from_secs(3);

/// The failures of one request since it last made progress.
#[derive(Default)]
pub struct Attempts {
    failures: usize,
    first_failure: Option<Instant>,
}

impl Attempts {
    /// Notes a failure, and gives the pause before the next attempt if there is to be one. `pauses` has
    /// one for each retry that such a failure gets, in milliseconds.
    pub fn next_pause(&mut self, pauses: &[u64]) -> Option<Duration> {
        let failing_for = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        let pause = pauses.get(self.failures).filter(|_| failing_for < RETRY_WINDOW)?;
        self.failures += 1;
        Some(Duration::from_millis(*pause))
    }
}
