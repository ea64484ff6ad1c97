//! A build over time: which steps ran side by side, and which chain of them set its length.

mod page;
mod trace;

use std::collections::HashMap;

pub(crate) use self::page::page;
pub use self::trace::trace;
use crate::build_log::{BuildLog, LoggedStep};

/// The steps that ran, in rows in which none overlap.
struct Rows<'a> {
    /// Actions that mostly waited for the steps inside them.
    waiting: Vec<Vec<&'a LoggedStep>>,
    working: Vec<Vec<&'a LoggedStep>>,
}

impl<'a> Rows<'a> {
    fn new(log: &'a BuildLog) -> Self {
        let children = log.children();
        let ran = log.steps.iter().filter(|it| it.status.is_miss());
        let (waiting, working) = ran.partition(|step| children.contains_key(&step.id));
        Self { waiting: pack(waiting), working: pack(working) }
    }
}

/// Gives each step the first row that is free at its start.
fn pack(mut steps: Vec<&LoggedStep>) -> Vec<Vec<&LoggedStep>> {
    steps.sort_by_key(|step| step.start_ms);
    let mut rows = Vec::<Vec<&LoggedStep>>::new();
    for step in steps {
        let has_ended = |last: &&LoggedStep| last.start_ms + last.wall_ms <= step.start_ms;
        match rows.iter_mut().find(|row| row.last().is_some_and(has_ended)) {
            Some(row) => row.push(step),
            None => rows.push(vec![step]),
        }
    }
    rows
}

/// Each step, with the time in which it ran and no step ran inside it. For an action that calls
/// compilers, that is the work of make, of generators and of installing.
fn own_times(log: &BuildLog) -> Vec<(&LoggedStep, u64)> {
    let children = log.children();
    let inside = |step: &LoggedStep| children.get(&step.id).map_or(0, |inner| covered(inner));
    log.steps.iter().map(|step| (step, step.wall_ms.saturating_sub(inside(step)))).collect()
}

/// The longest chain of steps that each needed the one before, with the time that each adds. No
/// number of cores would have made the build shorter. An action adds only the time in which no step
/// ran inside it.
fn critical_path(log: &BuildLog) -> Vec<(&LoggedStep, u64)> {
    let children = log.children();
    let outer = log.steps.iter().filter(|it| it.parent.is_none());
    let inside = |step: &LoggedStep| children.get(&step.id).cloned().unwrap_or_default();
    let expand = |step| {
        let inner = inside(step);
        let own = (step, step.wall_ms.saturating_sub(covered(&inner)));
        let chain = longest_chain(inner, |step| step.wall_ms);
        [own].into_iter().chain(chain.into_iter().map(|step| (step, step.wall_ms)))
    };
    let chain = longest_chain(outer.collect(), |step| expand(step).map(|(_, ms)| ms).sum());
    chain.into_iter().flat_map(expand).filter(|(_, ms)| *ms > 0).collect()
}

/// `steps` must each come after those that they need.
fn longest_chain<'a>(
    steps: Vec<&'a LoggedStep>,
    time: impl Fn(&'a LoggedStep) -> u64,
) -> Vec<&'a LoggedStep> {
    // By id: the length of the longest chain that ends at a step, the id before it, and the step.
    let mut chains = HashMap::<u64, (u64, Option<u64>, &LoggedStep)>::new();
    let mut last = None;
    for step in steps {
        let before = step.needs.iter().filter_map(|id| Some((chains.get(id)?.0, *id))).max();
        let length = before.map_or(0, |(length, _)| length) + time(step);
        chains.insert(step.id, (length, before.map(|(_, id)| id), step));
        last = last.max(Some((length, step.id)));
    }
    let ids = std::iter::successors(last.map(|(_, id)| id), |id| chains[id].1);
    let mut chain: Vec<_> = ids.map(|id| chains[&id].2).collect();
    chain.reverse();
    chain
}

/// For how long at least one of `steps` was running.
fn covered(steps: &[&LoggedStep]) -> u64 {
    let mut spans: Vec<_> =
        steps.iter().map(|it| (it.start_ms, it.start_ms + it.wall_ms)).collect();
    spans.sort_unstable();
    let mut total = 0;
    let mut reached = 0;
    for (start, end) in spans {
        total += end.saturating_sub(start.max(reached));
        reached = reached.max(end);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build_log::StepStatus;

    #[test]
    fn the_critical_path_follows_needs_into_an_action() {
        let step = |id, parent, needs: &[u64], start_ms, wall_ms| LoggedStep {
            id,
            parent,
            needs: needs.to_vec(),
            start_ms,
            wall_ms,
            status: StepStatus::Ran,
            ..LoggedStep::default()
        };
        let steps = vec![
            step(0, None, &[], 0, 10),
            step(1, None, &[], 0, 4),
            step(2, None, &[0, 1], 10, 100),
            step(3, Some(2), &[], 15, 60),
            step(4, Some(2), &[], 15, 50),
            step(5, Some(2), &[4], 75, 30),
        ];
        let log = BuildLog { steps, ..BuildLog::default() };
        let path: Vec<_> = critical_path(&log).iter().map(|(step, ms)| (step.id, *ms)).collect();
        assert_eq!(path, [(0, 10), (2, 10), (4, 50), (5, 30)]);
        let rows = Rows::new(&log);
        assert_eq!((rows.waiting.len(), rows.working.len()), (1, 2));
    }
}
