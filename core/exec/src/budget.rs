//! The one budget of cores and memory that every action draws on, nested or not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hbuild_store::lock;
use tokio::sync::oneshot;

use crate::StartOrder;

/// Who gets the next free core; the greater goes first. Work that is under way comes before new work.
/// Among equals, the one with the longer critical path goes first, and then the one that came first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// An action of the graph, with the length of the critical path that starts at it.
    New(Duration),
    /// A step inside a running action, with the same. The start order decides among steps that have never run.
    Nested(Duration, StartOrder),
    /// A running action could start another job.
    Job,
    /// A running action wants back the core that it lent to its compiler calls.
    Resume,
}

/// What a step asks of a budget, besides one core.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    /// Its place in the queue.
    pub priority: Priority,
    /// The bytes that it is expected to hold.
    pub memory: u64,
}

/// A number of cores and of bytes, and a queue of those who wait for them.
pub struct Budget {
    pub(crate) cores: usize,
    pub(crate) memory: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cores_used: usize,
    memory_used: u64,
    /// What running steps hold beyond `memory_used`.
    unforeseen: u64,
    arrivals: u64,
    waiting: BTreeMap<(Priority, Reverse<u64>), (u64, oneshot::Sender<Permit>)>,
}

/// A core and some memory, until dropped. The default holds nothing.
#[derive(Default)]
pub struct Permit {
    budget: Option<Arc<Budget>>,
    memory: u64,
}

impl Budget {
    /// A budget that is all free.
    pub fn new(cores: usize, memory: u64) -> Arc<Self> {
        Arc::new(Self { cores, memory, state: Mutex::default() })
    }

    /// Waits for a core and `memory` bytes. A step that needs more than there is runs alone.
    pub async fn acquire(self: &Arc<Self>, priority: Priority, memory: u64) -> Permit {
        let (grant, granted) = oneshot::channel();
        {
            let mut state = lock(&self.state);
            state.arrivals += 1;
            let place = (priority, Reverse(state.arrivals));
            state.waiting.insert(place, (memory, grant));
            self.dispatch(&mut state);
        }
        granted.await.expect("the budget outlives its waiters, and answers each")
    }

    /// Whether anyone waits.
    pub(crate) fn is_wanted(&self) -> bool {
        lock(&self.state).waiting.values().any(|(_, grant)| !grant.is_closed())
    }

    /// Sets how many bytes running steps hold beyond what they asked for.
    pub(crate) fn set_unforeseen(self: &Arc<Self>, bytes: u64) {
        let mut state = lock(&self.state);
        state.unforeseen = bytes;
        self.dispatch(&mut state);
    }

    /// Admits waiters strictly in order, so that small steps cannot starve a large one.
    fn dispatch(self: &Arc<Self>, state: &mut State) {
        while let Some(next) = state.waiting.last_entry().filter(|_| state.cores_used < self.cores)
        {
            let (memory, grant) = next.get();
            let taken = state.memory_used.saturating_add(state.unforeseen);
            let is_too_large = state.cores_used > 0 && taken.saturating_add(*memory) > self.memory;
            if !grant.is_closed() && is_too_large {
                return;
            }
            let (memory, grant) = next.remove();
            match grant.send(Permit { budget: Some(self.clone()), memory }) {
                Ok(()) => {
                    state.cores_used += 1;
                    state.memory_used = state.memory_used.saturating_add(memory);
                }
                Err(mut unwanted) => unwanted.budget = None,
            }
        }
    }
}

impl Drop for Permit {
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

    const NEW: Priority = Priority::New(Duration::ZERO);

    #[test]
    fn the_longest_nested_step_goes_first() {
        let budget = Budget::new(1, 100);
        let held = budget.acquire(NEW, 0).now_or_never().unwrap();
        let priorities = [
            Priority::New(Duration::from_secs(99)),
            Priority::Nested(Duration::ZERO, StartOrder::default()),
            Priority::Nested(Duration::from_secs(9), StartOrder::default()),
        ];
        let mut waits = priorities.map(|priority| Box::pin(budget.acquire(priority, 0)));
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
