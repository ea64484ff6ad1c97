//! Why steps missed the cache. Each is compared with its counterpart, the step of the same target
//! and kind in an earlier build, and changed inputs are followed back to what a user can edit.
//!
//! It compares the stored actions, commands and trees that keys are digests of, so no difference in
//! a key goes unnamed.

mod blocks;
mod command;
mod inputs;
mod nested;
mod outer;
mod reads;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use hbuild_core::action::StoredAction;
use hbuild_core::{Digest, Directory, Entry, Graph, NodeId, Op};

pub use self::blocks::{Block, render};
use crate::build_log::{BuildLog, LoggedStep, StoredLog};

/// A reason for a miss, in words. Those that are likelier to be the user's own doing sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cause(Rank, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Gpu,
    Source,
    Pin,
    Command,
    Other,
}

type Causes = BTreeSet<Cause>;

/// Why one step missed.
#[derive(Clone, Default)]
struct Reason {
    causes: Rc<Causes>,
    /// What those led to in its own inputs, such as a generated header or a file of the toolchain.
    through: Rc<Causes>,
}

/// What to compare with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The builds before this one, the newest first.
    Earlier(&'a [StoredLog]),
    /// One build on another machine.
    Elsewhere(&'a StoredLog),
}

/// Reads messages by digest, wherever they are.
struct Messages<'a> {
    read: &'a dyn Fn(Digest) -> Option<Vec<u8>>,
    folders: RefCell<HashMap<Digest, Option<Rc<Directory>>>>,
}

impl Messages<'_> {
    fn action(&self, step: &LoggedStep) -> Option<StoredAction> {
        StoredAction::load(step.key?.0, self.read)
    }

    fn folder(&self, digest: Digest) -> Option<Rc<Directory>> {
        let mut folders = self.folders.borrow_mut();
        if folders.len() > 10_000 {
            folders.clear();
        }
        let read = || Directory::decode(&(self.read)(digest)?).map(Rc::new);
        folders.entry(digest).or_insert_with(read).clone()
    }
}

/// The causes of those of `steps` that missed the cache, or that differ from another machine's. The
/// likeliest come first. `read` gives the stored message with a digest.
pub fn explain(
    log: &BuildLog,
    steps: &[&LoggedStep],
    baseline: Baseline,
    read: &dyn Fn(Digest) -> Option<Vec<u8>>,
) -> Vec<Block> {
    let messages = &Messages { read, folders: RefCell::default() };
    let mut outer = outer::Comparison::new(log, baseline, messages);
    let children = log.children();
    let mut reasons = BTreeMap::new();
    for step in steps.iter().filter(|step| step.parent.is_none()) {
        let Some(finding) = outer.explain(step) else { continue };
        if let Baseline::Earlier(earlier) = baseline {
            reasons.extend(nested::explain(step, &children, &finding, earlier, messages));
        }
        let through = Rc::new(finding.installed.values().cloned().collect());
        reasons.insert(step.id, Reason { causes: finding.causes, through });
    }
    blocks::blocks(log, &reasons)
}

/// The titles of the actions below `goals` that a dry run cannot look up: a key holds the content of
/// its inputs, so an action that needs the output of a miss has none yet. `entries` holds the output
/// of each node that was found.
pub fn may_run(graph: &Graph, goals: Vec<NodeId>, entries: &[Option<Entry>]) -> Vec<String> {
    let is_known = |node: &NodeId| entries[node.index()].is_some();
    let title = |node| {
        let (kind, subject) = match graph.op(node) {
            op if op.inputs().iter().all(is_known) => return None,
            Op::Run(run) => (run.kind.as_str(), run.subject.clone()),
            Op::Test(test) => ("test", test.run.subject.clone()),
            Op::Task(task, _) => (task.kind(), task.subject()),
            _ => return None,
        };
        Some(format!("{} {kind} {subject}", graph.label(node)).trim_end().to_owned())
    };
    graph.needed_by(goals).into_iter().filter_map(title).collect()
}

fn cause(rank: Rank, text: impl Into<String>) -> Cause {
    Cause(rank, text.into())
}
