//! The life of an action: key, lock, look up, admit, run, record and notify.
//!
//! Commands, tests, built-in tasks and compiler steps all go through [`Lifecycle::perform`]. What differs
//! between them is in their [`Action`].

mod locks;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::events::{Event, Listener, Running, Status, Step, StepEvent, Usage};
use hbuild_exec::threads::on_disk;
use hbuild_exec::{
    Budget, Execution, Executor, Outcome, Priority, Request, Resources, StartOrder, Uncacheable,
    Work, host,
};
use hbuild_sandbox::Ending;
use hbuild_store::action::{ActionResult, Command, ManifestEntry, ResultId, UploadPolicy};
use hbuild_store::index::Cost;
use hbuild_store::{Digest, Entry, Error, Result, Store, lock};

use self::locks::ActionLocks;
use crate::cache::{
    self, ActionCache, CachedResult, Costs, Lineage, Need, Origin, Query, Source, Verdict,
};
use crate::options::Options;
use crate::remote_exec::RemoteExecutor;

/// How many downloads run at once.
const DOWNLOADS: usize = 8;

/// What the actions of one build share.
pub struct Lifecycle {
    pub cache: Arc<ActionCache>,
    pub options: Options,
    pub listener: Arc<dyn Listener>,
    pub local: Arc<dyn Executor>,
    pub remote: Option<Arc<RemoteExecutor>>,
    /// Has a permit for each download.
    pub downloads: Arc<Budget>,
    pub costs: Costs,
    locks: ActionLocks,
    /// Those of [`Options::rerun`] that have not run yet.
    reruns: Mutex<HashSet<Digest>>,
}

/// How an action uses the cache.
#[derive(Clone, Copy)]
pub struct Policy {
    pub upload: UploadPolicy,
    pub need: Need,
    /// If not, it runs though it is cached.
    pub may_reuse: bool,
    /// Whether it was a hit earlier in this build, and is back because its files could not be downloaded.
    /// The listener has then counted it already.
    pub is_revisit: bool,
}

/// What one kind of action adds to the common life.
#[async_trait]
pub trait Action: Sync {
    /// Judges a cached result. `is_foreign` says that it is another machine's, with its files here to be
    /// checked. A nested step is not asked, since its own list of paths is the judge.
    fn check(&self, _result: &ActionResult, _is_foreign: bool) -> Result<Verdict> {
        Ok(Verdict::Plausible)
    }

    /// After a miss, brings its inputs into the store. Gives the length of the critical path behind it.
    async fn get_ready(&self) -> Result<Duration>;

    /// For a nested step, when its caller's job started.
    fn start_order(&self) -> Option<StartOrder> {
        None
    }

    /// Whether it is fit for a remote executor, and worth sending there.
    async fn can_run_remotely(&self) -> Result<bool> {
        Ok(false)
    }

    /// What runs it on this machine, if not the sandbox.
    fn own_executor(&self) -> Option<&dyn Executor> {
        None
    }

    /// Whether this bad ending answers a question and is no failure, as for configure's trial compiles.
    fn is_answer(&self, _ending: Ending) -> bool {
        false
    }

    /// Hears of a run that did not exit with 0, before the listener does.
    fn failed(&self) -> Result<()> {
        Ok(())
    }

    /// Completes the result of a successful run, and says which cached steps inside it had a part in that.
    fn complete(&self, _result: &mut ActionResult) -> Result<Lineage> {
        Ok(Lineage::default())
    }
}

/// How an action's life ended.
pub enum Done {
    /// It was cached, or is now.
    Succeeded(Box<CachedResult>),
    /// It ran, and did not exit with 0. Nothing was recorded.
    Failed(Box<Execution>),
    /// It is a nested step that did what no key could describe.
    Uncacheable(Uncacheable),
}

