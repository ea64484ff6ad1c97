//! Builds a graph: looks each action up, and runs those that are missing.

mod admit;
mod audit;
mod budget;
mod capture;
mod chains;
mod confine;
mod default_targets;
mod execute;
mod failure;
mod history;
mod host;
mod jobserver;
mod launch;
mod nodes;
mod prepare;
mod queue;
mod remote;
mod run;
pub(crate) mod saved_task;
mod schedule;
mod shell;
mod task;
mod test;
mod turn;
mod watch;
mod wrap;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

pub(crate) use admit::Ended;
pub(crate) use budget::{Budget, Claim, Slot};
pub(crate) use capture::Capture;
pub(crate) use confine::{BUILD, Site, TMP, sandboxed, sandboxed_here, under};
pub(crate) use failure::excerpt;
pub use launch::Launch;
use serde::{Deserialize, Serialize};
pub use shell::Visited;
pub use task::{Task, TaskContext, TaskCost};
pub use test::{TestEnding, TestResult};
use tokio::sync::Semaphore;
pub(crate) use watch::Gauge;

use self::queue::Queue;
use crate::action::ActionResult;
use crate::farm::Farm;
use crate::memo::Known;
use crate::nested::Interceptor;
use crate::sharing::while_uploading;
use crate::store::{History, lock};
use crate::{
    Digest, Entry, Error, ErrorKind, Graph, IgnoreFiles, Listener, Memo, NodeId, Note, Result,
    Source, Status, Step, Store, Usage, Yield,
};

/// How many downloads run at once.
const DOWNLOADS: usize = 8;
/// How many pieces of work on the store are under way at once, if they may wait for a remote cache.
const LOOKUPS: usize = 64;

/// Which sandbox actions run in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// Namespaces and Landlock, over a pinned toolchain.
    #[default]
    Namespaces,
    /// Landlock alone, over the host's own tools. Its results have keys of their own.
    Landlock,
}

/// How to build. Only `isolation` can change a key.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many actions run at once, nested ones included.
    pub jobs: usize,
    /// The bytes that running actions may hold together.
    pub memory: u64,
    /// Whether to build what can be built after a failure.
    pub keep_going: bool,
    /// Which sandbox to use.
    pub isolation: Isolation,
}

/// A tree to build, and where to put a copy of it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Goal {
    /// The node, which must yield a folder.
    pub node: NodeId,
    /// The absolute path of a folder to replace with it.
    pub export: Option<PathBuf>,
}

/// The outcome of a build.
#[derive(Debug, Default)]
pub struct Built {
    /// For each goal, its tree if it was built.
    pub trees: Vec<Option<Digest>>,
    /// What went wrong, in the order in which it did.
    pub errors: Vec<Error>,
    /// What each node that was evaluated yielded, by its index.
    pub entries: Vec<Option<Entry>>,
}

/// Runs one build. It needs a multi-threaded tokio runtime.
pub struct Engine {
    pub(crate) store: Arc<Store>,
    pub(crate) options: Options,
    pub(crate) listener: Arc<dyn Listener>,
    pub(crate) interceptor: Option<Arc<dyn Interceptor>>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) farm: OnceLock<Arc<Farm>>,
    /// The cores that uncaught jobs can have besides their actions' own.
    job_cores: Semaphore,
    network: Arc<Semaphore>,
    disk: Queue,
    own_disk: Queue,
    histories: Arc<history::Histories>,
    turns: turn::Turns,
    watch: Arc<watch::Watch>,
    layouts: Mutex<HashMap<Digest, Arc<tokio::sync::OnceCell<PathBuf>>>>,
    ignores: IgnoreFiles,
    /// Those of each source that was read, for the memo.
    stamps: Mutex<HashMap<NodeId, Option<Digest>>>,
    stopped: AtomicBool,
    /// Whether tests run though they have passed before.
    tests_again: AtomicBool,
    audit: audit::Audit,
}

impl Engine {
    /// An engine over `store`. Without an interceptor, compilers run as part of their outer action.
    pub fn new(
        store: Arc<Store>,
        options: Options,
        listener: Arc<dyn Listener>,
        interceptor: Option<Arc<dyn Interceptor>>,
    ) -> Arc<Self> {
        let threads = options.jobs.saturating_mul(2).clamp(4, 128);
        let own_disk = Queue::new(threads);
        let disk = match store.remote {
            Some(_) => Queue::new(threads.max(LOOKUPS)),
            None => own_disk.clone(),
        };
        let budget = Budget::new(options.jobs.max(1), options.memory);
        Arc::new(Self {
            watch: watch::Watch::new(budget.clone(), listener.clone()),
            budget,
            farm: OnceLock::new(),
            job_cores: Semaphore::new(options.jobs.saturating_sub(1).min(Semaphore::MAX_PERMITS)),
            network: Arc::new(Semaphore::new(DOWNLOADS)),
            disk,
            own_disk,
            histories: Arc::default(),
            turns: turn::Turns::default(),
            layouts: Mutex::default(),
            ignores: IgnoreFiles::default(),
            stamps: Mutex::default(),
            stopped: AtomicBool::new(false),
            tests_again: AtomicBool::new(false),
            audit: audit::Audit::default(),
            store,
            options,
            listener,
            interceptor,
        })
    }

    /// Builds `goals`, and waits for their results to reach the remote cache. Dropping the future
    /// kills every sandbox and tells tasks to stop.
    pub async fn build(self: Arc<Self>, graph: Arc<Graph>, goals: &[Goal]) -> Built {
        self.build_keeping(graph, goals, &[]).await
    }

