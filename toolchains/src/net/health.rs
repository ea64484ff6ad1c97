//! What the downloads of one process have learnt about each server.

use std::time::{Duration, Instant};

use super::{Busy, FetchError};

/// For how long a server that used to work is asked last after a failure.
const DISFAVOUR: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Health {
    has_answered: bool,
    /// Set once a download has waited for it in vain, so that the next does not wait as long again.
    is_given_up: bool,
    /// When it last failed, unless it has worked since.
    failed_at: Option<Instant>,
    /// Until when it wants no requests, and the answer that said so.
    pause: Option<(Instant, String)>,
}

impl Health {
    /// Takes note of how a request ended.
    pub fn note(&mut self, failure: Option<&FetchError>, now: Instant) {
        match failure {
            Some(FetchError::Transient(_)) => self.failed_at = Some(now),
            Some(FetchError::Busy(Busy { why, retry_after })) => {
                self.has_answered = true;
                self.failed_at = Some(now);
                let asked = retry_after.map(|pause| (now + pause, why.clone()));
                self.pause = self.pause.take().max(asked);
            }
            None | Some(FetchError::Absent(_)) => {
                *self = Self { has_answered: true, pause: self.pause.take(), ..Self::default() };
            }
            Some(_) => {}
        }
    }

    pub fn give_up(&mut self) {
        self.is_given_up = true;
    }

    /// Whether it is likely to come back. One that was never reached is more likely a wrong name,
    /// or behind a firewall.
    pub fn is_worth_waiting_for(&self) -> bool {
        self.has_answered && !self.is_given_up
    }

    /// Whether to ask it after its peers, so that a dead mirror costs one time-out and not one for
    /// each package.
    pub fn is_failing(&self, now: Instant) -> bool {
        self.failed_at.is_some_and(|then| !self.has_answered || now < then + DISFAVOUR)
    }

    /// What is left of the pause that it asked for with `Retry-After`.
    pub fn pause(&self, now: Instant) -> Option<Busy> {
        let (until, why) = self.pause.as_ref().filter(|(until, _)| now < *until)?;
        Some(Busy { why: why.clone(), retry_after: Some(*until - now) })
    }
}
