//! The one stream of events that a build emits. The terminal, the report, the build log and JUnit
//! each read it as a [`Listener`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use hbuild_store::{Digest, Entry, Error, ErrorKind, Material};

use crate::Uncacheable;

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
    /// The folder of that file in its project, which tells files of one name apart. May be empty.
    pub folder: String,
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
            folder: String::new(),
        }
    }

    /// The first of `count` fresh ids.
    pub fn reserve(count: usize) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        NEXT.fetch_add(count as u64, Ordering::Relaxed)
    }

    /// Its subject, after its folder.
    pub fn path(&self) -> String {
        Self::path_of(&self.folder, &self.subject)
    }

    /// The [path](Self::path) of a step with this `folder`, which may be empty, and `subject`.
    pub fn path_of(folder: &str, subject: &str) -> String {
        let slash = if folder.is_empty() { "" } else { "/" };
        format!("{folder}{slash}{subject}")
    }

    /// Its name in a sentence, such as `device-link of a.o for gfx90a`.
    pub fn title(&self) -> String {
        let subject = Some(self.path()).filter(|subject| !subject.is_empty());
        let subject = subject.map(|subject| format!(" of {subject}")).unwrap_or_default();
        let gpu = self.gpu.as_ref().map(|gpu| format!(" for {gpu}")).unwrap_or_default();
        format!("{}{subject}{gpu}", self.kind)
    }

    /// A name that stays the same across edits, under which its time and memory are remembered.
    pub fn lasting_name(&self) -> String {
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

/// How far the make or ninja inside an action says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It counts its jobs.
    Jobs {
        /// Those that have ended.
        done: usize,
        /// All that it is going to run.
        total: usize,
    },
    /// It gives a percentage, as CMake's Makefiles do.
    Percent(usize),
}

/// What came of a test.
#[derive(Clone, Debug)]
pub struct TestResult {
    /// How it ended.
    pub ending: TestEnding,
    /// How long it ran in this build.
    pub wall: Duration,
    /// What it printed. Of more than 64 KiB, the middle is left out.
    pub output: Vec<u8>,
    /// The blob of all that it printed.
    pub log: Option<Digest>,
    /// The GPUs and the driver that it had.
    pub device: Option<String>,
}

/// How a test ended.
#[derive(Clone, Debug)]
pub enum TestEnding {
    /// It passed, now or in a cache.
    Passed(Status),
    /// It failed. The error is also among those that the build returns.
    Failed(Error),
    /// It could not be tried, for this reason.
    Skipped(String),
}

