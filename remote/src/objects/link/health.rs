//! Outages. During one, requests fail at once, and only a background probe waits for the cache.
//!
//! A cache can answer the probe and still fail at everything else, so each outage lasts longer than
//! the one before.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hbuild_core::lock;

use super::Link;
use crate::objects::storage::{Failure, Key, Table};
use crate::warnings::Topic;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Between two probes.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Before the first probe.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10 * 60);
/// How many idle time-outs pass before a cache that has stalled is tried again.
const STALL_PENALTY: u32 = 6;

#[derive(Default)]
pub struct Health {
    state: Mutex<State>,
    has_answered: AtomicBool,
}

#[derive(Default)]
struct State {
    phase: Phase,
    outages: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Up,
    Down,
    /// Trying again cannot help, as after a refused login.
    Abandoned,
}

impl Health {
    pub fn answered(&self) {
        self.has_answered.store(true, Relaxed);
    }

    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }
}

impl Link {
    pub fn is_up(&self) -> bool {
        lock(&self.health.state).phase == Phase::Up
    }

    pub(super) fn is_abandoned(&self) -> bool {
        lock(&self.health.state).phase == Phase::Abandoned
    }

    /// Gives up on a cache that trying again cannot help.
    pub(super) fn abandon(&self, predicate: &str) {
        lock(&self.health.state).phase = Phase::Abandoned;
        self.warnings.once(Topic::Unusable, predicate);
    }

    pub(super) fn begin_stall(self: &Arc<Self>) {
        let idle = self.idle_timeout;
        self.begin_outage(
            &format!("has been silent for {idle:?}"),
            idle.saturating_mul(STALL_PENALTY),
        );
        self.traffic.end_all_calls();
    }

    /// Leaves the cache alone for at least `pause`, and then until it answers.
    pub(super) fn begin_outage(self: &Arc<Self>, predicate: &str, pause: Duration) {
        let mut state = lock(&self.health.state);
        if state.phase != Phase::Up {
            return;
        }
        let pause = pause.max(FIRST_PAUSE).saturating_mul(2u32.saturating_pow(state.outages));
        state.phase = Phase::Down;
        state.outages += 1;
        tracing::debug!(?pause, "an outage begins");
        self.warnings.once(Topic::Outage, predicate);
        tokio::spawn(probe_until_over(Arc::downgrade(self), pause.min(LONGEST_OUTAGE)));
    }

    /// Looks up a result that nobody has. Errs only if the cache does not get as far as an answer.
    pub(super) async fn probe(&self) -> Result<(), Failure> {
        let lookup = self.storage.get(Key { table: Table::Results, hash: [0; 32] }, 0);
        match self.watch().over(self.idle_timeout, lookup).await {
            Err(
                failure @ (Failure::Off | Failure::Stalled | Failure::Cut(_) | Failure::Busy(..)),
            ) => Err(failure),
            _ => Ok(()),
        }
    }
}

/// Holds the link only while it probes, so that it ends once the client has been dropped.
async fn probe_until_over(link: Weak<Link>, first_pause: Duration) {
    tokio::time::sleep(first_pause).await;
    let mut pause = FIRST_PAUSE;
    while let Some(link) = link.upgrade() {
        let asked = match link.probe().await {
            Err(Failure::Busy(_, Some(asked))) => asked.min(LONGEST_OUTAGE),
            Err(_) => Duration::ZERO,
            Ok(()) => {
                let mut state = lock(&link.health.state);
                if state.phase == Phase::Down {
                    tracing::debug!("the outage is over");
                    state.phase = Phase::Up;
                }
                return;
            }
        };
        drop(link);
        tokio::time::sleep(pause.max(asked)).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}
