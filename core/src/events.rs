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

/// Something that happened in a build.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// There are this many more steps than were known.
    Expected(usize),
    /// Something happened to one step.
    Step(&'a Step, StepEvent<'a>),
    /// A source has been read.
    SourceRead {
        /// Its path below its workspace or checkout.
        path: &'a Path,
        /// Its content.
        entry: &'a Entry,
    },
    /// A test has a result. If the build starts over, it gets another.
    Tested {
        /// The test's target.
        label: &'a str,
        /// How it ended.
        result: &'a TestResult,
    },
    /// A node could not be built. The error is also among those that the build returns.
    Failed(&'a Error),
    /// This many more bytes arrived from the network.
    Downloaded(u64),
    /// This many more bytes went to a remote cache or executor.
    Uploaded(u64),
    /// The build has ended, and waits for this many results to reach a remote cache.
    UploadsPending(usize),
    /// Something that the user should know now, though the build goes on.
    Warning(&'a str),
    /// A rule's warning about its output, which belongs in the summary of the build.
    RuleWarning(&'a str),
}

/// Something that happened to a step.
///
/// Every step is first counted by [`Event::Expected`]. One that runs is `Started`, then `Finished`;
/// a cached one is only `Finished`. One that is stopped, or whose inputs failed, is never `Finished`.
/// `Key`, `Needs`, `Pins`, `Outputs` and `Printed` can come before or after `Finished`.
#[derive(Clone, Copy, Debug)]
pub enum StepEvent<'a> {
    /// It began to run.
    Started,
    /// It had started, and was stopped before its end.
    Abandoned,
    /// It ended.
    Finished(Status, Usage),
    /// It has outputs. Failures, tests and calls that no key describes have none.
    Outputs {
        /// The action's key.
        key: Digest,
        /// Whether it ran, or where they were found.
        status: Status,
        /// Whether it is a compiler's step inside another action.
        is_nested: bool,
        /// What it made, by path.
        outputs: &'a BTreeMap<String, Entry>,
    },
    /// Its key is known.
    Key {
        /// The digest of its action.
        key: Digest,
        /// The toolchain in its input tree.
        toolchain: Option<Digest>,
    },
    /// The ids of the steps whose outputs are among its inputs.
    Needs(&'a [u64]),
    /// What the hashes in its key stand for.
    Pins(&'a [Material]),
    /// The blob of what it printed.
    Printed(Digest),
    /// It failed.
    Failure {
        /// The file that holds what it printed.
        log: &'a Path,
        /// The folder in which its files are kept.
        files: Option<&'a Path>,
    },
    /// It is running, and holds these bytes.
    Memory(u64),
    /// It called a compiler. Only a target that the engine was told to repeat reports its calls.
    Call {
        /// The compiler and its arguments.
        args: &'a [String],
        /// The folder of the call, in the sandbox.
        cwd: &'a str,
    },
    /// It would run, but this is a dry run.
    Missed,
    /// It runs on this worker of a remote executor, or no longer does. This comes before its end.
    Worker(Option<&'a str>),
    /// It was meant for a remote executor, and runs here for this reason. This comes before its end.
    FellBack(&'a str),
    /// It is a compiler call that runs uncached, for this reason. This comes before its end.
    Uncached(Uncacheable),
}

/// Reads a build's events, which come from many threads. Implement only [`Self::on`].
pub trait Listener: Send + Sync {
    /// Takes one event.
    fn on(&self, event: Event<'_>);

    /// Sends [`Event::Step`].
    fn step(&self, step: &Step, event: StepEvent<'_>) {
        self.on(Event::Step(step, event));
    }

    /// Sends [`Event::Warning`].
    fn warn(&self, message: &str) {
        self.on(Event::Warning(message));
    }

    /// Sends [`Event::Downloaded`].
    fn downloaded(&self, bytes: u64) {
        self.on(Event::Downloaded(bytes));
    }

    /// Sends [`Event::Uploaded`].
    fn uploaded(&self, bytes: u64) {
        self.on(Event::Uploaded(bytes));
    }

    // The rest, with `Note` and `Yield`, are for this crate's own call sites only.

    /// Sends [`Event::Expected`].
    fn expect(&self, count: usize) {
        self.on(Event::Expected(count));
    }
    /// Sends [`StepEvent::Started`].
    fn started(&self, step: &Step) {
        self.step(step, StepEvent::Started);
    }
    /// Sends [`StepEvent::Abandoned`].
    fn abandoned(&self, step: &Step) {
        self.step(step, StepEvent::Abandoned);
    }
    /// Sends [`StepEvent::Finished`].
    fn finished(&self, step: &Step, status: Status, usage: Usage) {
        self.step(step, StepEvent::Finished(status, usage));
    }
    /// Sends [`StepEvent::Outputs`].
    fn yielded(&self, step: &Step, Yield { key, status, is_nested, outputs }: Yield) {
        self.step(step, StepEvent::Outputs { key, status, is_nested, outputs });
    }
    /// Sends the [`StepEvent`] of the same name as `note`.
    fn noted(&self, step: &Step, note: Note) {
        let event = match note {
            Note::Key(key, toolchain) => StepEvent::Key { key, toolchain },
            Note::Needs(ids) => StepEvent::Needs(ids),
            Note::Pins(materials) => StepEvent::Pins(materials),
            Note::Printed(blob) => StepEvent::Printed(blob),
            Note::Failure(log, files) => StepEvent::Failure { log, files },
            Note::Memory(bytes) => StepEvent::Memory(bytes),
            Note::Call(args, cwd) => StepEvent::Call { args, cwd },
            Note::Missed => StepEvent::Missed,
            Note::Worker(worker) => StepEvent::Worker(worker),
            Note::FellBack(why) => StepEvent::FellBack(why),
            Note::Uncached(why) => StepEvent::Uncached(why),
        };
        self.step(step, event);
    }
    /// Sends [`Event::SourceRead`].
    fn sourced(&self, path: &Path, entry: &Entry) {
        self.on(Event::SourceRead { path, entry });
    }
    /// Sends [`Event::Tested`].
    fn tested(&self, label: &str, result: &TestResult) {
        self.on(Event::Tested { label, result });
    }
    /// Sends [`Event::Failed`].
    fn failed(&self, error: &Error) {
        self.on(Event::Failed(error));
    }
    /// Sends [`Event::UploadsPending`].
    fn uploading(&self, results: usize) {
        self.on(Event::UploadsPending(results));
    }
    /// Sends [`Event::RuleWarning`].
    fn warn_in_summary(&self, message: &str) {
        self.on(Event::RuleWarning(message));
    }
}

/// Ignores everything.
impl Listener for () {
    fn on(&self, _: Event<'_>) {}
}
