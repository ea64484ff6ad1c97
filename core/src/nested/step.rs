//! Looks a job up, or runs it traced and records its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_sandbox::{Ending, Observer, Outcome, Streams};

use super::inputs::Inputs;
use super::lookup::{PATHS, look_up};
use super::traced::Traced;
use super::{Finished, Job, Outer};
use crate::action::{ActionResult, Command};
use crate::engine::{Ended, Gauge, Slot, blocking, sandboxed};
use crate::sharing::{Filing, Hint, Hit, Lineage, Origin};
use crate::{Digest, Entry, ErrorKind, Note, Result, Sharing, Status, Store, Usage, Yield};

/// Gives nothing if the job does something that its key could not describe.
pub async fn run(
    outer: &Outer,
    caller: Option<u32>,
    cwd: String,
    job: Job,
) -> Result<Option<Finished>> {
    let (engine, view, job) = (&outer.engine, outer.view.clone(), Arc::new(job));
    let (step, is_trial) = (outer.step(&job.title), outer.is_trial(&job.title));
    let fresh_inputs = || {
        let (view, job, cwd) = (view.clone(), job.clone(), cwd.clone());
        move || Inputs::new(view, job, &cwd)
    };
    let inputs = fresh_inputs();
    let inputs = engine.on_disk(move |_| inputs()).await?;
    if inputs.untraceable {
        return Ok(None);
    }
    let command = Arc::new(command(&job, cwd.clone(), &inputs));
    engine.listener.expect(1);

    // The same command on the bare toolchain: the name under which its lists of paths are kept.
    let family = command.key(&engine.store, outer.view.toolchain);
    let _alone = engine.exclusive(family).await;
    let wanted = command.clone();
    let found = engine.on_disk(move |store| look_up(store, family, &wanted, inputs, false)).await?;
    let announce = |key, status, outputs: &_| {
        engine.listener.yielded(&step, Yield { key, status, is_nested: true, outputs })
    };
    let keyed = |key| engine.listener.noted(&step, Note::Key(key, Some(view.toolchain)));
    let take = |(hit, filing): (Hit, Filing)| {
        keyed(filing.key);
        engine.hit(&step, hit.status);
        announce(filing.key, hit.status, &hit.result.outputs);
        outer.note_result(filing, &hit.origin);
        let ActionResult { outputs, stdout, stderr } = hit.result;
        Ok(Some(Finished { status: 0, outputs, stdout, stderr }))
    };
    let is_repeat = match found {
        Some(found) if !engine.must_rerun(found.1.key) => return take(found),
        found => found.is_some(),
    };

    let demand = engine.demand(&step, outer.behind, caller).await?;
    let (slot, turn) = engine.admit_once(&step, demand, family).await;
    // Each look is a fresh one, since the wait may have been long and a guess may have met
    // something odd. Another process may have run the job meanwhile.
    let (wanted, inputs) = (command.clone(), fresh_inputs());
    let again = move |store: &Store| look_up(store, family, &wanted, inputs()?, true);
    if !is_repeat && let Some(found) = engine.on_disk(again).await? {
        return take(found);
    }
    let attempt = |slot, gauge| trace(outer, &command, fresh_inputs(), slot, gauge);
    let (running, Attempt { ended, _slot }) =
        match engine.supervise(&step, (demand, slot), attempt).await {
            (running, Err(error)) if error.kind == ErrorKind::Failed => {
                running.finish(Status::Failed, Usage::default());
                return Err(error);
            }
            (running, attempt) => (running, attempt?),
        };
    let Some((outcome, traced)) = ended else { return Ok(None) };

    let read: Vec<_> = traced.found.values().filter_map(Entry::digest).collect();
    let store = engine.store.clone();
    let recorded = blocking(move || {
        let (recorded, _turn) = (record(&store, family, &command, outcome, traced)?, turn);
        if let Some((finished, _)) = &recorded {
            running.finish(status_of(finished.status, is_trial), Usage::of(&outcome));
        }
        Ok(recorded)
    });
    let Some((finished, filing)) = recorded.await? else { return Ok(None) };
    keyed(filing.key);
    outer.note_run(&step, &read, &finished.outputs);
    if finished.status == 0 {
        announce(filing.key, Status::Ran, &finished.outputs);
        outer.note_result(filing, &Origin::local());
    }
    Ok(Some(finished))
}