impl Lifecycle {
    pub fn new(
        cache: Arc<ActionCache>,
        options: Options,
        listener: Arc<dyn Listener>,
        local: Arc<dyn Executor>,
        remote: Option<Arc<RemoteExecutor>>,
    ) -> Self {
        Self {
            downloads: Budget::new(DOWNLOADS, u64::MAX),
            costs: Costs::default(),
            locks: ActionLocks::new(cache.store()),
            reruns: Mutex::new(options.rerun.clone()),
            cache,
            options,
            listener,
            local,
            remote,
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        self.cache.store()
    }

    pub fn request(&self, step: Step, command: Command, work: Work) -> Request {
        Request {
            store: self.store().clone(),
            listener: self.listener.clone(),
            step,
            command,
            work,
        }
    }

    /// Looks an action up, and runs it if that fails.
    pub async fn perform(
        &self,
        request: &Request,
        policy: Policy,
        action: &dyn Action,
    ) -> Result<Done> {
        let Request { step, command, work, store, .. } = request;

        // Key. A nested step has none until its inputs are known, so its manifest's key stands in.
        let key = match work {
            Work::Declared(declared) => {
                on_disk(|| store.put_action(command, declared.root)).await?
            }
            Work::Observed { view, .. } => command.key(store.function(), view.toolchain),
        };
        if let Work::Declared(_) = work {
            self.listener.step(step, StepEvent::Key { key, toolchain: request.toolchain() });
        }

        // Lock, and look up.
        let _in_process = self.locks.in_process(key).await;
        let mut may_reuse = policy.may_reuse;
        if may_reuse
            && let Some(hit) =
                self.look_up(request, key, policy, action, &[Source::Index, Source::Remote]).await?
        {
            may_reuse = !lock(&self.reruns).remove(&hit.id.key);
            if may_reuse {
                return Ok(self.hit(request, policy, hit));
            }
        }
        tracing::debug!(label = &*step.label, step = step.title(), %key, may_reuse, "miss");
        if self.options.dry_run {
            self.listener.step(step, StepEvent::Missed);
            return Err(Error::stopped());
        }

        // Admit. Neither a permit nor the lock across processes is held while the other is waited for.
        let behind = action.get_ready().await?;
        let resources = self.resources(step, behind, action.start_order()).await?;
        let local = action.own_executor().unwrap_or(&*self.local);
        let remote = match &self.remote {
            Some(remote) if action.can_run_remotely().await? => Some(&**remote),
            _ => None,
        };
        let executor = remote.map_or(local, |remote| remote);
        let (permit, _across_processes) = loop {
            let permit = executor.admit(resources).await;
            if let Some(locked) = self.locks.try_across_processes(key) {
                break (permit, locked);
            }
            drop(permit);
            self.locks.wait_for(key, request).await;
        };
        // The wait may have been long, and another process may have run the action meanwhile.
        if may_reuse
            && let Some(hit) = self.look_up(request, key, policy, action, &[Source::Index]).await?
        {
            return Ok(self.hit(request, policy, hit));
        }

        // Run.
        if policy.is_revisit {
            self.listener.on(Event::Expected(1));
        }
        let (outcome, ran_on) = match executor.execute(request, resources, permit).await? {
            Outcome::Declined => {
                (local.execute(request, resources, local.admit(resources).await).await?, None)
            }
            outcome => (outcome, remote),
        };
        match outcome {
            Outcome::Ran(running, execution) => {
                let id = ResultId { key, upload: policy.upload, manifest: None };
                on_disk(|| self.conclude(request, id, action, running, execution, ran_on)).await
            }
            Outcome::Uncacheable(reason) => Ok(Done::Uncacheable(reason)),
            Outcome::Declined => Err(Error::host("a bug in hbuild: no executor took an action")),
        }
    }

    /// What `step` needs, going by its last run. `behind` is the critical path behind it, and only a
    /// nested step has a `start_order`.
    pub async fn resources(
        &self,
        step: &Step,
        behind: Duration,
        start_order: Option<StartOrder>,
    ) -> Result<Resources> {
        let Cost { wall, peak_rss } = self.costs.of(&self.cache, step).await?;
        let priority = match start_order {
            Some(order) => Priority::Nested(wall + behind, order),
            None => Priority::New(wall + behind),
        };
        Ok(Resources { priority, memory: peak_rss })
    }

    async fn look_up(
        &self,
        request: &Request,
        key: Digest,
        Policy { upload, need, .. }: Policy,
        action: &dyn Action,
        sources: &[Source],
    ) -> Result<Option<CachedResult>> {
        let command = &request.command;
        for &source in sources {
            let found = match &request.work {
                Work::Declared(_) => {
                    let id = ResultId { key, upload, manifest: None };
                    let check =
                        &mut |result: &ActionResult, is_foreign| action.check(result, is_foreign);
                    self.cache.find(Query { id, cwd: &command.cwd, need, check }, source).await?
                }
                Work::Observed { view, overlay } => {
                    cache::find_observed(&self.cache, command, key, view, overlay, source).await?
                }
            };
            if let Some(hit) = found {
                if source == Source::Index {
                    self.cache.offer(hit.id, &hit.origin).await?;
                }
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }

    fn hit(&self, request: &Request, policy: Policy, hit: CachedResult) -> Done {
        let step = &request.step;
        tracing::debug!(label = &*step.label, step = step.title(), key = %hit.id.key, status = ?hit.status, "hit");
        self.announce(request, &hit);
        if !policy.is_revisit {
            self.listener.step(step, StepEvent::Finished(hit.status, Usage::default()));
        }
        Done::Succeeded(Box::new(hit))
    }

    /// Records a run that succeeded, and tells the listener how any run ended. This blocks.
    fn conclude(
        &self,
        request: &Request,
        mut id: ResultId,
        action: &dyn Action,
        running: Running,
        mut execution: Box<Execution>,
        ran_on: Option<&RemoteExecutor>,
    ) -> Result<Done> {
        let Request { step, command, store, .. } = request;
        let Execution { ending, usage, .. } = *execution;
        let has_failed = ending != Ending::Exited(0);
        if let Some(trace) = &execution.trace {
            // The step may have failed for lack of an output that was hidden, though it is an input too.
            if has_failed && trace.hid_a_file {
                return Ok(Done::Uncacheable(Uncacheable::SharedFile));
            }
            id.manifest = Some(ManifestEntry { key: id.key, paths: trace.list });
            id.key = store.put_action(command, trace.tree)?;
        }
        let status = match ran_on {
            _ if has_failed && !action.is_answer(ending) => Status::Failed,
            Some(_) if !has_failed => Status::RemoteRan,
            _ => Status::Ran,
        };
        if status != Status::Failed && usage.peak_rss > 0 {
            self.costs.record(
                &self.cache,
                step,
                Cost { wall: usage.wall, peak_rss: usage.peak_rss },
            );
        }
        if has_failed {
            action.failed()?;
            running.finish(status, usage);
            if execution.trace.is_some() {
                self.listener
                    .step(step, StepEvent::Key { key: id.key, toolchain: request.toolchain() });
            }
            return Ok(Done::Failed(execution));
        }

        let result = &mut execution.result;
        let origin = match self.record(id, &command.cwd, result, action, ran_on) {
            Ok(origin) => origin,
            Err(error) => return Err(running.fail(error, usage)),
        };
        let Execution { result, trace, .. } = *execution;
        let made = CachedResult { id, result, origin, status, usage, is_here: true, trace };
        self.announce(request, &made);
        running.finish(status, usage);
        Ok(Done::Succeeded(Box::new(made)))
    }

    fn record(
        &self,
        id: ResultId,
        cwd: &str,
        result: &mut ActionResult,
        action: &dyn Action,
        ran_on: Option<&RemoteExecutor>,
    ) -> Result<Origin> {
        let mut lineage = action.complete(result)?;
        if ran_on.is_some_and(|remote| !remote.settings.is_trusted) {
            lineage.origin = Origin::executor();
        }
        let mut whole = result.clone();
        whole
            .outputs
            .extend(id.manifest.map(|it| (cache::PATHS.to_owned(), Entry::file(it.paths, false))));
        self.cache.record(id, cwd, &whole, &lineage)?;
        Ok(lineage.origin)
    }

    /// Tells the listener what an action has made.
    fn announce(&self, request: &Request, CachedResult { id, result, status, .. }: &CachedResult) {
        let emit = |event| self.listener.step(&request.step, event);
        let mut outputs = result.outputs.clone();
        outputs.remove(host::OBSERVATIONS);
        let made = |is_nested| StepEvent::Outputs {
            key: id.key,
            status: *status,
            is_nested,
            outputs: &outputs,
        };
        match &request.work {
            Work::Declared(declared) => {
                declared.output.iter().for_each(|_| emit(made(false)));
                result.stdout.into_iter().for_each(|log| emit(StepEvent::Printed(log)));
            }
            Work::Observed { .. } => {
                emit(StepEvent::Key { key: id.key, toolchain: request.toolchain() });
                emit(made(true));
            }
        }
    }
}
