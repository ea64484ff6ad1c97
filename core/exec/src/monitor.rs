//! Measures the running sandboxes, and stops those that the memory budget cannot hold.
//!
//! When memory runs short, the youngest large step is stopped and queued again, since it loses the least
//! work. The oldest never is, so the build always moves on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use hbuild_sandbox::Group;
use hbuild_store::lock;
use tokio::sync::oneshot;

use crate::Budget;
use crate::events::{Listener, Step, StepEvent};

/// How many bytes a second one core can take into use. It sets how often to look.
const FASTEST_GROWTH: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Why a sandbox must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Others need its memory. It can run again.
    GiveWay,
    /// It holds these bytes, more than the whole budget.
    TooLarge(u64),
    /// It has more processes than this.
    TooMany(usize),
}

pub struct Monitor {
    budget: Arc<Budget>,
    thread: Once,
    /// How many processes an action may have.
    most_processes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    started: u64,
    /// The oldest first.
    steps: BTreeMap<u64, Watched>,
}

struct Watched {
    step: Step,
    listener: Arc<dyn Listener>,
    group: Option<Group>,
    /// What the budget has set aside for it.
    reserved: u64,
    held: u64,
    can_give_way: bool,
    seen: Seen,
    stops: Option<oneshot::Sender<Stop>>,
}

/// What was seen of one run.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub peak: u64,
    /// Whether another step ran beside it, apart from its outer action and its own calls.
    pub had_company: bool,
}

/// One run that is watched, until dropped.
pub struct WatchedRun {
    gauge: Gauge,
    pub stops: oneshot::Receiver<Stop>,
}

/// Takes the process group of a watched run, once its sandbox stands.
#[derive(Clone)]
pub struct Gauge(Arc<Monitor>, u64);

impl Monitor {
    pub fn new(budget: Arc<Budget>, most_processes: usize) -> Arc<Self> {
        Arc::new(Self { budget, thread: Once::new(), most_processes, state: Mutex::default() })
    }

    /// Starts to watch a run of `step`, for which `reserved` bytes are set aside.
    pub fn watch(
        self: &Arc<Self>,
        step: &Step,
        listener: &Arc<dyn Listener>,
        reserved: u64,
    ) -> WatchedRun {
        self.thread.call_once(|| {
            let monitor = Arc::downgrade(self);
            std::thread::spawn(move || keep_watch(&monitor));
        });
        let mut state = lock(&self.state);
        let mut seen = Seen::default();
        for other in state.steps.values_mut().filter(|other| Some(other.step.id) != step.parent) {
            other.seen.had_company = true;
            seen.had_company = true;
        }
        state.started += 1;
        let (sender, stops) = oneshot::channel();
        let place = state.started;
        let watched = Watched {
            step: step.clone(),
            listener: listener.clone(),
            group: None,
            reserved,
            held: 0,
            can_give_way: reserved < self.budget.memory,
            seen,
            stops: Some(sender),
        };
        state.steps.insert(place, watched);
        WatchedRun { gauge: Gauge(self.clone(), place), stops }
    }

    /// Measures each sandbox once, acts on the figures, and returns the bytes that are left.
    fn look(&self) -> u64 {
        let groups: Vec<_> = (lock(&self.state).steps.iter())
            .filter_map(|(place, watched)| Some((*place, watched.group?)))
            .collect();
        let most = self.most_processes;
        let measure = |exact| -> Vec<_> {
            groups.iter().map(|(place, group)| (*place, group.stats(most, exact))).collect()
        };
        let mut counts = measure(false);
        let total: u64 = counts.iter().map(|(_, count)| count.memory).sum();
        // hbuild itself needs some, and other programs may have taken more.
        let room = (self.budget.memory / 20 * 19).min(total.saturating_add(spare_on_host()));
        if total > room {
            counts = measure(true);
        }

        let mut state = lock(&self.state);
        for (place, count) in counts {
            let Some(watched) = state.steps.get_mut(&place) else { continue };
            watched.held = count.memory;
            watched.seen.peak = watched.seen.peak.max(count.memory);
            watched.listener.step(&watched.step, StepEvent::Memory(count.memory));
            if count.memory > self.budget.memory {
                watched.stop(Stop::TooLarge(count.memory));
            } else if count.processes > most {
                watched.stop(Stop::TooMany(most));
            }
        }
        state.relieve(room);
        self.budget.set_unforeseen(state.unforeseen());
        room.saturating_sub(total)
    }
}