    /// Does as [`Self::build`], and also brings the files of the nodes `keep` into the store. Some
    /// goal must need each of them.
    pub async fn build_keeping(
        self: Arc<Self>,
        graph: Arc<Graph>,
        goals: &[Goal],
        keep: &[NodeId],
    ) -> Built {
        self.build_knowing(&graph, goals, keep, &mut Known::nothing(&graph, goals)).await
    }

    /// Does as [`Self::build`], but only for what `memo` lacks, and adds that to it. Also tells
    /// whether the memo is then worth saving.
    ///
    /// If one that was [reviewed](Memo::review) meets damage, build again from a new one.
    pub async fn build_from(self: Arc<Self>, memo: &mut Memo) -> (Built, bool) {
        let Memo { graph, goals, known, .. } = memo;
        let built = self.clone().build_knowing(graph, goals, &[], known).await;
        memo.stamp(&lock(&self.stamps));
        let is_news = built.errors.is_empty() && memo.known.is_new && !memo.known.lacks_files;
        (built, is_news && !memo.can_wait)
    }

    async fn build_knowing(
        self: Arc<Self>,
        graph: &Arc<Graph>,
        goals: &[Goal],
        keep: &[NodeId],
        known: &mut Known,
    ) -> Built {
        struct StopOnDrop<'a>(&'a Engine);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.stopped.store(true, Ordering::Relaxed);
            }
        }
        let _stop = StopOnDrop(&self);
        let is_recalled = known.nodes.iter().any(Option::is_some);
        let build = async {
            loop {
                let built = schedule::build(&self, graph, goals, keep, known).await;
                match built.errors.iter().find(|error| error.kind == ErrorKind::Damaged) {
                    Some(damage) if self.store.become_careful() => {
                        self.listener.warn(&format!("{damage}; rebuilding it"))
                    }
                    _ => return built,
                }
                if is_recalled {
                    return built;
                }
                *known = Known::nothing(graph, goals);
            }
        };
        let built = while_uploading(&self.store, &*self.listener, build).await;
        let (histories, store) = (self.histories.clone(), self.store.clone());
        let finish = move || {
            // Without these rows, the next build only takes longer.
            let _ = store.index().file_all();
            histories.share(&store)
        };
        let _ = tokio::task::spawn_blocking(finish).await;
        built
    }

    /// Stores the source of the node `id`.
    fn import(&self, id: NodeId, source: &Source) -> Result<Entry> {
        let (entry, stamps) = self.store.read_source(source, &self.ignores)?;
        lock(&self.stamps).insert(id, stamps);
        Ok(entry)
    }

    /// Does a bounded piece of file work off the scheduler's threads.
    pub(crate) async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        self.disk.run(move || work(&store)).await
    }

    /// Does as [`Self::on_disk`] for work that never waits for a remote cache. More threads would
    /// only contend for the index, and hold lookups up.
    pub(crate) async fn on_own_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        self.own_disk.run(move || work(&store)).await
    }

    /// Tells the listener that `step` is running.
    pub(crate) fn start(&self, step: Step) -> Running {
        self.listener.started(&step);
        Running {
            listener: self.listener.clone(),
            store: self.store.clone(),
            histories: self.histories.clone(),
            step: Some(step),
            since: Instant::now(),
        }
    }

    /// Tells the listener how the lookup of `step` ended: with a hit of this status, or without.
    fn looked_up(&self, step: &Step, visit: &nodes::Visit, hit: Option<Status>) {
        match hit {
            Some(status) if visit.is_first => self.hit(step, status),
            None if !visit.is_first => self.listener.expect(1),
            _ => {}
        }
    }

    /// Tells the listener the key of `step`, and whose outputs went into it.
    fn keyed(&self, step: &Step, visit: &nodes::Visit, key: Digest, toolchain: Option<Digest>) {
        self.listener.noted(step, Note::Key(key, toolchain));
        self.listener.noted(step, Note::Needs(&visit.needs));
    }

    fn printed(&self, step: &Step, result: &ActionResult) {
        result.stdout.into_iter().for_each(|log| self.listener.noted(step, Note::Printed(log)));
    }

    fn yielded(&self, step: &Step, key: Digest, status: Status, outputs: &BTreeMap<String, Entry>) {
        self.listener.yielded(step, Yield { key, status, is_nested: false, outputs });
    }

    pub(crate) fn hit(&self, step: &Step, status: Status) {
        self.listener.finished(step, status, Usage::default());
    }
}

/// A step that has started. If it is dropped unfinished, the listener hears that it was abandoned.
pub(crate) struct Running {
    listener: Arc<dyn Listener>,
    store: Arc<Store>,
    histories: Arc<history::Histories>,
    step: Option<Step>,
    since: Instant,
}

impl Running {
    /// Reports the end of the step, and remembers what a run cost. Only a worker gives a wall time.
    pub fn finish(mut self, status: Status, usage: Usage) {
        let Some(step) = self.step.take() else { return };
        // A farm may say late that a step has started.
        let wall = self.since.elapsed().max(usage.wall);
        if matches!(status, Status::Ran | Status::RemoteRan) && usage.peak_rss > 0 {
            let wall = if status == Status::Ran { wall } else { usage.wall };
            self.histories.record(&self.store, &step, History { wall, peak_rss: usage.peak_rss });
        }
        self.listener.finished(&step, status, Usage { wall, ..usage });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(step) = &self.step {
            self.listener.abandoned(step);
        }
    }
}

/// Runs `work` on a thread of its own.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(lost(&cause)))
}

/// The error for a tokio task that did not finish.
pub(crate) fn lost(cause: &tokio::task::JoinError) -> Error {
    if cause.is_cancelled() { stopped() } else { Error::host(format!("a bug in hbuild: {cause}")) }
}

pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Stopped, "the build was stopped")
}
