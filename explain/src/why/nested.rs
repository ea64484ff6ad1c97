//! The causes of the steps inside one action. They are among that action's own.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use hbuild_core::Digest;
use hbuild_core::action::{Command, StoredAction};
use hbuild_core::observed::{NOTES, is_placeholder};
use hbuild_core::tree::path;

use super::outer::Finding;
use super::{Cause, Causes, Messages, Rank, Reason, cause, command, inputs};
use crate::build_log::{LoggedStep, StepStatus, StoredLog};

/// How many counterparts are compared with a step, to find the closest.
const TRIED: usize = 8;
/// How far a changed file is followed back through the steps that made it.
const DEEPEST: usize = 64;

/// The reasons of the steps inside `outer` that missed the cache.
pub(super) fn explain(
    outer: &LoggedStep,
    children: &HashMap<u64, Vec<&LoggedStep>>,
    finding: &Finding,
    earlier: &[StoredLog],
    messages: &Messages,
) -> BTreeMap<u64, Reason> {
    let mut steps = Vec::new();
    let mut pending = vec![outer];
    while let Some(step) = pending.pop() {
        let inner = children.get(&step.id).into_iter().flatten().filter(|it| it.id > step.id);
        steps.extend(inner.clone().copied());
        pending.extend(inner);
    }
    // A built-in task has no toolchain, and its steps have the causes of the task.
    let counterpart = finding.counterpart.filter(|old| old.toolchain.is_some());
    let last = counterpart.filter(|_| !steps.is_empty()).and_then(|old| last_run(old, earlier));
    let mut before = HashMap::<_, Vec<_>>::new();
    last.into_iter().flatten().for_each(|step| before.entry(step.title()).or_default().push(step));
    let outputs = steps.iter().flat_map(|step| step.outputs.iter().map(move |it| (it.0, *step)));
    let makers = outputs.filter(|(digest, _)| digest.size > 0).collect();
    let mut comparison = Comparison { messages, finding, before, makers, known: HashMap::new() };

    let mut reason = |step: &LoggedStep| {
        let (own, through): (Causes, Causes) =
            comparison.changes(step, 0).iter().cloned().partition(|it| finding.causes.contains(it));
        let is_direct = !own.is_empty() && through.is_empty();
        let causes = if is_direct { Rc::new(own) } else { finding.causes.clone() };
        Reason { causes, through: Rc::new(through) }
    };
    // If the action ran to its end, a step that was stopped inside it was retried as another step.
    let counts = |it: &&&LoggedStep| {
        it.status.is_miss() && (it.status != StepStatus::Stopped || outer.status != StepStatus::Ran)
    };
    steps.iter().filter(counts).map(|step| (step.id, reason(step))).collect()
}

/// The steps inside the action `old`, when it last ran. If it was found by what it read, that was
/// under another key.
fn last_run<'a>(old: &LoggedStep, earlier: &'a [StoredLog]) -> Option<Vec<&'a LoggedStep>> {
    let search = |is_it: &dyn Fn(&LoggedStep) -> bool| {
        earlier.iter().filter_map(StoredLog::get).find_map(|log| {
            let run = log.steps.iter().find(|it| it.status.is_miss() && is_it(it))?;
            Some(log.steps.iter().filter(|it| it.parent == Some(run.id)).collect())
        })
    };
    search(&|it| it.key == old.key).or_else(|| search(&|it| it.title() == old.title()))
}

struct Comparison<'a> {
    messages: &'a Messages<'a>,
    finding: &'a Finding<'a>,
    /// The earlier steps, by title.
    before: HashMap<String, Vec<&'a LoggedStep>>,
    /// The present steps, by what they made.
    makers: HashMap<Digest, &'a LoggedStep>,
    known: HashMap<u64, Rc<Causes>>,
}

impl<'a> Comparison<'a> {
    /// What is new to `step`. It is empty if that cannot be told.
    fn changes(&mut self, step: &LoggedStep, depth: usize) -> Rc<Causes> {
        if let Some(known) = self.known.get(&step.id) {
            return known.clone();
        }
        // A step can give back the very file that it read.
        self.known.insert(step.id, Rc::default());
        let is_comparable = depth < DEEPEST && step.kind != "probe" && !self.before.is_empty();
        let changes =
            Rc::new(is_comparable.then(|| self.compare(step, depth)).flatten().unwrap_or_default());
        self.known.insert(step.id, changes.clone());
        changes
    }

    fn compare(&mut self, step: &LoggedStep, depth: usize) -> Option<Causes> {
        let Some(counterparts) = self.before.get(&step.title()) else {
            let gpu = command::new_gpu(step.gpu.as_ref()?);
            return self.finding.causes.contains(&gpu).then(|| [gpu].into());
        };
        let new = self.messages.action(step)?;
        let mut olds: Vec<_> =
            counterparts.iter().filter_map(|old| self.messages.action(old)).take(256).collect();
        let Command { cwd, outputs, .. } = &new.command;
        let is_elsewhere = |old: &Command| old.cwd != *cwd || old.outputs != *outputs;
        olds.sort_by_key(|old| (old.command != new.command, is_elsewhere(&old.command)));
        let differences = olds.iter().take(TRIED).map(|old| self.differences(old, &new));
        let (mut causes, files) =
            differences.min_by_key(|(causes, files)| (causes.len(), files.len()))?;
        for change in files {
            let maker = change.digests()[1].and_then(|digest| self.makers.get(&digest));
            match (self.source(&change), maker) {
                (Some(source), _) => _ = causes.insert(source.clone()),
                (None, Some(maker)) => {
                    causes.extend(self.changes(maker, depth + 1).iter().cloned())
                }
                // A file that it did not read before may have been there all along.
                (None, None) if change.old.is_none() || change.new.is_none() => {}
                (None, None) => {
                    _ = causes.insert(cause(Rank::Source, change.describe(&change.path)))
                }
            }
        }
        Some(causes)
    }

    /// The action's own cause that `change` is. One that came through a patch is told by its name.
    fn source(&self, change: &inputs::Change) -> Option<&'a Cause> {
        let ending = change.describe(&format!("/{}", path::split(&change.path).1));
        let mut counterparts =
            self.finding.causes.iter().filter(|cause| cause.1.ends_with(&ending));
        let Finding { sources, installed, .. } = self.finding;
        sources.get(&change.path).or(installed.get(&change.path)).or_else(|| counterparts.next())
    }

    fn differences(&self, old: &StoredAction, new: &StoredAction) -> (Causes, Vec<inputs::Change>) {
        // A file that only one of them opened may be as it was.
        let counts = |change: &inputs::Change| {
            let is_unread = [&change.old, &change.new].map(|it| it.as_ref().map(is_placeholder));
            change.path != NOTES && !matches!(is_unread, [Some(old), Some(new)] if old != new)
        };
        let files = inputs::compare(self.messages, inputs::roots(old.root, new.root), counts);
        (command::compare(old, new, [&[], &[]]), files)
    }
}
