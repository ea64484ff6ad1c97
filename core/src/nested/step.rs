//! Looks a job up, or runs it traced and records its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_sandbox::{Ending, Outcome, Streams};

use super::inputs::Inputs;
use super::lookup::{Cached, PATHS, look_up};
use super::paths::Paths;
use super::traced::Traced;
use super::{Finished, Job, Outer, Uncacheable, remote};
use crate::action::{ActionResult, Command};
use crate::engine::{Ended, Gauge, Slot, blocking, sandboxed};
use crate::sharing::{Filing, Hint, Lineage, Origin};
use crate::{Digest, Entry, ErrorKind, Note, Result, Sharing, Status, Store, Usage, Yield};

/// The inner error is for a job that does something that its key could not describe.
pub async fn run(
    outer: &Outer,
    caller: Option<u32>,
    cwd: String,
    job: Job,
) -> Result<Result<Finished, Uncacheable>> {
    let (engine, view, job) = (&outer.engine, outer.view.clone(), Arc::new(job));
    let (step, is_trial) = (outer.step(&job.title), outer.is_trial(&job.title));
    let fresh_inputs = || {
        let (view, job, cwd) = (view.clone(), job.clone(), cwd.clone());
        move || Inputs::new(view, job, &cwd)
    };
    let inputs = fresh_inputs();
    let inputs = engine.on_disk(move |_| inputs()).await?;
    if let Some(reason) = inputs.uncacheable {
        return Ok(Err(reason));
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
    let take = |Cached { hit, filing, paths }| {
        keyed(filing.key);
        engine.hit(&step, hit.status);
        announce(filing.key, hit.status, &hit.result.outputs);
        outer.note_result(filing, &hit.origin);
        let ActionResult { outputs, stdout, stderr } = hit.result;
        Ok(Ok(Finished { status: 0, outputs, stdout, stderr, paths }))
    };
    let is_repeat = match found {
        Some(found) if !engine.must_rerun(found.filing.key) => return take(found),
        found => found.is_some(),
    };

    let demand = engine.demand(&step, outer.behind, caller).await?;
    let farm = outer.farm_for(&job);
    let (mut slot, turn) = engine.admit_once(&step, (demand, farm), family).await;
    // Each look is a fresh one, since the wait may have been long and a guess may have met
    // something odd. Another process may have run the job meanwhile.
    let (wanted, inputs) = (command.clone(), fresh_inputs());
    let again = move |store: &Store| look_up(store, family, &wanted, inputs()?, true);
    if !is_repeat && let Some(found) = engine.on_disk(again).await? {
        return take(found);
    }
    let (running, ran, origin, success, _slot) = 'ran: {
        if let Some(farm) = farm {
            let sent = remote::run((outer, farm), &step, &job, (&command, family), demand.memory);
            if let Some((running, ran)) = Box::pin(sent).await? {
                break 'ran (running, Ok(ran), farm.origin(), Status::RemoteRan, slot);
            }
            drop(slot);
            slot = engine.admit(demand).await;
        }
        let attempt = |slot, gauge| trace(outer, &command, fresh_inputs(), slot, gauge);
        let (running, Attempt { ended, slot }) =
            match engine.supervise(&step, (demand, slot), attempt).await {
                (running, Err(error)) if error.kind == ErrorKind::Failed => {
                    running.finish(Status::Failed, Usage::default());
                    return Err(error);
                }
                (running, attempt) => (running, attempt?),
            };
        let Some((outcome, traced)) = ended else { return Ok(Err(Uncacheable::Other)) };
        let command = command.clone();
        let ran = blocking(move || traced.finish(&outcome, &command)).await?;
        (running, ran, Origin::local(), Status::Ran, slot)
    };
    let ran = match ran {
        // A failure may be due to an output that was hidden though it is an input too.
        Ok(ran) if ran.ending != Ending::Exited(0) && ran.hid_a_file => {
            return Ok(Err(Uncacheable::SharedFile));
        }
        Ok(ran) => ran,
        Err(reason) => return Ok(Err(reason)),
    };

    let (status, lineage) = (exit_status(ran.ending), Lineage::from(origin.clone()));
    let store = engine.store.clone();
    let recorded = blocking(move || {
        let (filing, _turn) = (record(&store, family, &command, &ran, &lineage)?, turn);
        running.finish(if status == 0 { success } else { status_of(status, is_trial) }, ran.usage);
        Ok((ran, filing))
    });
    let (Ran { result: ActionResult { outputs, stdout, stderr }, read, paths, .. }, filing) =
        recorded.await?;
    keyed(filing.key);
    outer.note_run(&step, &read, &outputs);
    if status == 0 {
        announce(filing.key, success, &outputs);
        outer.note_result(filing, &origin);
    }
    Ok(Ok(Finished { status, outputs, stdout, stderr, paths }))
}

/// What came of a job that ran, here or on a worker. Its files are in the store.
pub struct Ran {
    pub ending: Ending,
    pub usage: Usage,
    pub result: ActionResult,
    /// The paths that it asked about, and their list in the store.
    pub paths: Arc<Paths>,
    pub list: Digest,
    /// The input tree that they gave, and its files.
    pub tree: Digest,
    pub read: Vec<Digest>,
    /// Whether the caller had a file at one of its outputs.
    pub hid_a_file: bool,
}

/// One run of a job. It still has its core, for storing the outputs.
struct Attempt {
    /// Nothing if the program could not be started. The call then runs in place, and fails as it
    /// would have uncaught.
    ended: Option<(Outcome, Traced)>,
    slot: Slot,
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
    let interceptor = outer.interceptor.clone();
    let mut traced = blocking(move || Traced::new(inputs()?, interceptor, &cwd)).await?;
    traced.stdout.gauge = Some(gauge);
    let mut spec = outer.view.site.spec(command, traced.private(), Streams::Separate);
    spec.trace = true;
    let ended = match sandboxed(spec, outer.engine.grants(Default::default()), traced).await {
        Err(error) if error.kind == ErrorKind::Failed => None,
        ended => Some(ended?),
    };
    Ok(Attempt { ended, slot })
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

/// Stores the job's action, and files its result if it succeeded.
fn record(
    store: &Store,
    family: Digest,
    command: &Command,
    ran: &Ran,
    lineage: &Lineage,
) -> Result<Filing> {
    let filing =
        Filing { key: command.save(store, ran.tree)?, sharing: Sharing::Whole, hint: None };
    if ran.ending != Ending::Exited(0) {
        return Ok(filing);
    }
    let mut result = ran.result.clone();
    result.outputs.insert(PATHS.to_owned(), Entry::file(ran.list, false));
    let filing = Filing { hint: Some(Hint { family, paths: ran.list }), ..filing };
    store.put_result(filing, &command.cwd, &result, lineage)?;
    store.index().put_hint(family, ran.list)?;
    Ok(filing)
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
