//! The life of a sandboxed action: its lookup, its turn, its run and its result.

use std::sync::Arc;

use hbuild_sandbox::Ending;

use super::confine::discard_kept;
use super::execute::{Executed, execute};
use super::nodes::{Inputs, Value, Visit};
use super::prepare::{Prepared, draft};
use super::{Capture, Engine, Site, blocking};
use crate::action::ActionResult;
use crate::memo::Facts;
use crate::sharing::{Filing, Hit, Lineage, Need, Query};
use crate::store::{Draft, Shown};
use crate::tree::path;
use crate::{Entry, Error, ErrorKind, Result, Run, Status, Step, Store, Usage, Verdict};

pub async fn run(engine: &Arc<Engine>, visit: Visit, run: &Run, inputs: Inputs) -> Result<Value> {
    let step = visit.step(&run.kind, &run.subject);
    let run = &Run {
        offload: run.offload.clone().filter(|_| engine.interceptor.is_some()),
        ..run.clone()
    };
    let (spec, isolation) = (run.clone(), engine.options.isolation);
    let prepare = move |store: &Store, inputs: &[Entry]| draft(store, &spec, inputs, isolation);
    let (action, draft) = inputs.read(engine, prepare).await?;
    let (action, draft) = (Arc::new(action), Arc::new(draft));
    let output = path::normalize(&run.output);
    engine.keyed(&step, &visit, action.key, action.toolchain);

    let _alone = engine.exclusive(action.key).await;
    let is_repeat = engine.must_rerun(action.key)
        || (engine.repeats(&step.label) && run.offload.as_ref().is_some_and(|it| !it.probes));
    let look_up = async |find: Find| {
        let (action, draft, output, need) =
            (action.clone(), draft.clone(), output.clone(), visit.need);
        let look_up = move |store: &Store| look_up(store, find, (&action, &draft), &output, need);
        if is_repeat { Ok(None) } else { engine.on_disk(look_up).await }
    };
    let found = |hit: Hit| {
        engine.looked_up(&step, &visit, Some(hit.status));
        engine.yielded(&step, action.key, hit.status, &hit.result.outputs);
        engine.printed(&step, &hit.result);
        Ok(Value { is_here: hit.is_here, ..value(&step, &action, &output, &hit.result) })
    };
    if let Some(hit) = look_up(Store::find).await? {
        return found(hit);
    }

    if engine.is_dry() {
        let draft = draft.clone();
        engine.on_disk(move |store| draft.write_out(store)).await?;
    }
    engine.allow_run(&step)?;
    inputs.complete().await?;
    let behind = visit.behind(engine).await?;
    let demand = engine.demand(&step, behind, None).await?;
    let (slot, turn) = engine.admit_once(&step, demand, action.key).await;
    if let Some(hit) = look_up(Store::find_here).await? {
        return found(hit);
    }
    engine.looked_up(&step, &visit, None);
    let shown = Shown::new(engine.store.clone(), draft.clone());
    let attempt = |slot, gauge| execute(engine, &step, run, &action, (slot, gauge), behind);
    let (running, executed) = match engine.supervise(&step, (demand, slot), attempt).await {
        (running, Ok(executed)) => (running, executed),
        (running, Err(error)) => {
            if !matches!(error.kind, ErrorKind::Stopped | ErrorKind::Damaged) {
                running.finish(Status::Failed, Usage::default());
            }
            return Err(error);
        }
    };
    let engine = engine.clone();
    blocking(move || {
        let (store, _turn) = (&engine.store, turn);
        let Executed { outcome, log, site, calls, slot: _slot } = executed;
        let entry = if outcome.ending == Ending::Exited(0) {
            discard_kept(store, &store.failure_folder(&step.history_name()));
            record(store, (&action, &draft), &site, output.clone(), log, &calls.lineage).map(
                |result| {
                    shown.filed();
                    engine.yielded(&step, action.key, Status::Ran, &result.outputs);
                    engine.printed(&step, &result);
                    engine.budget.expect(behind);
                    value(&step, &action, &output, &result)
                },
            )
        } else {
            drop(shown);
            let log = log.keep(&store.log_path(action.key)?)?;
            Err(engine.failure(&step, &action, &site, outcome.ending, log, &calls)?)
        };
        let usage = Usage::of(&outcome);
        running.finish(if entry.is_ok() { Status::Ran } else { Status::Failed }, usage);
        entry
    })
    .await
}

fn value(step: &Step, action: &Prepared, output: &str, result: &ActionResult) -> Value {
    let mut facts = Facts::new(step, output, action.key);
    (facts.toolchain, facts.printed) = (action.toolchain, result.stdout);
    Value { action: Some(facts), ..Value::here(result.outputs[output].clone()) }
}

/// Where to look: in the store alone, or in the remote cache too.
pub type Find = fn(&Store, &mut Query) -> Result<Option<Hit>>;

fn look_up(
    store: &Store,
    find: Find,
    (action, draft): (&Prepared, &Draft),
    output: &str,
    need: Need,
) -> Result<Option<Hit>> {
    let Prepared { key, sharing, ref command, .. } = *action;
    let judge = &mut |result: &ActionResult, _| {
        Ok(Verdict::plausible_if(matches!(result.outputs.get(output), Some(Entry::Dir(_)))))
    };
    find(store, &mut Query { key, cwd: &command.cwd, sharing, need, judge, draft })
}

fn record(
    store: &Store,
    (action, draft): (&Prepared, &Draft),
    site: &Site,
    output: String,
    log: Capture,
    lineage: &Lineage,
) -> Result<ActionResult> {
    // The action could have replaced a part of the way with a link to the host.
    let folder = site.host(&output);
    if folder.canonicalize().ok().as_ref() != Some(&folder) || !folder.is_dir() {
        return Err(Error::new(
            ErrorKind::Failed,
            format!("the action removed or replaced its output folder {output}"),
        ));
    }
    let result = ActionResult {
        outputs: [(output, store.import_output(&folder)?)].into(),
        stdout: log.save(store)?,
        stderr: None,
    };
    let filing = Filing { key: action.key, sharing: action.sharing, hint: None };
    store.put_result_with(draft, filing, &action.command.cwd, &result, lineage)?;
    Ok(result)
}
