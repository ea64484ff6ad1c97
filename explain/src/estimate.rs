//! Guesses the time that a build has left, from what its steps took in this workspace before.
//!
//! A nested step is unknown until it is called. So each remembered step of the build's targets
//! counts as still to come, until it or the action around it has ended.
//!
//! A guess from part of the work would be far too low. So there is none while an action is to come that
//! has never run to its end here, or while the build inside one turns out to be much larger than it was.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hbuild_core::{Graph, NodeId, Op, Step};
use serde::{Deserialize, Serialize};

use crate::build_log::{BuildLog, LogStore, LoggedStep, StepStatus};
use crate::text::millis;

/// The name of the file holds its version.
const FILE: &str = "timings-2";
/// Shorter steps inside an action are not worth remembering, unless they are compiles.
const LEAST_MS: u64 = 100;
/// The estimate is scaled by this build's pace against the last one's. Both sides of that ratio start
/// at this many milliseconds, so that the first few steps cannot swing it.
const PRIOR_MS: f64 = 10_000.0;
/// A build can have this many new files or jobs, whatever its size, and still count as the same one.
const FEW: usize = 8;

/// By label, kind, vendor and subject, so that one GPU target's times stand in for another's.
/// An action that calls compilers has no time of its own, and is here only if all its compiles are.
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
    /// The names of the actions that have no timing, and have not ended.
    unknown: BTreeSet<String>,
    /// How many compiles have begun, and how many of them have no timing.
    compiles: usize,
    new_compiles: usize,
}

impl Estimate {
    /// That of a build of the `nodes` of `graph`. `gpus` counts its AMD and NVIDIA targets.
    pub fn new(
        logs: &LogStore,
        graph: &Graph,
        nodes: &[NodeId],
        gpus: [usize; 2],
        jobs: usize,
    ) -> Self {
        let labels: BTreeSet<_> = nodes.iter().map(|node| &**graph.label(*node)).collect();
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
        let command = |node: &NodeId| match graph.op(*node) {
            Op::Run(run) => Some(name(graph.label(*node), &run.kind, None, &run.subject)),
            _ => None,
        };
        let unknown =
            nodes.iter().filter_map(command).filter(|it| !to_come.contains_key(it)).collect();
        Self { jobs, to_come, unknown, ..Self::default() }
    }

    /// Notes that `step` began to run.
    pub fn started(&mut self, step: &Step) {
        self.compiles += usize::from(is_compile(&step.kind));
        match self.take(step) {
            Some(ms) => _ = self.running.insert(step.id, ms),
            None if step.parent.is_none() => {
                self.unknown.insert(name(&step.label, &step.kind, None, &step.subject));
            }
            None => self.new_compiles += usize::from(is_compile(&step.kind)),
        }
    }

    /// Notes that `step` ended after `wall`, as did all steps inside it.
    pub fn finished(&mut self, step: &Step, wall: Duration) {
        if let Some(ms @ 1..) = self.running.remove(&step.id).or_else(|| self.take(step)) {
            self.expected_ms += ms;
            self.spent_ms += millis(wall);
        }
        if step.parent.is_none() {
            let own = name(&step.label, &step.kind, None, &step.subject);
            self.unknown.remove(&own);
            let own = Some(own);
            let start = format!("{}\n", step.label);
            let from_label = self.to_come.range_mut(start.clone()..);
            let of_label = from_label.take_while(|(name, _)| name.starts_with(&start));
            of_label.filter(|(_, it)| it.inside == own).for_each(|(_, it)| it.count = 0);
        }
    }

