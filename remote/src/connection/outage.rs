//! Outages. During one, calls fail at once, and only a background probe waits for the server.
//!
//! A server can answer a greeting and still fail at everything else, so the probe repeats the very
//! call that failed. Where that proves nothing, each outage lasts longer than the one before.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::retry::is_denial;
use super::{Connection, Failure, Purpose, Request, Role, attempt};
use crate::blocking::{Task, lock};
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
    changed: Condvar,
}

#[derive(Default)]
struct State {
    phase: Phase,
    has_answered: bool,
    /// Outages that began with a stall.
    stalls: u32,
    /// Outages that began with the cut of a stream, since a stream last went through.
    cut_streams: u32,
    probe: Option<Task<()>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Up,
    Down {
        hoped_until: Instant,
    },
    /// For good.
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
        self.changed.notify_all();
    }
}

impl Connection {
    pub fn is_up(&self) -> bool {
        lock(&self.health.state).phase == Phase::Up
    }

    /// Like `is_up`, but waits out the first moments of an outage that may be a restart.
    pub fn is_up_soon(&self) -> bool {
        let state = lock(&self.health.state);
        let Phase::Down { hoped_until } = state.phase else { return state.phase == Phase::Up };
        let left = hoped_until.saturating_duration_since(Instant::now());
        let is_down = |state: &mut State| matches!(state.phase, Phase::Down { .. });
        let waited = self.health.changed.wait_timeout_while(state, left, is_down);
        waited.is_ok_and(|(state, _)| state.phase == Phase::Up)
    }

    /// Whether it has answered once, and has not been given up on.
    pub fn may_return(&self) -> bool {
        self.health.has_answered() && !self.health.is_abandoned()
    }

    /// Begins an outage if the server does not answer a greeting.
    pub async fn check_in(self: &Arc<Self>) {
        let _ = self.ask(self.greeting()).await;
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
        let (mut pause, mut grace) = (FIRST_PAUSE, Duration::ZERO);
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
        // Steps wait for an executor, so no penalty would spare them anything.
        if self.role == Role::Executor {
            pause = FIRST_PAUSE;
        }
        if state.has_answered && pause < GRACE && !matches!(failure, Failure::Stalled) {
            grace = GRACE;
        }
        state.phase = Phase::Down { hoped_until: Instant::now() + grace };
        state.probe = Some(self.executor.spawn(self.clone().probe(pause, request)));
        let predicate = match failure {
            Failure::Cut(cause) => format!("does not answer ({})", self.warnings.quote(cause)),
            Failure::Refused(status) => {
                format!(
                    "cannot be used ({:?}: {})",
                    status.code(),
                    self.warnings.quote(status.message())
                )
            }
            Failure::Stalled | Failure::Off => format!("has been silent for {idle:?}"),
        };
        self.warnings.once(Topic::Outage, &predicate);
    }

    async fn probe(self: Arc<Self>, first_pause: Duration, request: Option<Request>) {
        let (greeting, mut pause) = (self.greeting(), FIRST_PAUSE);
        let request = request.filter(|request| request.purpose != Purpose::Greeting);
        tokio::time::sleep(first_pause).await;
        while !self.health.is_abandoned() {
            // The old sockets may be the very thing that is stuck.
            *lock(&self.channels) = Default::default();
            match attempt(self.call_anyway(greeting.lane), &greeting).await {
                Ok(answer) => {
                    self.learn(answer, self.function());
                    if self.health.is_abandoned() || self.answers(request.as_ref()).await {
                        return self.health.enter(Phase::Up);
                    }
                }
                Err(Failure::Refused(status)) if is_denial(status.code()) => {
                    return self.refused(&status, Purpose::Greeting);
                }
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 3 / 2);
        }
    }

    async fn answers(&self, request: Option<&Request>) -> bool {
        let Some(request) = request else { return true };
        let outcome = attempt(self.call_anyway(request.lane), request).await;
        matches!(outcome, Ok(_) | Err(Failure::Refused(_)))
    }
}
