//! Runs a job on a farm's worker, which traces it over a guess at the caller's files.
//!
//! Its result is then held to the rule for every hit: asking the caller's filesystem about the paths
//! that it asked about must give the input tree that it had. If not, it runs again with those answers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hbuild_sandbox::Streams;

use super::inputs::Inputs;
use super::paths::Paths;
use super::step::Ran;
use super::traced::Traced;
use super::{Interceptor, Job, Outer, View, guess};
use crate::action::Command;
use crate::engine::{Running, Site, sandboxed_here};
use crate::farm::{Answer, Farm, Guess, Order, Work};
use crate::{Digest, Entry, Note, Result, Step, Store, TreeEditor};

/// After this many wrong guesses, a job runs beside its caller.
const GUESSES: usize = 6;

/// Gives nothing if the job must run here. It last needed `memory`.
pub async fn run(
    (outer, farm): (&Outer, &Farm),
    step: &Step,
    job: &Arc<Job>,
    (command, family): (&Arc<Command>, Digest),
    memory: u64,
) -> Result<Option<(Running, Ran)>> {
    let (engine, view, begun) = (&outer.engine, &outer.view, Instant::now());
    let interceptor = &outer.interceptor;
    let fresh = || {
        let (view, job, command) = (view.clone(), job.clone(), command.clone());
        move || Ok::<_, crate::Error>((Inputs::new(view, job, &command.cwd)?, command))
    };
    let inputs = fresh();
    let start = engine.on_disk(move |_| {
        let (inputs, command) = inputs()?;
        Ok((inputs.view.read_only_root()?, guess::known(inputs, &command, family)?))
    });
    let (root, mut known) = start.await?;
    for attempt in 0..GUESSES {
        let snapshot =
            outer.snapshots.get(view, interceptor, (attempt > 0).then_some(begun)).await?;
        let work = Work::Traced(Guess { snapshot, known: known.clone(), files: job.files.clone() });
        let (toolchain, writable) = (view.toolchain, view.site.writable.clone());
        let order = Order { command: Command::clone(command), toolchain, root, writable, work };
        let Some((running, answer)) = farm.run(engine, step, order, memory).await? else {
            return Ok(None);
        };
        let inputs = fresh();
        match engine.on_disk(move |_| check(inputs()?.0, answer)).await? {
            Ok(ran) => return Ok(Some((running, ran))),
            Err(truth) if truth.iter().all(|(at, it)| known.get(at) == Some(it)) && attempt > 0 => {
                break;
            }
            Err(truth) => known.extend(truth),
        }
    }
    engine.listener.noted(step, Note::Worker(None));
    engine.listener.noted(step, Note::FellBack("its inputs could not be gathered"));
    Ok(None)
}

/// The inner error is what the caller has at the paths that the job asked about.
fn check(
    mut inputs: Inputs,
    answer: Answer,
) -> Result<Result<Ran, BTreeMap<String, Option<Entry>>>> {
    let Answer { ending, usage, result, inputs: claimed } = answer;
    let load = |(list, tree)| Some((list, tree, Paths::load(&inputs.view.store, list)?));
    let Some((list, tree, paths)) = claimed.and_then(load) else {
        return Ok(Err(BTreeMap::new()));
    };
    let found = inputs.found_for(&paths)?;
    let is_possible = result.outputs.iter().all(|(at, entry)| inputs.view.can_hold(at, entry));
    if inputs.tree_of(&paths, &found)? != tree || inputs.uncacheable.is_some() || !is_possible {
        return Ok(Err(inputs.into_known()));
    }
    let read = found.values().filter_map(Entry::digest).collect();
    let paths = Arc::new(paths);
    Ok(Ok(Ran { ending, usage, result, paths, list, tree, read, hid_a_file: inputs.hides_a_file }))
}

/// The worker's side. `toolchain` is given with its shared layout.
pub fn run_on_worker(
    store: &Arc<Store>,
    interceptor: Arc<dyn Interceptor>,
    order: &Order,
    guess: &Guess,
    toolchain: (Digest, PathBuf),
) -> Result<Option<Answer>> {
    let Order { command, root, writable, .. } = order;
    let site = Arc::new(Site::shared(store, *root, toolchain, writable.clone())?);
    let view = View::new(store.clone(), site.clone(), *root, order.toolchain)?;
    let view = Arc::new(view.standing_in(overlay(store, guess)?));
    let outputs = command.outputs.iter().cloned().collect();
    let job = Job { outputs, files: guess.files.clone(), ..Job::default() };
    let inputs = Inputs::new(view, Arc::new(job), &command.cwd)?;
    let traced = Traced::new(inputs, interceptor, &command.cwd)?;
    let mut spec = site.spec(command, traced.private(), Streams::Separate);
    spec.trace = true;
    let start = Instant::now();
    let (outcome, traced) = sandboxed_here(&spec, traced)?;
    let wall = start.elapsed();
    Ok(traced.finish(&outcome, command)?.ok().map(|ran| Answer {
        inputs: Some((ran.list, ran.tree)),
        ..Answer::new(&outcome, wall, ran.result)
    }))
}

/// The snapshot, corrected by what is known.
fn overlay(store: &Store, guess: &Guess) -> Result<Digest> {
    let mut tree = TreeEditor::open(store, guess.snapshot);
    for (at, entry) in &guess.known {
        // An error means that the way there is no longer of folders, so the entry is out of date.
        let _ = match entry {
            None => tree.remove(at).map(drop),
            Some(Entry::Dir(_)) if tree.make_folder(at).is_ok() => Ok(()),
            Some(entry) => tree.insert(at, entry.clone()),
        };
    }
    tree.finish()
}
