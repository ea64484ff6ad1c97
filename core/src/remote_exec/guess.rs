//! Runs a nested step on a worker, which traces it over a guess at the caller's files.
//!
//! Its result is then held to the rule for every hit: looking at the paths that it asked about, here,
//! must give the input tree that it had there. If not, it runs again with what is really at those paths.

use std::sync::Arc;
use std::time::Instant;

use hbuild_exec::observed::{ObservedInputs, Overlay, Replay, Trace, View, keyed};
use hbuild_exec::threads::on_disk;
use hbuild_exec::{Outcome, Request};
use hbuild_store::Result;

use super::RemoteExecutor;
use super::dispatch::fall_back;
use super::protocol::{Guess, WorkerRequest, WorkerResult, WorkerWork};

/// After this many wrong guesses, a step runs beside its caller.
const GUESSES: usize = 6;

impl RemoteExecutor {
    pub(super) async fn run_observed(
        &self,
        request: &Request,
        view: &Arc<View>,
        overlay: &Arc<Overlay>,
        memory: u64,
    ) -> Result<Outcome> {
        let Request { store, command, .. } = request;
        let begun = Instant::now();
        let fresh = || ObservedInputs::new(view.clone(), overlay.clone(), command);
        // The first guess has the paths that the command names, and those that it used when it last ran.
        let first_guess = on_disk(|| -> Result<_> {
            let mut inputs = fresh()?;
            let manifest = keyed(command, view.tools()).key(store.function(), store.empty_tree());
            let manifest = store.index().manifest(manifest)?;
            manifest.first().map(|list| inputs.replay(*list)).transpose()?;
            inputs.look_at_arguments(command)?;
            Ok((view.read_only_root()?, inputs.into_known()))
        });
        let (root, mut known) = first_guess.await?;
        for attempt in 0..GUESSES {
            let snapshot = view.snapshot((attempt > 0).then_some(begun)).await?;
            let sent = WorkerRequest {
                command: command.clone(),
                toolchain: view.toolchain,
                root,
                writable: view.exec_root.writable.clone(),
                work: WorkerWork::Observed(Guess {
                    snapshot,
                    known: known.clone(),
                    files: overlay.files.clone(),
                }),
            };
            let Some((running, ran)) = self.dispatch(request, sent, memory).await? else {
                return Ok(Outcome::Declined);
            };
            let mut inputs = on_disk(fresh).await?;
            if let Some(trace) = on_disk(|| confirm(&mut inputs, &ran)).await? {
                return Ok(Outcome::Ran(running, ran.into_execution(Some(trace))));
            }
            let truth = inputs.into_known();
            if attempt > 0 && truth.iter().all(|(at, entry)| known.get(at) == Some(entry)) {
                break;
            }
            known.extend(truth);
        }
        Ok(fall_back(request, "its inputs could not be gathered"))
    }
}

/// What the step would have read here, if that is what it read on the worker.
fn confirm(inputs: &mut ObservedInputs, ran: &WorkerResult) -> Result<Option<Trace>> {
    let Some((list, tree)) = ran.inputs else { return Ok(None) };
    let is_possible = ran.result.outputs.iter().all(|(at, entry)| inputs.view.can_hold(at, entry));
    Ok(inputs.replay(list)?.filter(|trace| trace.tree.root == tree && is_possible))
}