/// Something that happened in a build.
///
/// Every step is first counted by `Expected`. One that runs is `Started`, then `Finished`; a cached
/// one is only `Finished`. A step that is stopped, or whose inputs failed, is never `Finished`.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// There are this many more steps than were known.
    Expected(usize),
    /// Something happened to a step, or is now known of it.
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
        /// What came of it.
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
    /// The host has been tried, and actions run in this sandbox.
    Sandbox {
        /// What confines them.
        mechanism: hbuild_sandbox::Mechanism,
        /// Whether the user has named it.
        was_asked_for: bool,
    },
    /// Something that the user should know, though the build goes on.
    Warning(&'a str),
    /// A rule's warning about its output, which belongs where the user reads how the build went.
    RuleWarning(&'a str),
    /// A compiler's warning about a file of the user's, with its path on the host. It may come again.
    CompilerWarning(&'a str),
    /// Compilers have warned of other files in an action, such as fetched ones.
    WarningsElsewhere {
        /// The action's target.
        label: &'a str,
        /// The blob that lists its warnings, by which a repeated event can be told.
        list: Digest,
        /// How many there are.
        count: usize,
    },
    /// A compiler call was not split by GPU target, because of this flag or file.
    StayedWhole(&'a str),
}

/// An event of one step. Those that only give facts about it can come before or after its end.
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
        /// That key.
        key: Digest,
        /// The toolchain in its input tree.
        toolchain: Option<Digest>,
    },
    /// It is an action of the graph that has run, and this blob is its [list of paths](crate::observed::PathList).
    Read(Digest),
    /// The ids of the steps whose outputs are among its inputs.
    Needs(&'a [u64]),
    /// What the hashes in its key stand for.
    Pins(&'a [Material]),
    /// The blob of what it printed.
    Printed(Digest),
    /// It is an action that runs on this machine, and has just printed this.
    Output(&'a [u8]),
    /// The build inside it has come this far.
    Progress(Progress),
    /// A compiler call inside it has failed with an error that no earlier one had.
    CallFailed {
        /// The step that failed, as in `device-compile of a.hip for gfx90a`.
        name: &'a str,
        /// The start of its diagnostics.
        output: &'a str,
    },
    /// It failed, or was stopped.
    Failure {
        /// The file with all that it printed.
        log: &'a Path,
        /// The folder in which its files are kept.
        files: Option<&'a Path>,
    },
    /// It is running, and holds these bytes.
    Memory(u64),
    /// It called a compiler. Only the actions that a build is told to repeat say so.
    Call {
        /// The program and its arguments.
        args: &'a [String],
        /// The working directory.
        cwd: &'a str,
    },
    /// One of those calls has read a file in a folder that it can write, such as a generated header.
    CallRead {
        /// The file's path.
        at: &'a str,
        /// Its content, which is in the store.
        file: &'a Entry,
    },
    /// It would run, but this is a dry run.
    Missed,
    /// It runs on this worker of a remote executor, or no longer does. This comes before its end.
    Worker(Option<&'a str>),
    /// It was meant for a remote executor, and runs here for this reason. This comes before its end.
    FellBack(&'a str),
    /// It is a compiler call that runs uncached, for this reason and perhaps because of this file. This
    /// comes before its end.
    Uncached(Uncacheable, Option<&'a str>),
}

/// Reads a build's events, which come from many threads.
pub trait Listener: Send + Sync {
    /// Takes one event.
    fn on(&self, event: Event<'_>);

    /// Short for [`Event::Step`].
    fn step(&self, step: &Step, event: StepEvent<'_>) {
        self.on(Event::Step(step, event));
    }

    /// Short for [`Event::Warning`].
    fn warn(&self, message: &str) {
        self.on(Event::Warning(message));
    }

    /// Short for [`Event::Downloaded`].
    fn downloaded(&self, bytes: u64) {
        self.on(Event::Downloaded(bytes));
    }

    /// Short for [`Event::Uploaded`].
    fn uploaded(&self, bytes: u64) {
        self.on(Event::Uploaded(bytes));
    }
}

/// Ignores everything.
impl Listener for () {
    fn on(&self, _: Event<'_>) {}
}

/// A step that has started. If this is dropped unfinished, the step was abandoned.
pub struct Running {
    listener: Arc<dyn Listener>,
    step: Option<Step>,
    since: Instant,
}

impl Running {
    /// Tells `listener` that `step` has started.
    pub fn start(listener: &Arc<dyn Listener>, step: &Step) -> Self {
        listener.step(step, StepEvent::Started);
        Self { listener: listener.clone(), step: Some(step.clone()), since: Instant::now() }
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }

    /// Tells the listener of the end.
    pub fn finish(mut self, status: Status, usage: Usage) {
        // A remote executor may say late that a step has started.
        let wall = self.elapsed().max(usage.wall);
        if let Some(step) = self.step.take() {
            self.listener.step(&step, StepEvent::Finished(status, Usage { wall, ..usage }));
        }
    }

    /// Ends the step over `error`, which it passes on. One that was stopped, or met a damaged store,
    /// has not failed: it was only abandoned.
    pub fn fail(self, error: Error, usage: Usage) -> Error {
        if !matches!(error.kind, ErrorKind::Stopped | ErrorKind::Damaged) {
            self.finish(Status::Failed, usage);
        }
        error
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(step) = &self.step {
            self.listener.step(step, StepEvent::Abandoned);
        }
    }
}
