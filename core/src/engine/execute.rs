//! One run of a sandboxed action, with its compiler calls served beside it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hbuild_sandbox::{Confinement, Outcome, Streams};
use tokio::sync::watch;

use super::jobserver::Jobserver;
use super::prepare::Prepared;
use super::{Capture, Ended, Engine, Gauge, Site, Slot, blocking, sandboxed};
use crate::nested::{Calls, Interception, Outer, View};
use crate::store::lock;
use crate::{Digest, Result, Run, Step, text};

/// An outer build starts this many jobs for each core, since its compiler calls only wait. The
/// scheduler then has a choice, and cache hits pass slow compiles.
const CALLS_PER_CORE: usize = 8;

/// An action that has run. It still has its core, for storing the outputs.
pub struct Executed {
    pub outcome: Outcome,
    pub log: Capture,
    pub site: Arc<Site>,
    pub calls: Calls,
    pub slot: Option<Slot>,
}

impl Ended for Executed {
    fn outcome(&mut self) -> Option<&mut Outcome> {
        Some(&mut self.outcome)
    }

    fn blames_a_call(&self) -> bool {
        !self.calls.failed.is_empty()
    }
}

impl Engine {
    /// `run`, with only as much of its `offload` as this engine does.
    pub(super) fn with_interception(&self, run: &Run) -> Run {
        let mut run = run.clone();
        match (&mut run.offload, &self.interceptor) {
            (Some(_), Some(interceptor)) if interceptor.caches() => {}
            (Some(offload), Some(_)) if offload.force_gpus => offload.in_place = true,
            (Some(_), Some(interceptor)) => {
                run.env = interceptor.uncaught_env().into_iter().chain(run.env).collect();
                run.offload = None;
            }
            _ => run.offload = None,
        }
        run
    }
}

/// Runs the action once. `behind` is the work that waits for it.
pub async fn execute(
    engine: &Arc<Engine>,
    step: &Step,
    run: &Run,
    action: &Arc<Prepared>,
    (slot, gauge): (Slot, Gauge),
    behind: Duration,
) -> Result<Executed> {
    let offload = run.offload.clone().zip(engine.interceptor.clone()).zip(action.toolchain);
    // The first time, each of these goes through the whole toolchain.
    let toolchain = async {
        let Some(tree) = action.toolchain else { return Ok(None) };
        Ok(Some((tree, layout(engine, tree).await?)))
    };
    let programs = async {
        let Some(((_, finder), tree)) = offload.clone() else { return Ok(Vec::new()) };
        engine.on_disk(move |store| finder.programs(store, tree)).await
    };
    let (toolchain, programs) = tokio::try_join!(toolchain, programs)?;
    let (store, inputs) = (engine.store.clone(), action.clone());
    let site = Arc::new(
        blocking(move || Site::new(&store, inputs.root, toolchain, inputs.writable.clone()))
            .await?,
    );
    let (mut spec, mut log) =
        (site.spec(&action.command, &site.host("/"), Streams::Merged), Capture::new(&site));
    log.gauge = Some(gauge);
    log.host_reads = site.host_reads();
    spec.trace = log.host_reads.is_some();
    let calls_wait = offload.as_ref().is_some_and(|((offload, _), _)| !offload.in_place);
    let per_core = if calls_wait && !engine.is_disguised() { CALLS_PER_CORE } else { 1 };
    let remote = engine.farm.get().filter(|_| calls_wait).map(|farm| farm.settings.jobs);
    let jobs = engine.options.jobs.saturating_mul(per_core).max(remote.unwrap_or(0));
    let mut grants = engine.grants(action.grants.clone());
    spec.env.push(("HBUILD_JOBS".into(), jobs.to_string().into()));
    let has_jobserver = run.jobserver && action.toolchain.is_some();
    let jobserver = has_jobserver.then(|| Jobserver::new(&engine.store)).transpose()?;
    grants.writable.extend(jobserver.as_ref().map(Jobserver::bind));
    let (open_calls, counted) = watch::channel(0);
    let hand_out_jobs = async {
        let Some(jobserver) = &jobserver else { return std::future::pending().await };
        let Err(error) = jobserver.serve(engine, jobs, counted).await;
        error
    };

    let (Some(((offload, interceptor), toolchain)), Confinement::Namespaces(root)) =
        (offload, &mut spec.confinement)
    else {
        let (outcome, log) = tokio::select! {
            ended = sandboxed(spec, grants, log) => ended?,
            error = hand_out_jobs => return Err(error),
        };
        return Ok(Executed { outcome, log, site, calls: Calls::default(), slot: Some(slot) });
    };
    root.intercepted = programs.iter().map(|program| text::decode(program).into()).collect();
    let (listener, calls) = tokio::sync::oneshot::channel();
    log.calls = Some(listener);
    let view = View::new(engine.store.clone(), site.clone(), action.root, toolchain)?;
    let how = Interception { interceptor, offload, env: action.command.env.clone() };
    let outer = Outer::new(engine.clone(), step.clone(), behind, how, view, slot, open_calls);
    let (outcome, log) = tokio::select! {
        ended = sandboxed(spec, grants, log) => ended?,
        error = outer.serve(calls) => return Err(error),
        error = hand_out_jobs => return Err(error),
    };
    let (calls, slot) = outer.close();
    Ok(Executed { outcome, log, site, calls, slot })
}

pub async fn layout(engine: &Engine, toolchain: Digest) -> Result<PathBuf> {
    let (once, store) =
        (lock(&engine.layouts).entry(toolchain).or_default().clone(), engine.store.clone());
    once.get_or_try_init(|| blocking(move || store.shared_layout(toolchain))).await.cloned()
}
