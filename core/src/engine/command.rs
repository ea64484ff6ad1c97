//! The nodes that run a command in the sandbox.

use std::fs::{File, TryLockError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::gpu::Gpu;
use hbuild_exec::root::discard_kept;
use hbuild_exec::threads::on_disk;
use hbuild_exec::{CallHandler, Execution, Request, Work, host};
use hbuild_sandbox::Ending;
use hbuild_store::action::{ActionResult, UploadPolicy};
use hbuild_store::{Digest, Entry, Error, Result, Store};

use super::nodes::{ActionInfo, Value};
use super::prepare::{Prepared, prepare};
use super::visit::Visit;
use super::{Engine, failure};
use crate::cache::{CachedResult, Lineage, Need, Verdict};
use crate::graph::{Run, SourceMap, Test};
use crate::lifecycle::{Action, Done, Policy};
use crate::nested::{DEVICE_CALLS, Outer, WARNINGS};

/// An action is told to start this many jobs for each core if its compiler calls only wait for hbuild.
/// The scheduler then has a choice, and cache hits pass slow compiles.
const CALLS_PER_CORE: usize = 8;

/// A command on its inputs: one that builds, or a test.
pub struct CommandAction<'a> {
    visit: &'a Visit,
    pub request: Request,
    pub key: Digest,
    outer: Option<Arc<Outer>>,
    sources: Arc<SourceMap>,
    test: Option<&'a Test>,
    /// Holds other tests off the GPUs, once a test that uses them is ready to run.
    gpu_lock: OnceLock<File>,
}

/// Looks up or runs a command that builds.
pub async fn build(visit: Visit, run: &Run) -> Result<Value> {
    let action = CommandAction::new(&visit, run, None, None).await?;
    let options = &visit.engine().life.options;
    let is_repeat = options.repeat.contains(&*action.request.step.label)
        && action.outer.as_ref().is_some_and(|outer| !outer.offload.probes);
    let made = match action.perform(visit.need(), !is_repeat).await? {
        Ok(made) => made,
        Err(execution) => {
            let log =
                on_disk(|| failure::write_log(&action.request, action.key, &execution)).await?;
            return Err(action.failure(*execution, log).await?);
        }
    };
    let Request { step, command, .. } = &action.request;
    let output = command.outputs.first().cloned().unwrap_or_default();
    let info = ActionInfo {
        toolchain: action.request.toolchain(),
        printed: made.result.stdout,
        device_calls: made.result.outputs.get(DEVICE_CALLS).and_then(Entry::digest),
        warnings: made.result.outputs.get(WARNINGS).and_then(Entry::digest),
        ..ActionInfo::new(step, output, action.key)
    };
    if let Some(list) = info.warnings.filter(|_| !options.dry_run)
        && visit.engine().life.cache.fetch(&Entry::file(list, false)).await?
    {
        on_disk(|| visit.nodes.show_warnings(visit.id, list, &action.sources)).await?;
    }
    Ok(Value::of_action(&made, info))
}

impl<'a> CommandAction<'a> {
    pub async fn new(
        visit: &'a Visit,
        run: &Run,
        test: Option<&'a Test>,
        gpu: Option<&Gpu>,
    ) -> Result<Self> {
        let Engine { life, interceptor, .. } = &**visit.engine();
        let run = with_interception(visit.engine(), run);
        let prepared = visit.read_inputs(|store, inputs| {
            let mut prepared = prepare(visit.engine(), &run, inputs)?;
            if test.is_some() {
                let device = gpu.map(|gpu| gpu.description.clone()).unwrap_or_default();
                prepared.command.properties.insert("hbuild.test".to_owned(), device);
                prepared.declared.output = None;
            }
            gpu.map_or(Ok(()), |gpu| prepared.add_gpu(store, gpu))?;
            Ok(prepared)
        });
        let Prepared { command, mut declared } = prepared.await?;
        let step = visit.step(if test.is_some() { "test" } else { &run.kind }, &run.subject);

        let sources = Arc::new(SourceMap::new(visit.nodes.graph.clone(), &run));
        let outer = run.offload.zip(declared.toolchain).map(|(offload, toolchain)| {
            Arc::new(Outer {
                life: life.clone(),
                interceptor: interceptor.clone(),
                step: step.clone(),
                toolchain,
                offload,
                env: command.env.clone(),
                sources: sources.clone(),
                behind: OnceLock::new(),
                is_generator: false,
                by_hand: None,
                calls: Default::default(),
            })
        });
        declared.calls = outer.clone().map(|outer| outer as _);
        // A test is to try all that it is given, and the host's files are watched in another way.
        if test.is_none() && declared.toolchain.is_some() {
            declared.tools = Some(interceptor.clone());
        }
        declared.keeps_going = life.options.keep_going;
        declared.jobs = life.options.jobs;
        if outer.as_ref().is_some_and(|outer| !outer.offload.in_place) {
            let per_core = if life.options.variation.is_some() { 1 } else { CALLS_PER_CORE };
            let remote = life.remote.as_ref().map_or(0, |remote| remote.settings.jobs);
            declared.jobs = declared.jobs.saturating_mul(per_core).max(remote);
        }
        let key = command.key(life.store().function(), declared.root);
        let request = life.request(step, command, Work::Declared(declared));
        Ok(Self { visit, request, key, outer, sources, test, gpu_lock: OnceLock::new() })
    }

