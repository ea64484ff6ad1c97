//! Guesses the time that a build has left, from what its steps took in this workspace before.
//!
//! A nested step is unknown until it is called. So each remembered step of the build's targets
//! counts as still to come, until it or the action around it has ended.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hbuild_core::Step;
use serde::{Deserialize, Serialize};

use crate::build_log::{BuildLog, LogStore, LoggedStep, StepStatus};
use crate::text::millis;

/// The name of the file holds its version.
const FILE: &str = "timings-1";
/// Shorter steps are not worth remembering.
const LEAST_MS: u64 = 100;
/// The estimate is scaled by this build's pace against the last one's. Both sides of that ratio start
/// at this many milliseconds, so that the first few steps cannot swing it.
const PRIOR_MS: f64 = 10_000.0;

/// By label, kind, vendor and subject, so that one GPU target's times stand in for another's.
type Timings = BTreeMap<String, Timing>;

#[derive(Deserialize, Serialize)]
struct Timing {
    ms: u64,
    /// How many steps of this name there are, for one GPU target.
    count: usize,
    /// The name of the action around it.
    inside: Option<String>,
}

/// The time that one build has left.
#[derive(Default)]
pub struct Estimate {
    jobs: usize,
    /// Each count is of the steps that have not begun.
    to_come: Timings,
    /// What each running step took last time, by id.
    running: BTreeMap<u64, u64>,
    /// What the ended steps took last time, and now. A hit takes nothing.
    expected_ms: u64,
    spent_ms: u64,
}

impl Estimate {
    /// `labels` are the targets of the build, and `gpus` counts its AMD and NVIDIA targets.
    pub fn new(logs: &LogStore, labels: &BTreeSet<&str>, gpus: [usize; 2], jobs: usize) -> Self {
        let mut to_come: Timings = logs.read(FILE).unwrap_or_default();
        to_come.retain(|name, timing| {
            let mut parts = name.split('\n');
            let label = parts.next().unwrap_or_default();
            timing.count *= match parts.nth(1) {
                Some("gfx") => gpus[0].max(1),
                Some("sm_") => gpus[1].max(1),
                _ => 1,
            };
            labels.contains(label)
        });
        Self { jobs, to_come, ..Self::default() }
    }

    /// Notes that `step` began to run.
    pub fn started(&mut self, step: &Step) {
        if let Some(ms) = self.take(step) {
            self.running.insert(step.id, ms);
        }
    }

    /// Notes that `step` ended after `wall`, as did all steps inside it.
    pub fn finished(&mut self, step: &Step, wall: Duration) {
        if let Some(ms) = self.running.remove(&step.id).or_else(|| self.take(step)) {
            self.expected_ms += ms;
            self.spent_ms += millis(wall);
        }
        if step.parent.is_none() {
            let own = Some(name(&step.label, &step.kind, None, &step.subject));
            let start = format!("{}\n", step.label);
            let from_label = self.to_come.range_mut(start.clone()..);
            let of_label = from_label.take_while(|(name, _)| name.starts_with(&start));
            of_label.filter(|(_, it)| it.inside == own).for_each(|(_, it)| it.count = 0);
        }
    }

    /// The time left, given how long each running step has run. Without history there is none.
    pub fn left(&self, running: impl Iterator<Item = (u64, Duration)>) -> Option<Duration> {
        let rest = |(id, time)| Some(self.running.get(&id)?.saturating_sub(millis(time)));
        let rests: Vec<_> = running.filter_map(rest).collect();
        let to_come: u64 = self.to_come.values().map(|it| it.ms * it.count as u64).sum();
        let pace = (self.spent_ms as f64 + PRIOR_MS) / (self.expected_ms as f64 + PRIOR_MS);
        let work = (to_come as f64 * pace) as u64 + rests.iter().sum::<u64>();
        // A remote executor runs more at once than this machine has cores.
        let left = (work / self.jobs.max(rests.len()).max(1) as u64)
            .max(rests.into_iter().max().unwrap_or(0));
        (left >= 1000).then(|| Duration::from_millis(left))
    }

