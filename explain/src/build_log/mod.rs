//! The log that each build leaves in the store, so that it can be explained with no flag set
//! beforehand. Users know it as the journal.
//!
//! It holds each step's key. The actions, commands and trees behind the keys are in the store.

mod live;
mod log_store;
mod portable;
mod recorder;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use hbuild_core::{Digest, DigestFunction, Status, Step};
use serde::{Deserialize, Serialize, Serializer};

pub use self::live::{LiveLogs, RunningBuild};
pub use self::log_store::{LogStore, StoredLog};
pub use self::portable::PortableLog;
pub use self::recorder::{BuildInfo, Recorder};

/// Raised when a field goes away or changes its meaning.
const VERSION: u32 = 1;
/// The exit status of a build that a signal stopped.
pub const INTERRUPTED: u8 = 130;

/// One build.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct BuildLog {
    pub(crate) version: u32,
    /// When it ended, in seconds since 1970.
    pub(crate) time: u64,
    pub(crate) wall_ms: u64,
    /// hbuild's own.
    pub exit_status: u8,
    pub(crate) jobs: usize,
    pub(crate) is_sha256: bool,
    /// The targets that were asked for.
    pub(crate) targets: Vec<String>,
    /// The files and folders that were read, by their paths in the workspace.
    pub(crate) sources: BTreeMap<String, LoggedDigest>,
    /// Sorted by id, which puts an action after those that it needs, and before those inside it.
    pub steps: Vec<LoggedStep>,
}

/// A step that was found, or began to run.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct LoggedStep {
    pub(crate) id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent: Option<u64>,
    /// The target that it belongs to.
    pub label: String,
    pub(crate) kind: String,
    pub(crate) subject: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) folder: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gpu: Option<String>,
    /// How it ended.
    #[serde(rename = "fate")]
    pub status: StepStatus,
    /// Since the build began.
    pub(crate) start_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) wall_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) cpu_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub(crate) peak_rss_bytes: u64,
    /// The machine of a remote executor that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) worker: Option<String>,
    pub(crate) key: Option<LoggedDigest>,
    pub(crate) toolchain: Option<LoggedDigest>,
    /// For an action of the graph that ran, the blob that lists the paths which it asked about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read: Option<LoggedDigest>,
    /// The ids of the steps whose outputs it read. A nested step lists only those that ran.
    pub(crate) needs: Vec<u64>,
    pub(crate) outputs: Vec<LoggedDigest>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) pins: Vec<Pin>,
    /// The blob of what it printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<LoggedDigest>,
    /// The file that holds what it printed, if it failed or was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<String>,
    /// Where the files of its failure were kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) files: Option<String>,
}

/// What became of a step.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepStatus {
    /// It has a key, and nothing else yet.
    #[default]
    Waiting,
    /// It would run, but this is a dry run.
    Missed,
    /// It began and did not end.
    Stopped,
    /// It ran, here or on a remote executor.
    Ran,
    /// Its result was in the store.
    Cached,
    /// Its result was in the remote cache.
    RemoteCached,
    /// It failed.
    Failed,
}

/// What a hash in a key stands for.
#[derive(Clone, Deserialize, PartialEq, Eq, Serialize)]
pub(crate) struct Pin {
    pub name: String,
    pub version: String,
    pub hash: String,
}

/// A digest, written as `HASH/SIZE`.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct LoggedDigest(pub Digest);

impl BuildLog {
    /// Whether it is of this version, and in the order that its readers rely on.
    fn is_valid(&self) -> bool {
        self.version == VERSION && self.steps.is_sorted_by(|a, b| a.id < b.id)
    }

    pub(crate) fn function(&self) -> DigestFunction {
        if self.is_sha256 { DigestFunction::Sha256 } else { DigestFunction::Blake3 }
    }