impl State {
    /// Stops steps until the rest fit into `room`.
    fn relieve(&mut self, room: u64) {
        let mut staying: Vec<_> =
            self.steps.values_mut().filter(|watched| watched.stops.is_some()).collect();
        let mut total: u64 = staying.iter().map(|watched| watched.held).sum();
        let large = total / 4 / staying.len().max(1) as u64;
        staying.retain(|watched| watched.held > large);
        for watched in staying.into_iter().skip(1).rev().filter(|watched| watched.can_give_way) {
            if total > room {
                total -= watched.held;
                watched.stop(Stop::GiveWay);
            }
        }
    }

    /// The bytes in use beyond what was set aside.
    fn unforeseen(&self) -> u64 {
        self.steps.values().map(|watched| watched.held.saturating_sub(watched.reserved)).sum()
    }
}

impl Watched {
    fn stop(&mut self, stop: Stop) {
        // If nobody listens, the run has just ended.
        let _ = self.stops.take().map(|stops| stops.send(stop));
    }
}

impl WatchedRun {
    pub fn gauge(&self) -> Gauge {
        self.gauge.clone()
    }

    pub fn seen(&self) -> Seen {
        let Gauge(monitor, place) = &self.gauge;
        lock(&monitor.state).steps.get(place).map(|watched| watched.seen).unwrap_or_default()
    }
}

impl Drop for WatchedRun {
    fn drop(&mut self) {
        let Gauge(monitor, place) = &self.gauge;
        let mut state = lock(&monitor.state);
        if state.steps.remove(place).is_some_and(|gone| gone.held > gone.reserved) {
            monitor.budget.set_unforeseen(state.unforeseen());
        }
    }
}

impl Gauge {
    pub fn attach(&self, group: Group) {
        if let Some(watched) = lock(&self.0.state).steps.get_mut(&self.1) {
            watched.group = Some(group);
        }
    }
}

/// Looks as often as the memory could run out, but for no more than a fiftieth of the time.
fn keep_watch(monitor: &Weak<Monitor>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        std::thread::sleep(pause);
        let Some(monitor) = monitor.upgrade() else { return };
        let start = Instant::now();
        let left = monitor.look();
        let safe = left as f64 / FASTEST_GROWTH / monitor.budget.cores as f64;
        pause = Duration::from_secs_f64(safe.min(LONGEST_PAUSE.as_secs_f64()))
            .max((start.elapsed() * 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// The bytes that the machine can still give, less a fiftieth of its memory.
fn spare_on_host() -> u64 {
    let figures = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |field: &str| {
        let value = figures.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    match (bytes("MemAvailable:"), bytes("MemTotal:")) {
        (Some(available), Some(total)) => available.saturating_sub(total / 50),
        _ => u64::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of steps that hold these bytes, the oldest first, give way for `room`.
    fn leaving(held: &[u64], room: u64) -> Vec<usize> {
        let monitor = Monitor::new(Budget::new(1, u64::MAX), 1);
        let listener: Arc<dyn Listener> = Arc::new(());
        let step = Step::new("//:x".into(), "link", "");
        let mut runs: Vec<_> = held.iter().map(|_| monitor.watch(&step, &listener, 0)).collect();
        {
            let mut state = lock(&monitor.state);
            state.steps.values_mut().zip(held).for_each(|(watched, held)| watched.held = *held);
            state.relieve(room);
        }
        (0..held.len()).filter(|at| runs[*at].stops.try_recv() == Ok(Stop::GiveWay)).collect()
    }

    #[test]
    fn the_youngest_large_steps_give_way_and_never_the_last() {
        assert_eq!(leaving(&[400, 400, 400, 400, 1], 1000), [2, 3]);
        assert_eq!(leaving(&[1, 900, 900], 100), [2]);
        assert_eq!(leaving(&[400, 400], 1000), [0; 0]);
    }
}