    fn take(&mut self, step: &Step) -> Option<u64> {
        let name = name(&step.label, &step.kind, step.gpu.as_deref(), &step.subject);
        let timing = self.to_come.get_mut(&name)?;
        timing.count = timing.count.saturating_sub(1);
        Some(timing.ms)
    }
}

impl LogStore {
    /// Remembers the times of the steps that ran in `log`.
    pub fn remember_timings(&self, log: &BuildLog) -> std::io::Result<()> {
        let is_long =
            |step: &&LoggedStep| step.status == StepStatus::Ran && step.wall_ms >= LEAST_MS;
        if !log.steps.iter().any(|step| is_long(&step)) {
            return Ok(());
        }
        let name_of = |it: &LoggedStep| name(&it.label, &it.kind, it.gpu.as_deref(), &it.subject);
        let children = log.children();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        // An action that calls compilers mostly waits for them.
        let (outer, leaves): (Vec<_>, Vec<_>) =
            log.steps.iter().partition(|step| children.contains_key(&step.id));
        leaves.into_iter().for_each(|step| by_name.entry(name_of(step)).or_default().push(step));

        let mut timings: Timings = self.read(FILE).unwrap_or_default();
        let whole: BTreeSet<_> =
            outer.into_iter().filter(|step| step.status == StepStatus::Ran).map(name_of).collect();
        timings.retain(|name, timing| {
            by_name.contains_key(name)
                || timing.inside.as_ref().is_none_or(|it| !whole.contains(it))
        });
        for (name, steps) in by_name {
            let times: Vec<_> =
                steps.iter().copied().filter(is_long).map(|it| it.wall_ms).collect();
            let gpus: BTreeSet<_> = steps.iter().map(|step| &step.gpu).collect();
            if let Some(ms) = times.iter().sum::<u64>().checked_div(times.len() as u64) {
                let inside = steps[0].parent.and_then(|id| log.step(id)).map(name_of);
                timings
                    .insert(name, Timing { ms, count: steps.len().div_ceil(gpus.len()), inside });
            }
        }
        self.write(FILE, &timings)
    }
}

fn name(label: &str, kind: &str, gpu: Option<&str>, subject: &str) -> String {
    [label, kind, gpu.and_then(|gpu| gpu.get(..3)).unwrap_or_default(), subject].join("\n")
}

#[cfg(test)]
mod tests {
    use hbuild_core::{DigestFunction, Store};

    use super::*;

    #[test]
    fn a_second_gpu_doubles_the_work_and_hits_shrink_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), DigestFunction::Blake3).unwrap();
        let log_store = LogStore::new(&store, folder.path());
        let action = |id: u64, kind: &str| LoggedStep {
            id,
            label: "//:x".into(),
            kind: kind.into(),
            status: StepStatus::Ran,
            wall_ms: 60_000,
            ..LoggedStep::default()
        };
        let compile = |id: u64| LoggedStep {
            parent: Some(0),
            gpu: Some("gfx90a".into()),
            subject: id.to_string(),
            ..action(id, "device-compile")
        };
        let steps = [action(0, "build")].into_iter().chain((1..=4).map(compile)).collect();
        log_store.remember_timings(&BuildLog { steps, ..BuildLog::default() }).unwrap();

        let mut estimate = Estimate::new(&log_store, &["//:x"].into(), [2, 0], 2);
        let seconds = |estimate: &Estimate| estimate.left([].into_iter()).map(|it| it.as_secs());
        assert_eq!(seconds(&estimate), Some(4 * 2 * 60 / 2));
        let hit = Step::new("//:x".into(), "device-compile", "1");
        let hit = Step { gpu: Some("gfx1030".into()), parent: Some(0), ..hit };
        estimate.finished(&hit, Duration::ZERO);
        assert_eq!(seconds(&estimate), Some(30));
        estimate.finished(&Step::new("//:x".into(), "build", ""), Duration::ZERO);
        assert_eq!(seconds(&estimate), None);
    }
}
