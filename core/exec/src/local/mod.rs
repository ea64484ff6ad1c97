//! Runs actions in sandboxes on this machine, within one budget of cores and memory.

mod attempt;
mod by_hand;
mod calls;
mod caught;
mod in_place;
mod jobserver;
mod other_jobs;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_sandbox::{Ending, HostVariation, Mechanism};
use hbuild_store::{Digest, Error, ErrorKind, Result, Store, text};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

pub use self::by_hand::{ByHand, Console};
use crate::events::{Listener, Running, Step, Usage};
use crate::monitor::{Monitor, Stop};
use crate::root::Toolchain;
use crate::threads::blocking;
use crate::{Budget, Executor, Outcome, Permit, Priority, Request, Resources, SandboxChoice, Work};

/// A step that was stopped this often for others' memory then runs alone.
const MOST_RESTARTS: u32 = 2;
/// An action may have this many processes, and more for each core and remote job.
const PROCESSES: usize = 4096;

/// What a [`LocalExecutor`] may use, and how it shows the host. None of it is in a key.
#[derive(Clone, Copy, Debug)]
pub struct LocalLimits {
    /// How many actions run at once, nested ones included.
    pub cores: usize,
    /// The bytes that they may hold together.
    pub memory: u64,
    /// How many compiler calls may be waiting for a remote executor.
    pub remote_jobs: usize,
    /// How the host is to look, if not as it is.
    pub variation: Option<HostVariation>,
    /// For how long a check of a toolchain's files, by any process, spares this one its own.
    pub check_toolchains_every: Duration,
}

/// The executor of this machine.
pub struct LocalExecutor {
    limits: LocalLimits,
    sandbox: Arc<SandboxChoice>,
    cores: Arc<Cores>,
    monitor: Arc<Monitor>,
    toolchains: Mutex<HashMap<Digest, Arc<OnceCell<Toolchain>>>>,
}

/// The budget, as the jobs inside actions draw on it.
struct Cores {
    budget: Arc<Budget>,
    /// The cores that non-compiler jobs can have besides their actions' own. That is all but one,
    /// since a job may be waiting for another, which waits for a compiler, which needs a core.
    for_jobs: Semaphore,
}

impl Cores {
    /// Waits for a core that a job can have besides its action's own.
    async fn for_job(&self) -> (Option<SemaphorePermit<'_>>, Permit) {
        (self.for_jobs.acquire().await.ok(), self.budget.acquire(Priority::Job, 0).await)
    }
}

impl LocalExecutor {
    /// An executor with nothing running.
    pub fn new(limits: LocalLimits, sandbox: Arc<SandboxChoice>) -> Self {
        let cores = limits.cores.max(1);
        let budget = Budget::new(cores, limits.memory);
        // Without a second core, make could not start a job beside one that waits for a remote worker.
        let for_jobs = (cores - 1).clamp(limits.remote_jobs.min(1), Semaphore::MAX_PERMITS);
        // Each call that waits for a remote worker keeps a shell, a driver and the shim alive.
        let processes = PROCESSES + 64 * cores + 4 * limits.remote_jobs;
        Self {
            limits,
            sandbox,
            monitor: Monitor::new(budget.clone(), processes),
            cores: Arc::new(Cores { budget, for_jobs: Semaphore::new(for_jobs) }),
            toolchains: Mutex::default(),
        }
    }

    /// What confines its sandboxes.
    pub async fn mechanism(
        &self,
        store: &Arc<Store>,
        listener: &Arc<dyn Listener>,
    ) -> Result<Mechanism> {
        if let Some(known) = self.sandbox.known() {
            return known;
        }
        let sandbox = self.sandbox.clone();
        let store = store.clone();
        let listener = listener.clone();
        blocking(move || sandbox.mechanism(&store, &*listener)).await
    }
}

#[async_trait]
impl Executor for LocalExecutor {
    async fn check_host(&self, request: &Request) -> Result<()> {
        self.mechanism(&request.store, &request.listener).await.map(drop)
    }

    async fn admit(&self, resources: Resources) -> Permit {
        self.cores.budget.acquire(resources.priority, resources.memory).await
    }

    /// Makes attempts until one has had the memory that it needs.
    async fn execute(
        &self,
        request: &Request,
        mut resources: Resources,
        mut permit: Permit,
    ) -> Result<Outcome> {
        let Request { step, listener, .. } = request;
        let budget = self.limits.memory;
        // A step that asks for more than there is runs alone.
        let alone = budget.saturating_add(1);
        let mut restarts = 0;
        loop {
            let running = Running::start(listener, step);
            let mut watched = self.monitor.watch(step, listener, resources.memory);
            let kills = oom_kills();
            let attempt = self.attempt(request, permit, watched.gauge());
            let ended = tokio::select! {
                ended = attempt => Ok(ended),
                Ok(stop) = &mut watched.stops => Err(stop),
            };
            let seen = watched.seen();
            drop(watched);
            let fail = |running: Running, error| Err(running.fail(error, Usage::default()));
            resources.memory = match ended {
                Ok(Ok(Ok(mut execution))) => {
                    let was_crowded = resources.memory < budget && seen.had_company;
                    if !(was_crowded
                        && was_killed(execution.ending, kills)
                        && !blames_a_call(request))
                    {
                        execution.usage.wall = running.elapsed();
                        execution.usage.peak_rss = execution.usage.peak_rss.max(seen.peak);
                        return Ok(Outcome::Ran(running, Box::new(execution)));
                    }
                    listener.warn(&format!(
                        "{}: {} was killed, most likely for lack of memory; it runs again alone",
                        step.label,
                        step.title()
                    ));
                    alone
                }
                Ok(Ok(Err(reason))) => return Ok(Outcome::Uncacheable(reason)),
                Ok(Err(error)) => return fail(running, error),
                Err(Stop::GiveWay) => {
                    listener
                        .warn("memory ran short, so some steps run again with fewer beside them");
                    restarts += 1;
                    match restarts {
                        ..=MOST_RESTARTS => {
                            (seen.peak.max(resources.memory) * 2).min(budget / 10 * 9)
                        }
                        _ => alone,
                    }
                }
                Err(Stop::TooLarge(held)) => return fail(running, too_large(step, held, budget)),
                Err(Stop::TooMany(most)) => return fail(running, too_many(step, most)),
            };
            tracing::debug!(step = step.title(), memory = resources.memory, "queued again");
            drop(running);
            permit = self.admit(resources).await;
        }
    }
}

/// Whether the action failed over a nested step, which has had its own second chance.
fn blames_a_call(request: &Request) -> bool {
    let Work::Declared(declared) = &request.work else { return false };
    declared.calls.as_ref().is_some_and(|calls| calls.has_failed_call())
}

fn too_many(step: &Step, most: usize) -> Error {
    Error::new(ErrorKind::Failed, format!("{} started more than {most} processes", step.title()))
        .with_hint("look for a program that calls itself, or a bare `make -j`")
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
