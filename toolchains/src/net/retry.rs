//! Asks each place in turn, then pauses and asks again those whose failure may pass.

use std::time::Duration;

use hbuild_core::{Result, lock};

use super::health::Health;
use super::{FetchError, FetchErrors, Fetcher, Monitor, Place, Role};

/// The pauses between rounds, in milliseconds. The last one repeats.
const PAUSES: [u64; 8] = [100, 500, 2_000, 5_000, 10_000, 20_000, 40_000, 60_000];
/// How many of them are spent on a server that is not worth waiting for.
const SHORT_PAUSES: usize = 3;
/// The most that the pauses of one download may add up to.
const PATIENCE: Duration = Duration::from_secs(10 * 60);
/// The user is told of a pause that is longer than this.
const QUIET: Duration = Duration::from_secs(2);
/// How soon a pause ends when the build is cancelled.
const POLL: Duration = Duration::from_millis(100);

impl Fetcher {
    /// What `attempt` gets from the first place at which it succeeds. An outer error from it ends
    /// the search.
    pub(crate) fn try_places<T>(
        &self,
        mut places: Vec<Place>,
        monitor: Monitor<'_>,
        mut attempt: impl FnMut(&Place) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchErrors>> {
        let now = self.clock.now();
        places.sort_by_cached_key(|place| {
            (place.role == Role::Fallback, self.health(place, |it| it.is_failing(now)))
        });
        let mut failures = FetchErrors::default();
        let mut patience = PATIENCE;
        let mut has_warned = false;
        for round in 0.. {
            let backoff = Duration::from_millis(PAUSES[round.min(PAUSES.len() - 1)]);
            let mut again = Vec::new();
            for place in places {
                monitor.check_stopped()?;
                let failure = match self.ask(&place, &mut attempt)? {
                    Ok(taken) => {
                        failures.warn_of_mismatches(&place, monitor.listener);
                        return Ok(Ok(taken));
                    }
                    Err(failure) => failure,
                };
                tracing::debug!(url = %place.url, %failure, "a download failed");
                match self.next_try(&place, &failure, round, backoff) {
                    Some(pause) if pause <= patience => again.push((pause, place, failure)),
                    Some(_) => {
                        self.health(&place, Health::give_up);
                        failures.add(&place, failure);
                    }
                    None => failures.add(&place, failure),
                }
            }
            let Some((pause, place, failure)) = again.iter().min_by_key(|(pause, ..)| *pause)
            else {
                break;
            };
            if *pause > QUIET && !has_warned {
                // It names no file, so that the terminal shows it once for all downloads.
                monitor.listener.warn(&format!(
                    "waiting for {}, for up to {} minutes: {}",
                    place.url.authority,
                    PATIENCE.as_secs() / 60,
                    failure.cause()
                ));
                has_warned = true;
            }
            self.pause(*pause, monitor)?;
            patience -= *pause;
            places = again.into_iter().map(|(_, place, _)| place).collect();
        }
        Ok(Err(failures))
    }

    /// Makes one attempt, unless the server has asked for a pause.
    fn ask<T>(
        &self,
        place: &Place,
        attempt: impl FnOnce(&Place) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchError>> {
        if let Some(flag) = place.forbidden {
            return Ok(Err(FetchError::Forbidden(flag)));
        }
        if let Some(busy) = self.health(place, |it| it.pause(self.clock.now())) {
            return Ok(Err(FetchError::Busy(busy)));
        }
        let outcome = attempt(place)?;
        self.health(place, |it| it.note(outcome.as_ref().err(), self.clock.now()));
        Ok(outcome)
    }

    /// How soon `place` may be asked again, if that could help.
    fn next_try(
        &self,
        place: &Place,
        failure: &FetchError,
        round: usize,
        backoff: Duration,
    ) -> Option<Duration> {
        let asked = match failure {
            FetchError::Busy(busy) => busy.retry_after.unwrap_or_default(),
            FetchError::Transient(_) => Duration::ZERO,
            _ => return None,
        };
        (round < SHORT_PAUSES || self.health(place, |it| it.is_worth_waiting_for()))
            .then_some(backoff.max(asked))
    }

    fn pause(&self, pause: Duration, monitor: Monitor<'_>) -> Result<()> {
        let end = self.clock.now() + pause;
        loop {
            monitor.check_stopped()?;
            match end.saturating_duration_since(self.clock.now()) {
                Duration::ZERO => return Ok(()),
                left => self.clock.sleep(left.min(POLL)),
            }
        }
    }

    fn health<T>(&self, place: &Place, with: impl FnOnce(&mut Health) -> T) -> T {
        with(lock(&self.servers).entry(place.url.authority.clone()).or_default())
    }
}
