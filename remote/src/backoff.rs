//! Waits for a server that is out of resources, as long as that is cheaper than doing without it.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use hbuild_core::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// After one request has waited in vain, none waits for this many times the limit. So a server whose
/// disk is full for good does not cost each request the whole limit.
const RESPITE: u32 = 6;

/// How long the requests to one server may each wait.
pub struct Patience {
    limit: Duration,
    ran_out: Mutex<Option<Instant>>,
}

/// What one request has waited so far.
#[derive(Default)]
pub struct Backoff {
    pauses: u32,
    /// The attempts count too, as a large upload may be refused only at its end.
    first_refusal: Option<Instant>,
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { limit, ran_out: Mutex::default() }
    }
}

impl Backoff {
    /// Waits before the next attempt, for at least as long as the server has `asked`. Tells whether
    /// there is to be one.
    pub async fn wait(&mut self, patience: &Patience, asked: Option<Duration>) -> bool {
        let step = LONGEST_PAUSE.min(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.pauses)));
        // A random share keeps requests that were refused together from returning together.
        let share = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        let pause =
            asked.unwrap_or_default().max(step / 2).saturating_add((step / 2).mul_f64(share));
        self.pauses += 1;
        let waited = self.first_refusal.get_or_insert_with(Instant::now).elapsed();
        {
            let mut ran_out = lock(&patience.ran_out);
            if ran_out.is_some_and(|at| at.elapsed() < patience.limit.saturating_mul(RESPITE)) {
                return false;
            } else if waited.saturating_add(pause) > patience.limit {
                *ran_out = Some(Instant::now());
                return false;
            }
        }
        tokio::time::sleep(pause).await;
        true
    }
}

/// Reads the value of a `Retry-After` header: a number of seconds, or a date.
pub fn retry_after(value: &str) -> Option<Duration> {
    let until = |date: SystemTime| date.duration_since(SystemTime::now()).unwrap_or_default();
    let seconds = value.trim().parse().map(Duration::from_secs);
    seconds.ok().or_else(|| httpdate::parse_http_date(value).ok().map(until))
}
