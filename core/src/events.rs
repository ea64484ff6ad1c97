//! What a build tells its front end while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::{Digest, Entry, Error, TestResult};

/// One action that is looked up or run, nested or not.
#[derive(Clone, Debug)]
pub struct Step {
    /// Unique within this process.
    pub id: u64,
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
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            label,
            kind: kind.into(),
            gpu: None,
            subject: subject.into(),
        }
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
}

/// What a step cost in this build. An outer action's figures leave out its nested steps' CPU and
/// memory. A cached step costs nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// From start to end, without the wait for a free core.
    pub wall: Duration,
    /// CPU time.
    pub cpu: Duration,
    /// The peak resident memory of its largest process in bytes, or zero for work inside hbuild.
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
    /// The test of the target `label` has a result. If the build starts over, it gets another.
    fn tested(&self, _label: &str, _result: &TestResult) {}
    /// A node could not be built. The error is also among those that the build returns.
    fn failed(&self, _error: &Error) {}
    /// `bytes` more arrived from the network.
    fn downloaded(&self, _bytes: u64) {}
    /// `bytes` more went to a remote cache.
    fn uploaded(&self, _bytes: u64) {}
    /// The build has ended, and waits for this many results to reach a remote cache.
    fn uploading(&self, _results: usize) {}
    /// Something that the user should know, though the build goes on.
    fn warn(&self, _message: &str) {}
}

/// Ignores everything.
impl Listener for () {}
