//! The life of a sandboxed action: its lookup, its turn, its run and its result.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use hbuild_sandbox::Ending;

use super::confine::discard_kept;
use super::execute::{Executed, execute};
use super::host;
use super::nodes::{Inputs, Value, Visit};
use super::prepare::{Prepared, draft};
use super::turn::Turn;
use super::{Engine, Running, Site, blocking};
use crate::action::ActionResult;
use crate::farm::Answer;
use crate::memo::Facts;
use crate::nested::Calls;
use crate::sharing::{Filing, Hit, Lineage, Need, Origin, Query};
use crate::store::{Draft, Shown};
use crate::tree::path;
use crate::{Entry, Error, ErrorKind, Result, Run, Status, Step, Store, Usage, Verdict};

pub async fn run(engine: &Arc<Engine>, visit: Visit, run: &Run, inputs: Inputs) -> Result<Value> {
    let step = visit.step(&run.kind, &run.subject);
    let run = &engine.with_interception(run);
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
        engine.yielded(&step, action.key, hit.status, &host::declared_outputs(&hit.result));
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
    let order = engine.order(run, &action, &output).await?;
    let farm = order.as_ref().map(|(farm, _)| *farm);
    let (mut slot, turn) = engine.admit_once(&step, (demand, farm), action.key).await;
    if let Some(hit) = look_up(Store::find_here).await? {
        return found(hit);
    }
    engine.looked_up(&step, &visit, None);
    let shown = Shown::new(engine.store.clone(), draft.clone());
    let end =
        End { engine: engine.clone(), step, action, draft, output, shown, behind, _turn: turn };
    if let Some((farm, order)) = order {
        if let Some((running, answer)) = farm.run(engine, &end.step, order, demand.memory).await? {
            let origin = farm.origin();
            return blocking(move || end.remote(running, answer, origin)).await;
        }
        drop(slot);
        slot = engine.admit(demand).await;
    }
    let attempt = |slot, gauge| execute(engine, &end.step, run, &end.action, (slot, gauge), behind);
    match engine.supervise(&end.step, (demand, slot), attempt).await {
        (running, Ok(executed)) => blocking(move || end.local(running, executed)).await,
        (running, Err(error)) => {
            if !matches!(error.kind, ErrorKind::Stopped | ErrorKind::Damaged) {
                running.finish(Status::Failed, Usage::default());
            }
            Err(error)
        }
    }
}

/// What it takes to file the result of an action, or to say why there is none.
struct End {
    engine: Arc<Engine>,
    step: Step,
    action: Arc<Prepared>,
    draft: Arc<Draft>,
    output: String,
    shown: Shown,
    /// The work that waits for it.
    behind: Duration,
    _turn: Turn,
}

impl End {
    fn local(self, running: Running, executed: Executed) -> Result<Value> {
        let Executed { outcome, mut log, site, calls, slot: _slot } = executed;
        let store = self.engine.store.clone();
        let value = if outcome.ending == Ending::Exited(0) {
            site.import(&store, &self.output).and_then(|entry| {
                let outputs = [(self.output.clone(), entry)].into();
                let stderr = calls.device.save(&store)?;
                let reads = log.host_reads.take();
                let mut result = ActionResult { outputs, stdout: log.save(&store)?, stderr };
                reads.map_or(Ok(()), |reads| reads.attach(&store, &mut result))?;
                self.file(&result, Status::Ran, &calls.lineage)
            })
        } else {
            let log = log.keep(&store.log_path(self.action.key)?)?;
            Err(self.failure(Some(&site), outcome.ending, log, &calls)?)
        };
        let status = if value.is_ok() { Status::Ran } else { Status::Failed };
        running.finish(status, Usage::of(&outcome));
        value
    }

    fn remote(self, running: Running, answer: Answer, origin: Origin) -> Result<Value> {
        let (Answer { ending, usage, mut result, .. }, store) = (answer, &self.engine.store);
        result.outputs.retain(|at, entry| *at == self.output && matches!(entry, Entry::Dir(_)));
        let value = if ending == Ending::Exited(0) && !result.outputs.is_empty() {
            self.file(&result, Status::RemoteRan, &origin.into())
        } else {
            let log = store.log_path(self.action.key)?;
            let printed = result.stdout.unwrap_or(store.empty_tree());
            store.copy_to(printed, &mut fs_err::File::create(&log)?)?;
            Err(self.failure(None, ending, File::open(log)?, &Calls::default())?)
        };
        running.finish(if value.is_ok() { Status::RemoteRan } else { Status::Failed }, usage);
        value
    }

    fn file(self, result: &ActionResult, status: Status, lineage: &Lineage) -> Result<Value> {
        let Self { engine, step, action, draft, output, shown, behind, _turn } = self;
        let store = &engine.store;
        discard_kept(store, &store.failure_folder(&step.history_name()));
        let filing = Filing { key: action.key, sharing: action.sharing, hint: None };
        store.put_result_with(&draft, filing, &action.command.cwd, result, lineage)?;
        shown.filed();
        engine.yielded(&step, action.key, status, &host::declared_outputs(result));
        engine.printed(&step, result);
        engine.budget.expect(behind);
        Ok(value(&step, &action, &output, result))
    }

    fn failure(self, site: Option<&Site>, how: Ending, log: File, calls: &Calls) -> Result<Error> {
        drop(self.shown);
        self.engine.failure(&self.step, &self.action, site, how, log, calls)
    }
}

fn value(step: &Step, action: &Prepared, output: &str, result: &ActionResult) -> Value {
    let mut facts = Facts::new(step, output, action.key);
    (facts.toolchain, facts.printed) = (action.toolchain, result.stdout);
    facts.device_calls = result.stderr;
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
        let has_output = matches!(result.outputs.get(output), Some(Entry::Dir(_)));
        Ok(Verdict::plausible_if(has_output && host::is_unchanged(store, action.toolchain, result)))
    };
    find(store, &mut Query { key, cwd: &command.cwd, sharing, need, judge, draft })
}
