//! What passes between a build and a worker. Both are one binary, so these forms have no version.

use std::collections::BTreeMap;

use hbuild_sandbox::Ending;
use serde::{Deserialize, Serialize};

use hbuild_exec::Execution;
use hbuild_exec::events::Usage;
use hbuild_exec::observed::Trace;
use hbuild_store::action::{ActionResult, Command};
use hbuild_store::{Digest, Entry};

/// The names in the folder of the service's action.
pub mod file {
    /// hbuild's binary, and what it needs to start.
    pub const PROGRAM: &str = "program";
    /// A folder of packs for each tree. An empty one stands for a pack that the worker may have.
    pub const TREES: &str = "trees";
    /// A pack with the request and its small files.
    pub const REQUEST: &str = "request";
    /// Its large files, each as it is.
    pub const INPUTS: &str = "inputs";
    /// A pack with the reply and its small files.
    pub const REPLY: &str = "reply";
    /// Its large files, each as it is. The service then has them for the steps that read them.
    pub const OUTPUTS: &str = "outputs";
}

/// A file of this size travels on its own, outside a pack.
pub const LARGE: u64 = 128 << 10;

/// A tree that a worker needs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tree {
    pub root: Digest,
    /// Another tree of the same request, whose blobs need not be sent again.
    pub base: Option<Digest>,
}

/// One step. Its digests are of the store's function.
#[derive(Deserialize, Serialize)]
pub struct WorkerRequest {
    pub command: Command,
    pub toolchain: Digest,
    /// The input tree, which has the toolchain in it.
    pub root: Digest,
    pub writable: Vec<String>,
    pub work: WorkerWork,
}

#[derive(Deserialize, Serialize)]
pub enum WorkerWork {
    /// An action, which leaves this folder.
    Declared(String),
    /// A nested job. The writable folders of its root are empty.
    Observed(Guess),
}

/// What a worker is told of the caller's writable folders. It may be wrong.
#[derive(Clone, Deserialize, Serialize)]
pub struct Guess {
    /// A tree of what jobs are likely to read there, which many of them share.
    pub snapshot: Digest,
    /// What is at the paths that this job is likely to ask about, whatever the snapshot has.
    pub known: BTreeMap<String, Option<Entry>>,
    /// The job's own files, which its caller does not see.
    pub files: BTreeMap<String, Entry>,
}

/// What a worker made of a request.
#[derive(Deserialize, Serialize)]
pub struct WorkerReply {
    pub outcome: WorkerOutcome,
    /// Each large file, with the digest that the service knows it by.
    pub large: Vec<(Digest, Digest)>,
    pub host: String,
}

#[derive(Deserialize, Serialize)]
pub enum WorkerOutcome {
    Ran(Box<WorkerResult>),
    /// Only a run beside its caller can say what happens, as for a job that reads a FIFO.
    Unfit,
    /// The worker does not have a pack that was left out.
    LacksAPack,
}

/// A step that ran, well or not.
#[derive(Deserialize, Serialize)]
pub struct WorkerResult {
    #[serde(with = "EndingForm")]
    pub ending: Ending,
    pub usage: Usage,
    pub result: ActionResult,
    /// Its list of paths and the input tree that they gave.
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

impl WorkerRequest {
    pub(super) fn trees(&self) -> Vec<Tree> {
        let mut trees = vec![
            Tree { root: self.toolchain, base: None },
            Tree { root: self.root, base: Some(self.toolchain) },
        ];
        if let WorkerWork::Observed(guess) = &self.work {
            trees.push(Tree { root: guess.snapshot, base: None });
        }
        trees
    }

    /// What it names outside those trees.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let WorkerWork::Observed(Guess { known, files, .. }) = &self.work else {
            return Vec::new();
        };
        known.values().flatten().chain(files.values()).cloned().collect()
    }
}

impl WorkerOutcome {
    /// All that it names.
    pub fn entries(&self) -> Vec<Entry> {
        let Self::Ran(reply) = self else { return Vec::new() };
        let paths = reply.inputs.map(|(paths, _)| Entry::file(paths, false));
        reply.result.entries().chain(paths).collect()
    }
}

impl WorkerResult {
    /// What an out-of-memory killer leaves.
    pub(super) fn was_killed(&self) -> bool {
        matches!(self.ending, Ending::Killed(9) | Ending::Exited(137))
    }

    pub fn into_execution(self, trace: Option<Trace>) -> Box<Execution> {
        let Self { ending, usage, result, .. } = self;
        Box::new(Execution { ending, usage, result, trace, files: None })
    }
}
