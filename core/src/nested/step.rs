//! Looks a job up, or runs it traced and records its result.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_sandbox::{Ending, Observer, Outcome, Streams};

use super::inputs::Inputs;
use super::lookup::{PATHS, look_up};
use super::traced::Traced;
use super::{Finished, Job, Outer};
use crate::action::{ActionResult, Command};
use crate::engine::{blocking, sandboxed};
use crate::sharing::{Filing, Hint, Lineage, Origin};
use crate::{Digest, Entry, ErrorKind, Result, Sharing, Status, Store, Usage, Yield};

/// Gives nothing if the job does something that its key could not describe.
pub async fn run(outer: &Outer, cwd: String, job: Job) -> Result<Option<Finished>> {
    let (engine, view, job) = (&outer.engine, outer.view.clone(), Arc::new(job));
    let (step, is_trial) = (outer.step(&job.title), outer.is_trial(&job.title));
    let inputs = {
        let (job, cwd) = (job.clone(), cwd.clone());
        engine.on_disk(move |_| Inputs::new(view, job, &cwd)).await?
    };
    if inputs.untraceable {
        return Ok(None);
    }
    let command = Arc::new(command(&job, cwd, &inputs));
    engine.listener.expect(1);

    // The same command on the bare toolchain: the name under which its lists of paths are kept.
    let family = command.key(&engine.store, outer.view.toolchain);
    let _alone = engine.exclusive(family).await;
    let wanted = command.clone();
    let found = engine.on_disk(move |store| look_up(store, family, &wanted, inputs)).await?;
    let announce = |filing: Filing, status, outputs: &_| {
        engine.listener.yielded(&step, Yield { key: filing.key, status, is_nested: true, outputs })
    };
    if let Some((hit, filing)) = found.filter(|(_, filing)| !engine.must_rerun(filing.key)) {
        engine.hit(&step, hit.status);
        announce(filing, hit.status, &hit.result.outputs);
        outer.note_result(filing, &hit.origin);
        let ActionResult { outputs, stdout, stderr } = hit.result;
        return Ok(Some(Finished { status: 0, outputs, stdout, stderr }));
    }

    let _slot = engine.admit(&step, true).await?;
    let running = engine.start(step.clone());
    // A fresh look, since the wait may have been long and a guess may have met something odd.
    let (view, cwd) = (outer.view.clone(), command.cwd.clone());
    let traced = blocking(move || Traced::new(Inputs::new(view, job, &cwd)?, &cwd)).await?;
    let mut spec = outer.view.site.spec(&command, traced.private(), Streams::Separate);
    spec.trace = true;
    let (outcome, traced) = match sandboxed(spec, engine.grants(Default::default()), traced).await {
        // The program could not be started. Running the call whole says so in the compiler's words.
        Err(error) if error.kind == ErrorKind::Failed => return Ok(None),
        ended => ended?,
    };

    let store = engine.store.clone();
    let recorded = blocking(move || {
        let recorded = record(&store, family, &command, outcome, traced)?;
        if let Some((finished, _)) = &recorded {
            running.finish(status_of(finished.status, is_trial), Usage::of(&outcome));
        }
        Ok(recorded)
    });
    let Some((finished, filing)) = recorded.await? else { return Ok(None) };
    if let Some(filing) = filing {
        announce(filing, Status::Ran, &finished.outputs);
        outer.note_result(filing, &Origin::local());
    }
    Ok(Some(finished))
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
) -> Result<Option<(Finished, Option<Filing>)>> {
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
    if status != 0 {
        return Ok(Some((finished, None)));
    }
    let paths = traced.paths.save(store)?;
    let mut result = ActionResult {
        outputs: finished.outputs.clone(),
        stdout: finished.stdout,
        stderr: finished.stderr,
    };
    result.outputs.insert(PATHS.to_owned(), Entry::file(paths, false));
    let key = command.save(store, traced.inputs.tree_of(&traced.found)?)?;
    let filing = Filing { key, sharing: Sharing::Whole, hint: Some(Hint { family, paths }) };
    store.put_result(filing, &command.cwd, &result, &Lineage::default())?;
    store.index().put_hint(family, paths)?;
    Ok(Some((finished, Some(filing))))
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
