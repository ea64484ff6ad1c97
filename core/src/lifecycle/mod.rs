//! The life of an action: key, lock, look up, admit, run, record and notify.
//!
//! Commands, tests, built-in tasks and compiler steps all go through [`Lifecycle::perform`]. What differs
//! between them is in their [`Action`].

mod locks;
mod observed;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::events::{Event, Listener, Running, Status, Step, StepEvent, Usage};
use hbuild_exec::observed::NOTES;
use hbuild_exec::threads::on_disk;
use hbuild_exec::{
    Budget, Execution, Executor, Outcome, Priority, Request, Resources, StartOrder, Uncacheable,
    Work,
};
use hbuild_sandbox::Ending;
use hbuild_store::action::{ActionResult, Command, ResultId, UploadPolicy};
use hbuild_store::index::Cost;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, Result, Store, lock};

use self::locks::ActionLocks;
pub use self::observed::STATUS;
use crate::cache::{
    ActionCache, CachedResult, Costs, Lineage, Need, Observed, Origin, Query, Source, Verdict,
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
    needs_sandbox: AtomicBool,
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
    /// checked.
    fn check(&self, _result: &ActionResult, _is_foreign: bool) -> Result<Verdict> {
        Ok(Verdict::Plausible)
    }

    /// For a nested step, the content of the file that it works on. With it in the manifest's key, one
    /// command can have any number of sources, as configure's `cc -c conftest.c` has.
    fn main_input(&self) -> Option<Digest> {
        None
    }

    /// Brings the folders of its declared inputs into the store, and says whether all are there.
    async fn fetch_input_folders(&self) -> Result<bool> {
        Ok(true)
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

    /// Whether such an answer follows from its inputs alone, and so is cached with its [`STATUS`].
    fn is_refusal(&self, _execution: &Execution) -> Result<bool> {
        Ok(false)
    }

    /// Whether a step that has failed, and has asked about an old output that was hidden from it, may have
    /// needed that file.
    fn may_lack_an_output(&self, _execution: &Execution) -> Result<bool> {
        Ok(true)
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

/// The keys of an action.
struct Keys {
    /// That of its declared inputs. A nested step has none, so its manifest's key stands in.
    key: Digest,
    observed: Option<Observed>,
}

/// An action that has just run.
struct Run<'a> {
    running: Running,
    execution: Box<Execution>,
    ran_on: Option<&'a RemoteExecutor>,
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
            needs_sandbox: AtomicBool::new(false),
            cache,
            options,
            listener,
            local,
            remote,
        }
    }

    /// Notes that the build has commands. Unless a remote executor can take those, its first miss then
    /// fails on a host that has no sandbox, before anything is downloaded.
    pub fn expect_commands(&self) {
        self.needs_sandbox.store(self.remote.is_none(), Ordering::Relaxed);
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

        // Key.
        let observed = observed::of(request, action);
        let key = match work {
            Work::Declared(declared) => {
                on_disk(|| store.put_action(command, declared.root)).await?
            }
            Work::Observed { .. } => observed.as_ref().map_or(store.empty_tree(), |it| it.manifest),
        };
        let keys = &Keys { key, observed };
        if let Work::Declared(_) = work {
            self.listener.step(step, StepEvent::Key { key, toolchain: request.toolchain() });
        }

        // Lock, and look up.
        let _in_process = self.locks.in_process(key).await;
        let mut may_reuse = policy.may_reuse;
        if may_reuse
            && let Some(hit) = self
                .look_up(request, keys, policy, action, &[Source::Index, Source::Remote])
                .await?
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

        if self.needs_sandbox.load(Ordering::Relaxed) {
            self.local.check_host(request).await?;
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
            && let Some(hit) = self.look_up(request, keys, policy, action, &[Source::Index]).await?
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
                let run = Run { running, execution, ran_on };
                on_disk(|| self.conclude(request, keys, policy, action, run)).await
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
        Keys { key, observed }: &Keys,
        Policy { upload, need, .. }: Policy,
        action: &dyn Action,
        sources: &[Source],
    ) -> Result<Option<CachedResult>> {
        let id = ResultId { key: *key, upload, manifest: None };
        let cwd = &request.command.cwd;
        for &source in sources {
            let mut found = None;
            if let Work::Declared(_) = request.work {
                let check =
                    &mut |result: &ActionResult, is_foreign| action.check(result, is_foreign);
                found = self.cache.find(Query { id, cwd, need, check }, source).await?;
            }
            if let (None, Some(observed)) = (&found, observed) {
                found = self.find_observed(request, observed, need, action, source).await?;
            }
            let Some(hit) = found else { continue };
            if source == Source::Index {
                self.cache.offer(hit.id, &hit.origin).await?;
            }
            return match &request.work {
                Work::Declared(declared) if hit.trace.is_some() => {
                    self.adopt(request, declared, id, hit, action).await
                }
                _ => Ok(Some(hit)),
            };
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
        keys: &Keys,
        policy: Policy,
        action: &dyn Action,
        Run { running, mut execution, ran_on }: Run<'_>,
    ) -> Result<Done> {
        let Request { step, store, work, .. } = request;
        let Execution { ending, usage, .. } = *execution;
        let has_failed = ending != Ending::Exited(0);
        if let Some(trace) = &execution.trace {
            // The step may have failed for lack of an output that was hidden, though it is an input too.
            if has_failed && trace.hid_a_file && action.may_lack_an_output(&execution)? {
                return Ok(Done::Uncacheable(Uncacheable::SharedFile));
            }
            trace.tree.save(store)?;
            if let Work::Declared(_) = work {
                self.listener.step(step, StepEvent::Read(trace.list));
            }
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
        if has_failed && action.is_refusal(&execution)? {
            let status = store.put_bytes(execution.status().to_string().as_bytes())?;
            execution.result.outputs.insert(STATUS.to_owned(), Entry::file(status, false));
        } else if has_failed {
            action.failed()?;
            running.finish(status, usage);
            if let (Work::Observed { .. }, Some(observed), Some(trace)) =
                (work, &keys.observed, &execution.trace)
            {
                let key = store.put_action(&observed.command, trace.tree.root)?;
                self.listener.step(step, StepEvent::Key { key, toolchain: request.toolchain() });
            }
            return Ok(Done::Failed(execution));
        }

        let (id, origin) = match self.record(request, keys, policy, &mut execution, action, ran_on)
        {
            Ok(recorded) => recorded,
            Err(error) => return Err(running.fail(error, usage)),
        };
        let Execution { result, trace, .. } = *execution;
        let made = CachedResult { id, result, origin, status, usage, is_here: true, trace };
        self.announce(request, &made);
        running.finish(status, usage);
        Ok(Done::Succeeded(Box::new(made)))
    }

    /// Records a result under each key that its action has.
    fn record(
        &self,
        request: &Request,
        keys: &Keys,
        policy: Policy,
        Execution { result, trace, .. }: &mut Execution,
        action: &dyn Action,
        ran_on: Option<&RemoteExecutor>,
    ) -> Result<(ResultId, Origin)> {
        let mut lineage = action.complete(result)?;
        if ran_on.is_some_and(|remote| !remote.settings.is_trusted) {
            lineage.origin = Origin::executor();
        }
        if let Some((observed, trace)) = keys.observed.as_ref().zip(trace.as_ref()) {
            let id = self.record_observed(request, observed, trace, result, &lineage)?;
            if let Work::Observed { .. } = request.work {
                return Ok((id, lineage.origin));
            }
            lineage.parts.push(id);
        }
        let id = ResultId { key: keys.key, upload: policy.upload, manifest: None };
        self.cache.record(id, &request.command.cwd, result, &lineage)?;
        Ok((id, lineage.origin))
    }

    /// Tells the listener what an action has made.
    fn announce(&self, request: &Request, CachedResult { id, result, status, .. }: &CachedResult) {
        let emit = |event| self.listener.step(&request.step, event);
        let mut outputs = result.outputs.clone();
        outputs.retain(|at, _| path::split(at).0 != NOTES);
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
