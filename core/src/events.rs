//! What a build tells its front end while it runs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::nested::Uncacheable;
use crate::{Digest, Entry, Error, Material, TestResult};

/// One action that is looked up or run, nested or not.
#[derive(Clone, Debug)]
pub struct Step {
    /// Unique within this process.
    pub id: u64,
    /// The id of the step that it runs inside.
    pub parent: Option<u64>,
    /// The target that it belongs to.
    pub label: Arc<str>,
    /// What sort of work it is, such as `configure` or `device-compile`.
    pub kind: String,
    /// The GPU target that it is for.
    pub gpu: Option<String>,
    /// What it works on, such as a file name. May be empty.
    pub subject: String,
}

impl Step {
    /// A step with a fresh id and no GPU target.
    pub fn new(label: Arc<str>, kind: impl Into<String>, subject: impl Into<String>) -> Self {
        Self {
            id: Self::reserve(1),
            parent: None,
            label,
            kind: kind.into(),
            gpu: None,
            subject: subject.into(),
        }
    }

    /// The first of `count` fresh ids.
    pub(crate) fn reserve(count: usize) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Its name in a sentence, such as `device-link of a.o for gfx90a`.
    pub(crate) fn title(&self) -> String {
        let subject = Some(&self.subject).filter(|subject| !subject.is_empty());
        let subject = subject.map(|subject| format!(" of {subject}")).unwrap_or_default();
        let gpu = self.gpu.as_ref().map(|gpu| format!(" for {gpu}")).unwrap_or_default();
        format!("{}{subject}{gpu}", self.kind)
    }

    /// A name that stays the same across edits, under which its time and memory are remembered.
    pub(crate) fn history_name(&self) -> String {
        [&self.label, self.kind.as_str(), self.gpu.as_deref().unwrap_or(""), &self.subject]
            .join("\n")
    }
}

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It ran.
    Ran,
    /// Its result was in the store.
    Cached,
    /// Its result was in the remote cache.
    RemoteCached,
    /// It failed.
    Failed,
    /// It ran on a remote executor.
    RemoteRan,
}

/// What a step cost in this build. An outer action's figures leave out its nested steps' CPU and
/// memory. A cached step costs nothing.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Usage {
    /// From start to end, without the wait for a free core.
    pub wall: Duration,
    /// CPU time.
    pub cpu: Duration,
    /// The most bytes that its processes were seen to hold together, or that its largest one
    /// held. It is zero for work inside hbuild.
    pub peak_rss: u64,
}

impl Usage {
    /// What a sandbox used. The wall time is the caller's to add.
    pub(crate) fn of(outcome: &hbuild_sandbox::Outcome) -> Self {
        Self { cpu: outcome.cpu, peak_rss: outcome.peak_rss, ..Self::default() }
    }
}

/// The outputs of an action.
#[derive(Clone, Copy, Debug)]
pub struct Yield<'a> {
    /// The action's key.
    pub key: Digest,
    /// Whether it ran, or where they were found.
    pub status: Status,
    /// Whether it is a compiler's step inside another action.
    pub is_nested: bool,
    /// What it made, by path.
    pub outputs: &'a BTreeMap<String, Entry>,
}

/// A fact about a step, for explaining the build. It can come before or after the step's end.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Note<'a> {
    /// Its key, and the toolchain in its input tree.
    Key(Digest, Option<Digest>),
    /// The ids of the steps whose outputs are among its inputs.
    Needs(&'a [u64]),
    /// What the hashes in its key stand for.
    Pins(&'a [Material]),
    /// The blob of what it printed.
    Printed(Digest),
    /// It failed. These are its log, and the folder in which its files are kept.
    Failure(&'a Path, Option<&'a Path>),
    /// It is running, and holds these bytes.
    Memory(u64),
    /// It called a compiler, with these arguments in this folder. See [`crate::Engine::repeat`].
    Call(&'a [String], &'a str),
    /// It would run, but this is a dry run.
    Missed,
    /// It runs on this worker of a remote executor, or no longer does. This comes before its end.
    Worker(Option<&'a str>),
    /// It was meant for a remote executor, and runs here for this reason. This comes before its end.
    FellBack(&'a str),
    /// It is a compiler call that runs uncached, for this reason. This comes before its end.
    Uncached(Uncacheable),
}

/// Hears of a build's progress, from many threads.
///
/// Every step is first counted by `expect`. One that runs is `started`, then `finished`; a cached
/// one is only `finished`. A step that is stopped, or whose inputs failed, is never `finished`.
pub trait Listener: Send + Sync {
    /// There are `count` more steps than were known.
    fn expect(&self, _count: usize) {}
    /// A step began to run.
    fn started(&self, _step: &Step) {}
    /// A started step was stopped before its end.
    fn abandoned(&self, _step: &Step) {}
    /// A step ended.
    fn finished(&self, _step: &Step, _status: Status, _usage: Usage) {}
    /// A step has outputs. Failures, tests and calls that no key describes have none.
    fn yielded(&self, _step: &Step, _what: Yield) {}
    /// Something more is known of a step.
    fn noted(&self, _step: &Step, _note: Note) {}
    /// The source at `path`, below its workspace or checkout, has been read.
    fn sourced(&self, _path: &Path, _entry: &Entry) {}
    /// The test of the target `label` has a result. If the build starts over, it gets another.
    fn tested(&self, _label: &str, _result: &TestResult) {}
    /// A node could not be built. The error is also among those that the build returns.
    fn failed(&self, _error: &Error) {}
    /// `bytes` more arrived from the network.
    fn downloaded(&self, _bytes: u64) {}
    /// `bytes` more went to a remote cache or executor.
    fn uploaded(&self, _bytes: u64) {}
    /// The build has ended, and waits for this many results to reach a remote cache.
    fn uploading(&self, _results: usize) {}
    /// Something that the user should know, though the build goes on.
    fn warn(&self, _message: &str) {}
    /// A rule's warning about its output, which belongs where the user reads how the build went.
    fn warn_in_summary(&self, message: &str) {
        self.warn(message);
    }
}

/// Ignores everything.
impl Listener for () {}
