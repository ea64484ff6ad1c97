//! What follows a failure: another attempt, a warning, or an outage.

use std::sync::Arc;
use std::time::Duration;

use tonic::{Code, Status};

use super::{Connection, Failure, Purpose, Request};
use crate::attempts::{Attempts, ERRORS};
use crate::backoff::{Backoff, retry_after};
use crate::messages;
use crate::role::Role;
use crate::warnings::Topic;

/// The pauses before retries, in milliseconds. Together they outlast the restart of a server.
const PAUSES: [u64; 8] = [0, 20, 50, 100, 150, 200, 230, 250];
/// How many of them a server gets that has never answered.
const FIRST_PAUSES: usize = 6;

/// The failures of one call or transfer since it last made progress.
pub struct Retry<'a> {
    connection: &'a Arc<Connection>,
    purpose: Purpose,
    /// What a probe can repeat, to see whether an outage is over.
    request: Option<&'a Request>,
    attempts: Attempts,
    backoff: Backoff,
}

impl<'a> Retry<'a> {
    pub fn new(
        connection: &'a Arc<Connection>,
        purpose: Purpose,
        request: Option<&'a Request>,
    ) -> Self {
        let backoff = Backoff::default();
        Self { connection, purpose, request, attempts: Attempts::default(), backoff }
    }

    pub fn progressed(&mut self) {
        self.attempts = Attempts::default();
        self.backoff = Backoff::default();
    }

    /// Returns when it is time to try again, or gives the failure back as final.
    pub async fn after(&mut self, failure: Failure) -> Result<(), Failure> {
        let connection = self.connection;
        if let Failure::Refused(status) = &failure
            && status.code() == Code::ResourceExhausted
            && self.purpose != Purpose::Optional
        {
            tracing::debug!(cause = connection.describe(&failure), "a call is put off");
            if self.backoff.wait(&connection.patience, asked_pause(status)).await {
                return Ok(());
            }
        }
        let retries = match &failure {
            Failure::Cut(_) if connection.health.has_answered() => PAUSES.len(),
            Failure::Cut(_) => FIRST_PAUSES,
            Failure::Refused(status) if may_pass(status.code()) => ERRORS,
            _ => 0,
        };
        let pause = self.attempts.next_pause(&PAUSES[..retries]);
        let again = pause.is_some();
        let method = self.request.map_or("a stream", |request| request.method);
        tracing::debug!(method, again, cause = connection.describe(&failure), "a call failed");
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
            return Ok(());
        }
        match (&failure, self.purpose) {
            (Failure::Off, _) | (Failure::Stalled, Purpose::Optional) => {}
            (Failure::Refused(status), purpose)
                if purpose != Purpose::Handshake || is_denial(status.code()) =>
            {
                connection.refused(status, purpose)
            }
            _ => connection.begin_outage(&failure, self.request.cloned()),
        }
        Err(failure)
    }
}

impl Connection {
    /// A failure, as the rest of a sentence about the server.
    pub(super) fn describe(&self, failure: &Failure) -> String {
        match failure {
            Failure::Cut(cause) => format!("does not answer ({})", self.warnings.quote(cause)),
            Failure::Refused(status) => {
                let text = self.warnings.quote(status.message());
                format!("cannot be used ({:?}: {text})", status.code())
            }
            Failure::Stalled | Failure::Off => {
                format!("has been silent for {:?}", self.settings.idle_timeout)
            }
        }
    }

    /// Acts on the refusal of a call, or of one item in a batch.
    pub fn refused(&self, status: &Status, purpose: Purpose) {
        match (status.code(), purpose) {
            (_, Purpose::Query | Purpose::Optional) => {}
            (code, Purpose::Write) if is_denial(code) && self.role == Role::Cache => {
                self.refuse_writes()
            }
            (code, _) if is_denial(code) => {
                self.abandon(&self.settings.credentials.refusal(self.role))
            }
            // Eviction explains the first two, and the caller deals with the others.
            (Code::NotFound | Code::FailedPrecondition | Code::DataLoss | Code::OutOfRange, _) => {}
            (code, _) => {
                let what = if purpose == Purpose::Write { "an upload" } else { "a request" };
                let text = self.warnings.quote(status.message());
                self.warnings.once(Topic::Failed, &format!("refused {what} ({code:?}: {text})"));
            }
        }
    }
}

pub fn is_denial(code: Code) -> bool {
    matches!(code, Code::Unauthenticated | Code::PermissionDenied)
}

/// How long a server that is out of resources wants to be left alone, if it says.
fn asked_pause(status: &Status) -> Option<Duration> {
    let header = status.metadata().get("retry-after").and_then(|value| value.to_str().ok());
    header.and_then(retry_after).or_else(|| messages::retry_delay(status))
}

fn may_pass(code: Code) -> bool {
    use Code::{Aborted, Cancelled, DeadlineExceeded, Internal, Unknown};
    matches!(code, Aborted | Cancelled | DeadlineExceeded | Internal | Unknown)
}
