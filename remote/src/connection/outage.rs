//! Outages. During one, calls fail at once, and only a background probe waits for the server.
//!
//! A server can answer a handshake and still fail at everything else, so the probe repeats the very
//! call that failed. A stream cannot be repeated, and a stall may return though the probe got
//! through, so in those cases each outage lasts longer than the one before.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hbuild_core::lock;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::retry::is_denial;
use super::{Connection, Failure, Purpose, Request, attempt};
use crate::role::Role;
use crate::warnings::Topic;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// For how long after a server went away callers may wait for its return.
const GRACE: Duration = Duration::from_millis(500);
/// How many idle time-outs pass before a server that may still stall is tried again.
const STALL_PENALTY: u32 = 6;

#[derive(Default)]
pub struct Health {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    phase: Phase,
    has_answered: bool,
    /// Outages that began with a stall.
    stalls: u32,
    /// Outages that began with the cut of a stream, since a stream last went through.
    cut_streams: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Up,
    Down {
        grace_ends: Instant,
    },
    /// Trying again cannot help, as after a refused token.
    Abandoned,
}

impl Health {
    pub fn answered(&self) {
        lock(&self.state).has_answered = true;
    }

    pub fn has_answered(&self) -> bool {
        lock(&self.state).has_answered
    }

    pub fn is_abandoned(&self) -> bool {
        lock(&self.state).phase == Phase::Abandoned
    }

    fn enter(&self, phase: Phase) {
        let mut state = lock(&self.state);
        if state.phase != Phase::Abandoned {
            state.phase = phase;
        }
        self.changed.notify_waiters();
    }
}

impl Connection {
    pub fn is_up(&self) -> bool {
        lock(&self.health.state).phase == Phase::Up
    }

    /// Like `is_up`, but waits out the first moments of an outage that may be a restart.
    pub async fn is_up_soon(&self) -> bool {
        let changed = self.health.changed.notified();
        let phase = lock(&self.health.state).phase;
        if let Phase::Down { grace_ends } = phase
            && grace_ends > Instant::now()
        {
            let _ = tokio::time::timeout_at(grace_ends, changed).await;
        }
        self.is_up()
    }

    /// Whether it has answered once, and has not been given up on.
    pub fn may_return(&self) -> bool {
        self.health.has_answered() && !self.health.is_abandoned()
    }

    /// Begins an outage if the server does not answer a handshake.
    pub async fn check_health(self: &Arc<Self>) {
        let _ = self.ask(self.handshake()).await;
    }

    pub fn stream_went_through(&self) {
        lock(&self.health.state).cut_streams = 0;
    }

    /// Gives up on a server that trying again cannot help.
    pub(super) fn abandon(&self, predicate: &str) {
        self.warnings.once(Topic::Unusable, predicate);
        self.health.enter(Phase::Abandoned);
    }

    pub(super) fn begin_outage(self: &Arc<Self>, failure: &Failure, request: Option<Request>) {
        let idle = self.settings.idle_timeout;
        let mut state = lock(&self.health.state);
        if state.phase != Phase::Up {
            return;
        }
        let mut pause = FIRST_PAUSE;
        let mut grace = Duration::ZERO;
        let growth = |count: u32| 4u32.saturating_pow(count);
        if let Failure::Stalled = failure {
            let unproven = state.stalls + u32::from(request.is_none());
            if let Some(earlier) = unproven.checked_sub(1) {
                pause = idle.saturating_mul(STALL_PENALTY).saturating_mul(growth(earlier));
            }
            state.stalls += 1;
            self.traffic.end_all_calls();
        } else if request.is_none() {
            pause = pause.saturating_mul(growth(state.cut_streams));
            state.cut_streams += 1;
        }
        // A build goes on without a cache, but waits for an executor, so that is probed at once.
        if self.role == Role::Executor {
            pause = FIRST_PAUSE;
        }
        if state.has_answered && pause < GRACE && !matches!(failure, Failure::Stalled) {
            grace = GRACE;
        }
        state.phase = Phase::Down { grace_ends: Instant::now() + grace };
        tracing::debug!(server = %self.settings.address, ?pause, "an outage begins");
        self.warnings.once(Topic::Outage, &self.describe(failure));
        let request = request.filter(|request| request.purpose != Purpose::Handshake);
        tokio::spawn(probe_until_over(Arc::downgrade(self), pause, request));
    }

    /// Tries the server once, and tells whether the outage is over, for better or worse.
    async fn probe(&self, request: Option<&Request>) -> bool {
        // The old sockets may be the very thing that is stuck.
        lock(&self.channels).clear();
        let handshake = self.handshake();
        match attempt(self.call_anyway(handshake.lane), &handshake).await {
            Ok(answer) => {
                self.learn(answer, self.function());
                if !self.health.is_abandoned() && self.answers(request).await {
                    tracing::debug!(server = %self.settings.address, "the outage is over");
                    self.health.enter(Phase::Up);
                    return true;
                }
            }
            Err(Failure::Refused(status)) if is_denial(status.code()) => {
                self.refused(&status, Purpose::Handshake);
            }
            Err(_) => {}
        }
        self.health.is_abandoned()
    }

    async fn answers(&self, request: Option<&Request>) -> bool {
        let Some(request) = request else { return true };
        let outcome = attempt(self.call_anyway(request.lane), request).await;
        matches!(outcome, Ok(_) | Err(Failure::Refused(_)))
    }
}

/// Holds the connection only while it probes, so that it ends once the client has been dropped.
async fn probe_until_over(
    connection: Weak<Connection>,
    first_pause: Duration,
    request: Option<Request>,
) {
    tokio::time::sleep(first_pause).await;
    let mut pause = FIRST_PAUSE;
    while let Some(connection) = connection.upgrade() {
        if connection.health.is_abandoned() || connection.probe(request.as_ref()).await {
            return;
        }
        drop(connection);
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