/// One run of a job. It still has its core, for storing the outputs.
struct Attempt {
    /// Nothing if the program could not be started. Running the call whole says so in the
    /// compiler's words.
    ended: Option<(Outcome, Traced)>,
    _slot: Slot,
}

impl Ended for Attempt {
    fn outcome(&mut self) -> Option<&mut Outcome> {
        self.ended.as_mut().map(|(outcome, _)| outcome)
    }
}

async fn trace(
    outer: &Outer,
    command: &Command,
    inputs: impl FnOnce() -> Result<Inputs> + Send + 'static,
    slot: Slot,
    gauge: Gauge,
) -> Result<Attempt> {
    let cwd = command.cwd.clone();
    let mut traced = blocking(move || Traced::new(inputs()?, &cwd)).await?;
    traced.stdout.gauge = Some(gauge);
    let mut spec = outer.view.site.spec(command, traced.private(), Streams::Separate);
    spec.trace = true;
    let ended = match sandboxed(spec, outer.engine.grants(Default::default()), traced).await {
        Err(error) if error.kind == ErrorKind::Failed => None,
        ended => Some(ended?),
    };
    Ok(Attempt { ended, _slot: slot })
}

fn command(job: &Job, cwd: String, inputs: &Inputs) -> Command {
    let properties =
        BTreeMap::from([("hbuild.traced".to_owned(), inputs.view.site.writable.join("\n"))]);
    Command {
        args: job.args.clone(),
        env: job.env.clone(),
        cwd,
        outputs: inputs.outputs.clone(),
        properties,
        timeout: None,
    }
}

/// Stores what the job made, and files its result if it succeeded.
fn record(
    store: &Store,
    family: Digest,
    command: &Command,
    outcome: Outcome,
    mut traced: Traced,
) -> Result<Option<(Finished, Filing)>> {
    let outputs = traced.outputs()?;
    let status = exit_status(outcome.ending);
    // A failure may be due to an output that was hidden though it is an input too.
    if traced.inputs.untraceable || (status != 0 && traced.inputs.hides_a_file) {
        return Ok(None);
    }
    if let Ending::Killed(signal) = outcome.ending {
        traced.errors(
            format!("hbuild: {} was killed by signal {signal}\n", command.args[0]).as_bytes(),
        )?;
    }
    let finished = Finished {
        status,
        outputs,
        stdout: traced.stdout.save(store)?,
        stderr: traced.stderr.save(store)?,
    };
    let key = command.save(store, traced.inputs.tree_of(&traced.found)?)?;
    let filing = Filing { key, sharing: Sharing::Whole, hint: None };
    if status != 0 {
        return Ok(Some((finished, filing)));
    }
    let paths = traced.paths.save(store)?;
    let mut result = ActionResult {
        outputs: finished.outputs.clone(),
        stdout: finished.stdout,
        stderr: finished.stderr,
    };
    result.outputs.insert(PATHS.to_owned(), Entry::file(paths, false));
    let filing = Filing { hint: Some(Hint { family, paths }), ..filing };
    store.put_result(filing, &command.cwd, &result, &Lineage::default())?;
    store.index().put_hint(family, paths)?;
    Ok(Some((finished, filing)))
}

/// How a step that gave `exit_status` counts. A trial compile that fails has answered its question.
pub fn status_of(exit_status: u8, is_trial: bool) -> Status {
    if exit_status == 0 || is_trial { Status::Ran } else { Status::Failed }
}

/// The status that a shell would give.
pub fn exit_status(ending: Ending) -> u8 {
    match ending {
        Ending::Exited(status) => status,
        Ending::Killed(signal) => 128 + signal as u8,
        Ending::TimedOut | Ending::Stopped => 128 + 9,
    }
}