    fn position(&self, id: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&id, |step| step.id).ok()
    }

    pub(crate) fn step(&self, id: u64) -> Option<&LoggedStep> {
        self.position(id).map(|at| &self.steps[at])
    }

    /// The steps that `step` needs.
    pub(crate) fn needs(&self, step: &LoggedStep) -> impl Iterator<Item = &LoggedStep> {
        step.needs.iter().filter_map(|id| self.step(*id))
    }

    /// The steps directly inside each one, by its id.
    pub(crate) fn children(&self) -> HashMap<u64, Vec<&LoggedStep>> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for step in &self.steps {
            step.parent.into_iter().for_each(|id| children.entry(id).or_default().push(step));
        }
        children
    }

    /// The steps of the targets that are `wanted`, with all that they need and all inside them.
    pub(crate) fn scope(&self, wanted: impl Fn(&str) -> bool) -> Vec<&LoggedStep> {
        let mut is_in: Vec<_> = self.steps.iter().map(|step| wanted(&step.label)).collect();
        for (at, step) in self.steps.iter().enumerate().rev() {
            for need in step.needs.iter().filter_map(|id| self.position(*id)) {
                is_in[need] |= is_in[at];
            }
        }
        for (at, step) in self.steps.iter().enumerate() {
            is_in[at] |= step.parent.and_then(|id| self.position(id)).is_some_and(|at| is_in[at]);
        }
        self.steps.iter().zip(is_in).filter_map(|(step, is_in)| is_in.then_some(step)).collect()
    }
}

impl LoggedStep {
    /// Its kind, and its GPU target if it has one.
    pub(crate) fn kind_and_gpu(&self) -> String {
        self.gpu.as_ref().map_or_else(|| self.kind.clone(), |gpu| format!("{} {gpu}", self.kind))
    }

    /// Its subject, after its folder.
    pub(crate) fn path(&self) -> String {
        Step::path_of(&self.folder, &self.subject)
    }

    /// Its name, as progress shows it.
    pub fn title(&self) -> String {
        format!("{} {} {}", self.label, self.kind_and_gpu(), self.path()).trim_end().to_owned()
    }

    /// Whether its title holds each word of `text`, after its label.
    pub fn is_called(&self, text: &str) -> bool {
        let title = self.title();
        let own = title.strip_prefix(&self.label).unwrap_or(&title);
        text.split_whitespace().all(|word| own.contains(word))
    }

    /// The file that holds what it printed, if it failed or was stopped.
    pub fn failure_log(&self) -> Option<PathBuf> {
        self.log.as_deref().map(|path| hbuild_core::text::decode(path).into())
    }
}

impl From<&Step> for LoggedStep {
    fn from(step: &Step) -> Self {
        let Step { id, parent, label, kind, subject, folder, gpu } = step.clone();
        Self { id, parent, label: label.to_string(), kind, subject, folder, gpu, ..Self::default() }
    }
}

impl StepStatus {
    /// Whether the step was in no cache.
    pub(crate) fn is_miss(self) -> bool {
        !matches!(self, Self::Waiting | Self::Cached | Self::RemoteCached)
    }

    /// How it is shown to users.
    pub fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Missed => "would run",
            Self::Stopped => "stopped",
            Self::Ran => "ran",
            Self::Cached => "cached",
            Self::RemoteCached => "remote-cached",
            Self::Failed => "failed",
        }
    }
}

impl From<Status> for StepStatus {
    fn from(status: Status) -> Self {
        match status {
            // The stored format has one word for both. A step that ran remotely has a `worker`.
            Status::Ran | Status::RemoteRan => Self::Ran,
            Status::Cached => Self::Cached,
            Status::RemoteCached => Self::RemoteCached,
            Status::Failed => Self::Failed,
        }
    }
}

impl Serialize for LoggedDigest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:?}", self.0))
    }
}

impl TryFrom<String> for LoggedDigest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Digest::parse(&text).map(Self).ok_or("expected a digest")
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
