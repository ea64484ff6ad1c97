//! Groups steps by their causes, and puts the groups into words.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Cause, Reason};
use crate::build_log::{BuildLog, LoggedStep};
use crate::text;

/// With these limits, an answer has at most ten lines.
const BLOCKS: usize = 3;
const PARTS: usize = 2;
/// How many names one line lists.
const LISTED: usize = 3;

/// Causes that made the very same steps miss.
#[derive(Serialize)]
pub struct Block {
    pub(crate) causes: Vec<String>,
    pub(crate) parts: Vec<Part>,
    /// What those steps took, apart from the actions that only waited for them.
    pub(crate) wall_ms: u64,
}

/// Steps that the causes reached in one way.
#[derive(Default, Serialize)]
pub(crate) struct Part {
    /// What changed for these steps as a result.
    pub(crate) through: Vec<String>,
    /// How many there are of each kind and GPU target.
    pub(crate) steps: BTreeMap<String, usize>,
    pub(crate) labels: BTreeSet<String>,
    /// How many of them ran on each worker of a remote executor.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) workers: BTreeMap<String, usize>,
}

/// The likeliest and costliest first.
pub(super) fn blocks(log: &BuildLog, reasons: &BTreeMap<u64, Reason>) -> Vec<Block> {
    let mut by_cause = BTreeMap::<&Cause, Vec<u64>>::new();
    for (id, reason) in reasons {
        reason.causes.iter().for_each(|cause| by_cause.entry(cause).or_default().push(*id));
    }
    let mut by_steps = BTreeMap::<Vec<u64>, Vec<&Cause>>::new();
    by_cause.into_iter().for_each(|(cause, ids)| by_steps.entry(ids).or_default().push(cause));

    let children = log.children();
    let block = |(ids, causes): (Vec<u64>, Vec<&Cause>)| {
        let steps: Vec<&LoggedStep> = ids.iter().filter_map(|id| log.step(*id)).collect();
        let mut parts = BTreeMap::new();
        for step in &steps {
            let through = &*reasons[&step.id].through;
            let part = parts.entry(through).or_insert_with(|| Part {
                through: through.iter().map(|cause| cause.1.clone()).collect(),
                ..Part::default()
            });
            *part.steps.entry(step.kind_and_gpu()).or_default() += 1;
            part.labels.insert(step.label.clone());
            if let Some(worker) = &step.worker {
                *part.workers.entry(worker.clone()).or_default() += 1;
            }
        }
        let mut parts: Vec<_> = parts.into_values().collect();
        parts.sort_by_key(|part| (!part.through.is_empty(), Reverse(part.count())));
        let leaves = steps.iter().filter(|step| !children.contains_key(&step.id));
        let wall_ms = leaves.map(|step| step.wall_ms).sum();
        let rank = causes[0].0;
        let causes = causes.iter().map(|it| it.1.clone()).collect();
        (rank, Block { causes, parts, wall_ms })
    };
    let mut blocks: Vec<_> = by_steps.into_iter().map(block).collect();
    blocks.sort_by_key(|(rank, block)| (*rank, Reverse(block.wall_ms)));
    blocks.into_iter().map(|(_, block)| block).collect()
}

/// The lines of an answer. Unless it is to be `whole`, it leaves the lesser causes out.
pub fn render(blocks: &[Block], whole: bool) -> Vec<String> {
    let limit = |count| if whole { usize::MAX } else { count };
    let mut lines = Vec::new();
    let mut is_cut = blocks.len() > limit(BLOCKS);
    for block in blocks.iter().take(limit(BLOCKS)) {
        match whole {
            true => lines.extend(block.causes.iter().cloned()),
            false => lines.push(list(&block.causes, "; ", LISTED)),
        }
        let parts = limit(if blocks.len() == 1 { BLOCKS * PARTS } else { PARTS });
        lines.extend(block.parts.iter().take(parts).map(|part| format!("  {}", part.line(whole))));
        is_cut |= block.parts.len() > parts || block.causes.len() > limit(LISTED);
    }
    if is_cut {
        let causes = text::count(blocks.iter().map(|block| block.causes.len()).sum(), "cause");
        lines.push(format!("`hbuild why --all` gives the whole answer, with {causes}"));
    }
    lines.iter().map(|line| text::line(line)).collect()
}

impl Part {
    pub fn count(&self) -> usize {
        self.steps.values().sum()
    }

    pub fn line(&self, whole: bool) -> String {
        let limit = |count| if whole { usize::MAX } else { count };
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by_key(|(sort, count)| (!sort.contains("compile"), Reverse(**count)));
        let steps: Vec<_> = steps.iter().map(|(sort, count)| format!("{count} {sort}")).collect();
        let labels = Vec::from_iter(self.labels.iter().cloned());
        let mut what =
            format!("{} in {}", list(&steps, ", ", limit(6)), list(&labels, ", ", limit(LISTED)));
        if !self.workers.is_empty() {
            let workers = Vec::from_iter(self.workers.keys().cloned());
            let count: usize = self.workers.values().sum();
            what += &format!("; {count} ran on {}", list(&workers, ", ", limit(LISTED)));
        }
        match &self.through[..] {
            [] => what,
            through => format!("so {}: {what}", list(through, "; ", limit(LISTED))),
        }
    }
}

fn list(items: &[String], separator: &str, most: usize) -> String {
    match items.split_at_checked(most) {
        Some((shown, rest)) if !rest.is_empty() => {
            format!("{} and {} more", shown.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}
