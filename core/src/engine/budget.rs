//! The one budget of cores and memory that every action draws on, nested or not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::nested::Seniority;
use crate::store::lock;

/// Steps that become ready together reach the budget a few lookups apart. For a chain of at least
/// `LONG`, it is worth keeping a core free for `MOMENT`, so that the right one gets it.
const LONG: Duration = Duration::from_secs(1);
const MOMENT: Duration = Duration::from_millis(50);

/// How urgent a wait is; a greater claim goes first. Work that is under way comes before new work,
/// and among equals the head of the longest chain goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    New(Duration),
    /// Steps with no history go in the order in which their jobs were started.
    Nested(Duration, Seniority),
    /// An outer action could start another job.
    Job,
    /// An outer action wants back the core that it lent to its compiler calls.
    Resume,
}

pub struct Budget {
    pub cores: usize,
    pub memory: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cores_used: usize,
    memory_used: u64,
    /// What running steps hold beyond `memory_used`.
    unforeseen: u64,
    /// New steps with a shorter chain than this wait, until the moment with this number has passed.
    awaited: Option<(Duration, u64)>,
    arrivals: u64,
    waiting: BTreeMap<(Claim, Reverse<u64>), (u64, oneshot::Sender<Slot>)>,
}

/// A core and some memory, until dropped.
pub struct Slot {
    budget: Option<Arc<Budget>>,
    memory: u64,
}

impl Budget {
    pub fn new(cores: usize, memory: u64) -> Arc<Self> {
        Arc::new(Self { cores, memory, state: Mutex::default() })
    }

    /// Waits for a core and `memory` bytes. A step that needs more than there is runs alone.
    pub async fn acquire(self: &Arc<Self>, claim: Claim, memory: u64) -> Slot {
        let (grant, granted) = oneshot::channel();
        {
            let mut state = lock(&self.state);
            state.arrivals += 1;
            let place = (claim, Reverse(state.arrivals));
            if matches!(claim, Claim::New(chain) if chain >= LONG)
                && state.waiting.is_empty()
                && state.cores_used < self.cores
                && state.awaited.is_none()
            {
                self.wait_a_moment(&mut state, Duration::MAX);
            }
            state.waiting.insert(place, (memory, grant));
            self.dispatch(&mut state);
        }
        granted.await.expect("the budget outlives its waiters, and answers each")
    }

    /// Hears that a step with a chain of this length is about to become ready.
    pub fn expect(self: &Arc<Self>, chain: Duration) {
        let mut state = lock(&self.state);
        let best = state.waiting.last_key_value().map(|((claim, _), _)| *claim);
        if chain >= LONG && best.is_some_and(|best| best < Claim::New(chain)) {
            self.wait_a_moment(&mut state, chain);
        }
    }

    /// Whether anyone waits.
    pub fn is_wanted(&self) -> bool {
        lock(&self.state).waiting.values().any(|(_, grant)| !grant.is_closed())
    }

    /// Sets how many bytes running steps hold beyond what they asked for.
    pub fn set_unforeseen(self: &Arc<Self>, bytes: u64) {
        let mut state = lock(&self.state);
        state.unforeseen = bytes;
        self.dispatch(&mut state);
    }

    fn wait_a_moment(self: &Arc<Self>, state: &mut State, chain: Duration) {
        state.arrivals += 1;
        let (budget, awaited) = (self.clone(), (chain, state.arrivals));
        state.awaited = Some(awaited);
        std::thread::spawn(move || {
            std::thread::sleep(MOMENT);
            let mut state = lock(&budget.state);
            state.awaited.take_if(|now| *now == awaited);
            budget.dispatch(&mut state);
        });
    }

    /// Admits waiters strictly in order, so that small steps cannot starve a large one.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        while let Some(next) = state.waiting.last_entry().filter(|_| state.cores_used < self.cores)
        {
            let (memory, grant) = next.get();
            let taken = state.memory_used.saturating_add(state.unforeseen);
            let is_too_large = state.cores_used > 0 && taken.saturating_add(*memory) > self.memory;
            let is_early = state.awaited.is_some_and(|(chain, _)| next.key().0 < Claim::New(chain));
            if !grant.is_closed() && (is_too_large || is_early) {
                return;
            }
            let (memory, grant) = next.remove();
            match grant.send(Slot { budget: Some(self.clone()), memory }) {
                Ok(()) => {
                    (state.cores_used, state.memory_used) =
                        (state.cores_used + 1, state.memory_used.saturating_add(memory))
                }
                Err(mut unwanted) => unwanted.budget = None,
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            let mut state = lock(&budget.state);
            state.cores_used -= 1;
            state.memory_used = state.memory_used.saturating_sub(self.memory);
            budget.dispatch(&mut state);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const NEW: Claim = Claim::New(Duration::ZERO);

    #[test]
    fn the_longest_nested_step_goes_first() {
        let budget = Budget::new(1, 100);
        let held = budget.acquire(NEW, 0).now_or_never().unwrap();
        let claims = [
            Claim::New(Duration::from_secs(99)),
            Claim::Nested(Duration::ZERO, Seniority::default()),
            Claim::Nested(Duration::from_secs(9), Seniority::default()),
        ];
        let mut waits = claims.map(|claim| Box::pin(budget.acquire(claim, 0)));
        assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));
        drop(held);
        assert_eq!(
            waits.each_mut().map(|wait| wait.now_or_never().is_some()),
            [false, false, true]
        );
    }

    #[test]
    fn memory_that_nobody_foresaw_holds_new_steps_back() {
        let budget = Budget::new(4, 100);
        let _held = budget.acquire(NEW, 0).now_or_never().unwrap();
        budget.set_unforeseen(90);
        let mut wait = Box::pin(budget.acquire(NEW, 20));
        assert!((&mut wait).now_or_never().is_none());
        budget.set_unforeseen(80);
        assert!(wait.now_or_never().is_some());
    }

    #[test]
    fn memory_limits_what_runs_together() {
        let budget = Budget::new(4, 100);
        let too_large = budget.acquire(NEW, 500).now_or_never().expect("it runs alone");
        assert!(budget.acquire(NEW, 1).now_or_never().is_none());
        drop(too_large);
        let _held = [60, 40].map(|memory| budget.acquire(NEW, memory).now_or_never().unwrap());
        assert!(budget.acquire(NEW, 1).now_or_never().is_none());
    }
}
