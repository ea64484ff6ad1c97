//! Measures the running sandboxes, and ends those that the memory budget cannot hold.
//!
//! Under pressure the youngest large step gives way, since it loses the least work. The oldest
//! never does, so the build always moves on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once, Weak};
use std::time::{Duration, Instant};

use hbuild_sandbox::Group;
use tokio::sync::oneshot;

use super::Budget;
use crate::store::lock;
use crate::{Listener, Note, Step};

/// How many bytes a second one core can take into use. It sets how often to look.
const FASTEST_GROWTH: f64 = 2e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An action may have this many processes, and 64 more for each core of the budget.
const PROCESSES: usize = 4096;

/// Why a sandbox must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Others need its memory. It can run again.
    GiveWay,
    /// It holds these bytes, more than the whole budget.
    TooLarge(u64),
    /// It has more processes than this.
    TooMany(usize),
}

pub struct Watch {
    budget: Arc<Budget>,
    listener: Arc<dyn Listener>,
    thread: Once,
    /// How many processes an action may have.
    processes: AtomicUsize,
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
    group: Option<Group>,
    /// What the budget has set aside for it.
    reserved: u64,
    held: u64,
    can_give_way: bool,
    seen: Seen,
    orders: Option<oneshot::Sender<Order>>,
}

/// What was seen of one run.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub peak: u64,
    /// Whether another step ran beside it, apart from its outer action and its own calls.
    pub had_company: bool,
}

/// One run under watch, until dropped.
pub struct Post {
    gauge: Gauge,
    pub orders: oneshot::Receiver<Order>,
}

/// Takes the process group of a watched run, once its sandbox stands.
#[derive(Clone)]
pub struct Gauge(Arc<Watch>, u64);

impl Watch {
    pub fn new(budget: Arc<Budget>, listener: Arc<dyn Listener>) -> Arc<Self> {
        let processes = AtomicUsize::new(PROCESSES + 64 * budget.cores);
        Arc::new(Self { budget, listener, thread: Once::new(), processes, state: Mutex::default() })
    }

    pub fn allow_processes(&self, more: usize) {
        self.processes.fetch_add(more, Relaxed);
    }

    pub fn begin(self: &Arc<Self>, step: &Step, reserved: u64, can_give_way: bool) -> Post {
        self.thread.call_once(|| {
            let watch = Arc::downgrade(self);
            std::thread::spawn(move || keep_watch(&watch));
        });
        let (mut state, mut seen) = (lock(&self.state), Seen::default());
        for other in state.steps.values_mut().filter(|other| Some(other.step.id) != step.parent) {
            (other.seen.had_company, seen.had_company) = (true, true);
        }
        state.started += 1;
        let ((sender, orders), place) = (oneshot::channel(), state.started);
        let (step, group, held) = (step.clone(), None, 0);
        let watched =
            Watched { step, group, reserved, held, can_give_way, seen, orders: Some(sender) };
        state.steps.insert(place, watched);
        Post { gauge: Gauge(self.clone(), place), orders }
    }

    /// Takes one census, acts on it, and returns the bytes that are left.
    fn look(&self) -> u64 {
        let groups: Vec<_> = (lock(&self.state).steps.iter())
            .filter_map(|(place, watched)| Some((*place, watched.group?)))
            .collect();
        let most = self.processes.load(Relaxed);
        let census = |exact| -> Vec<_> {
            groups.iter().map(|(place, group)| (*place, group.stats(most, exact))).collect()
        };
        let mut counts = census(false);
        let total: u64 = counts.iter().map(|(_, count)| count.memory).sum();
        // hbuild itself needs some, and other programs may have taken more.
        let room = (self.budget.memory / 20 * 19).min(total.saturating_add(spare_on_host()));
        if total > room {
            counts = census(true);
        }

        let mut state = lock(&self.state);
        for (place, count) in counts {
            let Some(watched) = state.steps.get_mut(&place) else { continue };
            (watched.held, watched.seen.peak) = (count.memory, watched.seen.peak.max(count.memory));
            self.listener.noted(&watched.step, Note::Memory(count.memory));
            if count.memory > self.budget.memory {
                watched.order(Order::TooLarge(count.memory));
            } else if count.processes > most {
                watched.order(Order::TooMany(most));
            }
        }
        state.relieve(room);
        self.budget.set_unforeseen(state.unforeseen());
        room.saturating_sub(total)
    }
}

impl State {
    /// Orders steps out until the rest fit into `room`.
    fn relieve(&mut self, room: u64) {
        let mut staying: Vec<_> =
            self.steps.values_mut().filter(|watched| watched.orders.is_some()).collect();
        let mut total: u64 = staying.iter().map(|watched| watched.held).sum();
        let large = total / 4 / staying.len().max(1) as u64;
        staying.retain(|watched| watched.held > large);
        for watched in staying.into_iter().skip(1).rev().filter(|watched| watched.can_give_way) {
            if total > room {
                total -= watched.held;
                watched.order(Order::GiveWay);
            }
        }
    }

    /// The bytes in use beyond what was set aside.
    fn unforeseen(&self) -> u64 {
        self.steps.values().map(|watched| watched.held.saturating_sub(watched.reserved)).sum()
    }
}

impl Watched {
    fn order(&mut self, order: Order) {
        // If nobody listens, the run has just ended.
        let _ = self.orders.take().map(|orders| orders.send(order));
    }
}

impl Post {
    pub fn gauge(&self) -> Gauge {
        self.gauge.clone()
    }

    pub fn seen(&self) -> Seen {
        let Gauge(watch, place) = &self.gauge;
        lock(&watch.state).steps.get(place).map(|watched| watched.seen).unwrap_or_default()
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        let Gauge(watch, place) = &self.gauge;
        let mut state = lock(&watch.state);
        if state.steps.remove(place).is_some_and(|gone| gone.held > gone.reserved) {
            watch.budget.set_unforeseen(state.unforeseen());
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
fn keep_watch(watch: &Weak<Watch>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        std::thread::sleep(pause);
        let Some(watch) = watch.upgrade() else { return };
        let (start, left) = (Instant::now(), watch.look());
        let safe = left as f64 / FASTEST_GROWTH / watch.budget.cores as f64;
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
        let watch = Watch::new(Budget::new(1, u64::MAX), Arc::new(()));
        let step = Step::new("//:x".into(), "link", "");
        let mut posts: Vec<_> = held.iter().map(|_| watch.begin(&step, 0, true)).collect();
        {
            let mut state = lock(&watch.state);
            state.steps.values_mut().zip(held).for_each(|(watched, held)| watched.held = *held);
            state.relieve(room);
        }
        (0..held.len()).filter(|at| posts[*at].orders.try_recv() == Ok(Order::GiveWay)).collect()
    }

    #[test]
    fn the_youngest_large_steps_give_way_and_never_the_last() {
        assert_eq!(leaving(&[400, 400, 400, 400, 1], 1000), [2, 3]);
        assert_eq!(leaving(&[1, 900, 900], 100), [2]);
        assert_eq!(leaving(&[400, 400], 1000), [0; 0]);
    }
}