    /// The time left, given how long each running step has run, and how many jobs the builds inside them
    /// say that they have left.
    pub fn left(
        &self,
        running: impl Iterator<Item = (u64, Duration)>,
        inner_jobs: usize,
    ) -> Option<Duration> {
        let steps = self.to_come.values().map(|it| it.count).sum::<usize>() + self.running.len();
        let has_grown = self.new_compiles > self.compiles / 5 + FEW || inner_jobs > 2 * steps + FEW;
        if has_grown || !self.unknown.is_empty() {
            return None;
        }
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
        let has_run = |step: &&LoggedStep| step.status == StepStatus::Ran;
        if !log.steps.iter().filter(has_run).any(|step| step.wall_ms >= LEAST_MS) {
            return Ok(());
        }
        let counts = |step: &&LoggedStep| {
            has_run(step)
                && (step.wall_ms >= LEAST_MS || step.parent.is_none() || is_compile(&step.kind))
        };
        let name_of = |it: &LoggedStep| name(&it.label, &it.kind, it.gpu.as_deref(), &it.subject);
        let children = log.children();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        // An action that calls compilers mostly waits for them.
        let (outer, leaves): (Vec<_>, Vec<_>) =
            log.steps.iter().partition(|step| children.contains_key(&step.id));
        leaves.into_iter().for_each(|step| by_name.entry(name_of(step)).or_default().push(step));

        let mut timings: Timings = self.read(FILE).unwrap_or_default();
        let whole: BTreeSet<_> = outer.iter().copied().filter(has_run).map(name_of).collect();
        timings.retain(|name, timing| {
            by_name.contains_key(name)
                || timing.inside.as_ref().is_none_or(|it| !whole.contains(it))
        });
        for (name, steps) in by_name {
            let times: Vec<_> = steps.iter().copied().filter(counts).map(|it| it.wall_ms).collect();
            let gpus: BTreeSet<_> = steps.iter().map(|step| &step.gpu).collect();
            if let Some(ms) = times.iter().sum::<u64>().checked_div(times.len() as u64) {
                let inside = steps[0].parent.and_then(|id| log.step(id)).map(name_of);
                timings
                    .insert(name, Timing { ms, count: steps.len().div_ceil(gpus.len()), inside });
            }
        }
        for action in outer.into_iter().filter(has_run) {
            let compiles = children[&action.id].iter().filter(|step| is_compile(&step.kind));
            let (timed, untimed): (Vec<&&LoggedStep>, Vec<_>) =
                compiles.partition(|step| timings.contains_key(&name_of(step)));
            match untimed.len() <= timed.len() / 10 {
                true => timings.insert(name_of(action), Timing { ms: 0, count: 1, inside: None }),
                false => timings.remove(&name_of(action)),
            };
        }
        self.write(FILE, &timings)
    }
}

fn is_compile(kind: &str) -> bool {
    kind.ends_with("compile")
}

fn name(label: &str, kind: &str, gpu: Option<&str>, subject: &str) -> String {
    [label, kind, gpu.and_then(|gpu| gpu.get(..3)).unwrap_or_default(), subject].join("\n")
}

#[cfg(test)]
mod tests {
    use hbuild_core::{DigestFunction, Run, Store};

    use super::*;

    /// The estimate for two GPU targets, after a build with one that had a compile for each of `inner`.
    fn after(outer: StepStatus, inner: [StepStatus; 4]) -> Estimate {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), DigestFunction::Blake3).unwrap();
        let log_store = LogStore::new(&store, folder.path());
        let action = |id: u64, kind: &str, status| LoggedStep {
            id,
            label: "//:x".into(),
            kind: kind.into(),
            status,
            wall_ms: 60_000,
            ..LoggedStep::default()
        };
        let compile = |(id, status): (u64, StepStatus)| LoggedStep {
            parent: Some(0),
            gpu: Some("gfx90a".into()),
            subject: id.to_string(),
            ..action(id, "device-compile", status)
        };
        let compiles = (1..).zip(inner).map(compile);
        let steps = [action(0, "build", outer)].into_iter().chain(compiles).collect();
        log_store.remember_timings(&BuildLog { steps, ..BuildLog::default() }).unwrap();
        let mut graph = Graph::default();
        let run = Run { kind: "build".into(), ..Run::default() };
        let node = graph.add("//:x".into(), Op::Run(Box::new(run)));
        Estimate::new(&log_store, &graph, &[node], [2, 0], 2)
    }

    fn seconds(estimate: &Estimate, inner_jobs: usize) -> Option<u64> {
        estimate.left([].into_iter(), inner_jobs).map(|it| it.as_secs())
    }

    fn compile(subject: &str) -> Step {
        let step = Step::new("//:x".into(), "device-compile", subject);
        Step { gpu: Some("gfx1030".into()), parent: Some(0), ..step }
    }

    #[test]
    fn a_second_gpu_doubles_the_work_and_hits_shrink_it() {
        let mut estimate = after(StepStatus::Ran, [StepStatus::Ran; 4]);
        assert_eq!(seconds(&estimate, 4), Some(4 * 2 * 60 / 2));
        estimate.finished(&compile("1"), Duration::ZERO);
        assert_eq!(seconds(&estimate, 3), Some(30));
        estimate.finished(&Step::new("//:x".into(), "build", ""), Duration::ZERO);
        assert_eq!(seconds(&estimate, 0), None);
    }

    #[test]
    fn an_incomplete_history_gives_no_estimate() {
        use StepStatus::{Failed, Ran, RemoteCached, Stopped};
        assert_eq!(seconds(&after(Stopped, [Ran; 4]), 0), None);
        assert_eq!(seconds(&after(Failed, [Ran, Ran, Ran, Failed]), 0), None);
        assert_eq!(seconds(&after(Ran, [Ran, RemoteCached, RemoteCached, Ran]), 0), None);

        let mut grown = after(Ran, [Ran; 4]);
        assert_eq!(seconds(&grown, 4480), None);
        (0..20).for_each(|number| grown.started(&compile(&format!("new{number}"))));
        assert_eq!(seconds(&grown, 0), None);
    }
}
