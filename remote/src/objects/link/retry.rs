//! What follows a failure: another attempt, a warning, or an outage.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Link;
use crate::attempts::{Attempts, ERRORS};
use crate::backoff::Backoff;
use crate::objects::storage::Failure;
use crate::warnings::Topic;

/// The pauses before retries, in milliseconds. Together they outlast the restart of a server.
const PAUSES: [u64; 8] = [0, 20, 50, 100, 200, 300, 400, 500];
/// How many of them a cache gets that has never answered.
const FIRST_PAUSES: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Read,
    /// Asks whether an upload is needed.
    Check,
    Write {
        size: u64,
    },
}

/// The failures of one request since it last made progress.
pub struct Retry<'a> {
    link: &'a Arc<Link>,
    purpose: Purpose,
    attempts: Attempts,
    backoff: Backoff,
}

impl<'a> Retry<'a> {
    pub fn new(link: &'a Arc<Link>, purpose: Purpose) -> Self {
        Self { link, purpose, attempts: Attempts::default(), backoff: Backoff::default() }
    }

    pub fn progressed(&mut self) {
        *self = Self::new(self.link, self.purpose);
    }

    /// Returns when it is time to try again, or errs if the failure is final.
    pub async fn after(&mut self, failure: Failure) -> Result<(), ()> {
        let link = self.link;
        tracing::debug!(?failure, "a request failed");
        let retries = match &failure {
            Failure::Busy(_, asked) if self.backoff.wait(&link.patience, *asked).await => {
                return Ok(());
            }
            Failure::Cut(_) if link.health.has_answered() => PAUSES.len(),
            Failure::Cut(_) => FIRST_PAUSES,
            Failure::Faulty(_) => ERRORS,
            _ => 0,
        };
        if let Some(pause) = self.attempts.next_pause(&PAUSES[..retries]) {
            tokio::time::sleep(pause).await;
            return Ok(());
        }
        self.give_up(failure).await;
        Err(())
    }

    async fn give_up(&self, failure: Failure) {
        let link = self.link;
        let warnings = &link.warnings;
        match (failure, self.purpose) {
            (Failure::Off, _) => {}
            // A server that will not have an upload may close the connection while it is being sent.
            (Failure::Cut(cause), Purpose::Write { size }) if link.probe().await.is_ok() => {
                let predicate = format!("broke off an upload of {size} bytes ({cause})");
                warnings.once(Topic::Failed, &predicate);
            }
            (Failure::Cut(cause), _) => {
                link.begin_outage(&format!("does not answer ({cause})"), Duration::ZERO);
            }
            (Failure::Busy(cause, asked), _) => {
                let pause = asked.unwrap_or_default().max(link.idle_timeout);
                link.begin_outage(&format!("is out of resources ({cause})"), pause);
            }
            (Failure::Stalled, _) => link.begin_stall(),
            (Failure::TooLarge, Purpose::Write { size }) => {
                link.too_large.fetch_min(size, Relaxed);
                let predicate = format!("takes no blob of {size} bytes, so that is not uploaded");
                warnings.once(Topic::TooLarge, &predicate);
            }
            (Failure::TooLarge, _) => warnings.once(Topic::Failed, "calls a request too large"),
            (Failure::Faulty(cause) | Failure::Refused(cause), purpose) => {
                let what = if purpose == Purpose::Read { "a request" } else { "an upload" };
                warnings.once(Topic::Failed, &format!("refused {what} ({cause})"));
            }
            (Failure::Denied(predicate), Purpose::Read) | (Failure::Unusable(predicate), _) => {
                link.abandon(&predicate);
            }
            (Failure::Denied(predicate), _) => {
                link.may_write.store(false, Relaxed);
                if !link.is_abandoned() {
                    let predicate =
                        format!("is read-only here, so nothing is uploaded: it {predicate}");
                    warnings.once(Topic::ReadOnly, &predicate);
                }
            }
        }
    }
}