    /// The inner error is a run that did not exit with 0.
    pub async fn perform(
        &self,
        need: Need,
        may_reuse: bool,
    ) -> Result<Result<Box<CachedResult>, Box<Execution>>> {
        let Request { store, step, .. } = &self.request;
        // A key says too little of the host's own tools to mean the same on another machine.
        let upload = if self.request.toolchain().is_some() {
            UploadPolicy::Whole
        } else {
            UploadPolicy::Never
        };
        let policy = Policy { upload, need, may_reuse, is_revisit: self.visit.is_revisit };
        match self.visit.engine().life.perform(&self.request, policy, self).await? {
            Done::Succeeded(made) => {
                if made.has_run() {
                    on_disk(|| discard_kept(store, &store.failure_folder(&step.lasting_name())))
                        .await;
                }
                Ok(Ok(made))
            }
            Done::Failed(execution) => Ok(Err(execution)),
            Done::Uncacheable(_) => {
                Err(Error::host("a bug in hbuild: a whole action was given up"))
            }
        }
    }

    /// The error for a run that failed, and whose `log` has been written.
    pub async fn failure(&self, execution: Execution, log: File) -> Result<Error> {
        let calls = self.outer.as_ref().map(|outer| outer.take_failed_calls()).unwrap_or_default();
        on_disk(move || {
            failure::failure(&self.request, self.key, &execution, log, &calls, &self.sources)
        })
        .await
    }
}

#[async_trait]
impl Action for CommandAction<'_> {
    fn check(&self, result: &ActionResult, _: bool) -> Result<Verdict> {
        let Request { store, command, .. } = &self.request;
        let has_output = |output| matches!(result.outputs.get(output), Some(Entry::Dir(_)));
        let is_outdated = self.test.is_some() && store.failed_test_mark(self.key).try_exists()?;
        Ok(Verdict::plausible_if(
            command.outputs.iter().all(has_output)
                && !is_outdated
                && host::is_unchanged(store, self.request.toolchain(), result),
        ))
    }

    async fn fetch_input_folders(&self) -> Result<bool> {
        self.visit.fetch_input_folders().await
    }

    async fn get_ready(&self) -> Result<Duration> {
        let behind = self.visit.get_ready().await?;
        if self.test.is_some_and(|test| test.gpu.is_some()) {
            let _ = self.gpu_lock.set(lock_gpus(&self.request.store).await?);
        }
        self.outer.iter().for_each(|outer| _ = outer.behind.set(behind));
        Ok(behind)
    }

    /// A worker cannot serve compiler calls, and a test is to try this machine.
    async fn can_run_remotely(&self) -> Result<bool> {
        Ok(match &self.outer {
            _ if self.test.is_some() || self.request.toolchain().is_none() => false,
            Some(outer) => !outer.catches_any().await?,
            None => true,
        })
    }

    fn is_answer(&self, ending: Ending) -> bool {
        self.test.and_then(|test| test.skip_status).map(Ending::Exited) == Some(ending)
    }

    /// Marks a test, so that no earlier pass counts any more.
    fn failed(&self) -> Result<()> {
        if self.test.is_some() {
            let mark = self.request.store.failed_test_mark(self.key);
            mark.parent().map(fs_err::create_dir_all).transpose()?;
            fs_err::write(mark, "")?;
        }
        Ok(())
    }

    fn complete(&self, result: &mut ActionResult) -> Result<Lineage> {
        let Request { store, command, .. } = &self.request;
        let lineage = self.outer.as_ref().map(|outer| outer.complete(result)).transpose()?;
        if self.test.is_some() {
            result.outputs.remove(DEVICE_CALLS);
            result.outputs.remove(WARNINGS);
            result.outputs.extend(
                command.outputs.iter().map(|at| (at.clone(), Entry::Dir(store.empty_tree()))),
            );
        }
        Ok(lineage.unwrap_or_default())
    }
}

/// `run`, with only as much of its `offload` as this engine does.
fn with_interception(engine: &Engine, run: &Run) -> Run {
    let mut run = run.clone();
    match &mut run.offload {
        Some(offload) if !engine.life.options.offload && offload.force_gpus => {
            offload.in_place = true
        }
        Some(_) if !engine.life.options.offload => {
            run.env = engine.interceptor.uncaught_env().into_iter().chain(run.env).collect();
            run.offload = None;
        }
        _ => {}
    }
    run
}

/// Waits until no other test that uses this store has a GPU, and holds others off. It polls, since
/// a thread that waits for a lock cannot be interrupted.
async fn lock_gpus(store: &Store) -> Result<File> {
    let lock =
        fs_err::OpenOptions::new().create(true).append(true).open(store.gpu_lock())?.into_file();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(TryLockError::Error(cause)) => return Err(cause.into()),
        }
    }
}
