//! Runs a step within the budget: waits for its share, watches it, and runs it again with fewer
//! beside it if memory ran short.

use std::time::Duration;

use hbuild_sandbox::{Ending, Outcome};

use super::turn::Turn;
use super::watch::{Gauge, Order};
use super::{Claim, Engine, Running, Slot};
use crate::farm::Farm;
use crate::nested::Seniority;
use crate::store::History;
use crate::{Digest, Error, ErrorKind, Result, Step, text};

/// After giving way this often, a step runs alone.
const YIELDS: u32 = 2;

/// What a step asks of the budget.
#[derive(Clone, Copy)]
pub struct Demand {
    claim: Claim,
    pub memory: u64,
}

/// What came of a sandbox, as far as the budget cares.
pub trait Ended {
    /// How it ended, unless it never ran.
    fn outcome(&mut self) -> Option<&mut Outcome>;

    /// Whether it failed over a step of its own, which has had its second chance.
    fn blames_a_call(&self) -> bool {
        false
    }
}

impl Engine {
    /// What `step` needs, going by its last run. `behind` is the work that waits for it, and
    /// `caller` the process that asked for a nested one.
    pub(crate) async fn demand(
        &self,
        step: &Step,
        behind: Duration,
        caller: Option<u32>,
    ) -> Result<Demand> {
        let (histories, step) = (self.histories.clone(), step.clone());
        self.on_disk(move |store| {
            let History { wall, peak_rss: memory } = histories.of(store, &step)?;
            let claim = match step.parent {
                Some(_) => {
                    Claim::Nested(wall + behind, caller.map(Seniority::of).unwrap_or_default())
                }
                None => Claim::New(wall + behind),
            };
            Ok(Demand { claim, memory })
        })
        .await
    }

    /// Waits for a core and the memory.
    pub(crate) async fn admit(&self, demand: Demand) -> Slot {
        self.budget.acquire(demand.claim, demand.memory).await
    }

    /// Does as [`Self::admit`], and also waits until no other process is running `key`. Its result
    /// may be in the store by then. Neither is held while the other is waited for. A step for a
    /// `farm` waits for a place there, not for a core.
    pub(crate) async fn admit_once(
        &self,
        step: &Step,
        (demand, farm): (Demand, Option<&Farm>),
        key: Digest,
    ) -> (Slot, Turn) {
        loop {
            let slot = match farm {
                Some(farm) => farm.budget.acquire(demand.claim, 0).await,
                None => self.admit(demand).await,
            };
            if let Some(turn) = self.try_turn(key) {
                return (slot, turn);
            }
            drop(slot);
            self.turn(step, key).await;
        }
    }

    /// Starts `step`, and makes attempts at it until one has had the memory that it needs.
    pub(crate) async fn supervise<T: Ended, F: Future<Output = Result<T>>>(
        &self,
        step: &Step,
        (mut demand, mut slot): (Demand, Slot),
        attempt: impl Fn(Slot, Gauge) -> F,
    ) -> (Running, Result<T>) {
        let (budget, mut yields) = (self.budget.memory, 0);
        loop {
            let (running, is_alone) = (self.start(step.clone()), demand.memory >= budget);
            let (mut post, kills) = (self.watch.begin(step, demand.memory, !is_alone), oom_kills());
            let run = attempt(slot, post.gauge());
            let ended = tokio::select! {
                ended = run => Ok(ended),
                Ok(order) = &mut post.orders => Err(order),
            };
            let seen = post.seen();
            drop(post);
            demand.memory = match ended {
                Ok(Ok(mut ended)) => {
                    let is_blameless = !is_alone && seen.had_company && !ended.blames_a_call();
                    let ending = ended.outcome().map(|outcome| {
                        outcome.peak_rss = outcome.peak_rss.max(seen.peak);
                        outcome.ending
                    });
                    if !(is_blameless && ending.is_some_and(|ending| was_killed(ending, kills))) {
                        return (running, Ok(ended));
                    }
                    self.listener.warn(&format!(
                        "{}: {} was killed, most likely for lack of memory; it runs again alone",
                        step.label,
                        step.title()
                    ));
                    budget.saturating_add(1)
                }
                Ok(Err(error)) => return (running, Err(error)),
                Err(Order::GiveWay) => {
                    self.listener
                        .warn("memory ran short, so some steps run again with fewer beside them");
                    yields += 1;
                    match yields {
                        ..=YIELDS => (seen.peak.max(demand.memory) * 2).min(budget / 10 * 9),
                        _ => budget.saturating_add(1),
                    }
                }
                Err(Order::TooLarge(held)) => return (running, Err(too_large(step, held, budget))),
                Err(Order::TooMany(most)) => {
                    let message = format!("{} started more than {most} processes", step.title());
                    let error = Error::new(ErrorKind::Failed, message)
                        .with_hint("look for a program that calls itself, or a bare `make -j`");
                    return (running, Err(error));
                }
            };
            drop(running);
            slot = self.admit(demand).await;
        }
    }
}

fn too_large(step: &Step, held: u64, budget: u64) -> Error {
    let message = format!(
        "{} was stopped at a peak of {}, which is more than the whole memory budget of {}",
        step.title(),
        text::bytes(held),
        text::bytes(budget)
    );
    Error::new(ErrorKind::Failed, message)
        .with_hint("raise `--memory`, or build on a machine with more; steps that ended are cached")
}

/// Whether a failure looks like the work of an out-of-memory killer. The kernel's own may have hit
/// only a child, and those in user space leave no count.
fn was_killed(ending: Ending, kills_before: u64) -> bool {
    match ending {
        Ending::Killed(9) | Ending::Exited(137) => true,
        Ending::Exited(1..) => oom_kills() > kills_before,
        _ => false,
    }
}

/// How many processes the kernel has killed for memory, on the whole machine or in any cgroup.
fn oom_kills() -> u64 {
    let figures = std::fs::read_to_string("/proc/vmstat").unwrap_or_default();
    figures.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}
