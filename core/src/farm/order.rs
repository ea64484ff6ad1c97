//! What passes between a build and a worker. Both are one binary, so these forms have no version.

use std::collections::BTreeMap;
use std::time::Duration;

use hbuild_sandbox::Ending;
use serde::{Deserialize, Serialize};

use crate::action::{ActionResult, Command};
use crate::{Digest, DigestFunction, Entry, Usage};

/// The names in the folder of a farm's action.
pub mod file {
    /// hbuild's binary, and what it needs to start.
    pub const RUNNER: &str = "runner";
    /// A folder of packs for each tree. An empty one stands for a pack that the worker may have.
    pub const TREES: &str = "trees";
    /// A pack with the order and its small files.
    pub const ORDER: &str = "order";
    /// Its large files, each as it is.
    pub const INPUTS: &str = "inputs";
    /// A pack with the answer and its small files.
    pub const ANSWER: &str = "answer";
    /// Its large files, each as it is. The farm then has them for the steps that read them.
    pub const OUTPUTS: &str = "outputs";
}

/// A file of this size travels on its own, outside a pack.
pub const LARGE: u64 = 128 << 10;

/// A tree that a worker needs, and another of the same order whose blobs it shares.
pub type Tree = (Digest, Option<Digest>);

/// One step. Its digests are of the store's function.
#[derive(Deserialize, Serialize)]
pub struct Order {
    pub command: Command,
    pub toolchain: Digest,
    /// The input tree, which has the toolchain in it.
    pub root: Digest,
    pub writable: Vec<String>,
    pub work: Work,
}

#[derive(Deserialize, Serialize)]
pub enum Work {
    /// An action, which leaves this folder.
    Whole(String),
    /// A nested job. The writable folders of its root are empty.
    Traced(Guess),
}

/// What a worker is told of the caller's writable folders. It may be wrong.
#[derive(Clone, Deserialize, Serialize)]
pub struct Guess {
    /// A tree of what jobs are likely to read there, which many of them share.
    pub snapshot: Digest,
    /// What is at the paths that this job is likely to ask about, whatever the snapshot has.
    pub known: BTreeMap<String, Option<Entry>>,
    /// The job's own [files](crate::nested::Job::files).
    pub files: BTreeMap<String, Entry>,
}

/// What a worker made of an order.
#[derive(Deserialize, Serialize)]
pub struct Reply {
    pub verdict: Verdict,
    /// Each large file, with the digest that the farm knows it by.
    pub large: Vec<(Digest, Digest)>,
    pub host: String,
}

#[derive(Deserialize, Serialize)]
pub enum Verdict {
    Ran(Box<Answer>),
    /// Only a run beside its caller can say what happens, as for a job that reads a FIFO.
    Unfit,
    /// The worker does not have a pack that was left out.
    LacksAPack,
}

/// A step that ran, well or not.
#[derive(Deserialize, Serialize)]
pub struct Answer {
    #[serde(with = "EndingForm")]
    pub ending: Ending,
    pub usage: Usage,
    pub result: ActionResult,
    /// For a nested job, its list of paths and the input tree that they gave.
    pub inputs: Option<(Digest, Digest)>,
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Ending")]
enum EndingForm {
    Exited(u8),
    Killed(i32),
    TimedOut,
    Stopped,
}

impl Order {
    pub(super) fn trees(&self) -> Vec<Tree> {
        let mut trees = vec![(self.toolchain, None), (self.root, Some(self.toolchain))];
        if let Work::Traced(guess) = &self.work {
            trees.push((guess.snapshot, None));
        }
        trees
    }

    /// What it names outside those trees.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let Work::Traced(Guess { known, files, .. }) = &self.work else { return Vec::new() };
        known.values().flatten().chain(files.values()).cloned().collect()
    }
}

impl Verdict {
    /// All that it names.
    pub fn entries(&self) -> Vec<Entry> {
        let Self::Ran(answer) = self else { return Vec::new() };
        let paths = answer.inputs.map(|(paths, _)| Entry::file(paths, false));
        answer.result.entries().chain(paths).collect()
    }
}

impl Answer {
    /// What an out-of-memory killer leaves.
    pub(super) fn was_killed(&self) -> bool {
        matches!(self.ending, Ending::Killed(9) | Ending::Exited(137))
    }

    pub fn new(outcome: &hbuild_sandbox::Outcome, wall: Duration, result: ActionResult) -> Self {
        let usage = Usage { wall, ..Usage::of(outcome) };
        Self { ending: outcome.ending, usage, result, inputs: None }
    }
}

pub fn function_named(name: &str) -> Option<DigestFunction> {
    [DigestFunction::Blake3, DigestFunction::Sha256].into_iter().find(|it| it.name() == name)
}
