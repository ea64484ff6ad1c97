//! What each build leaves in the store, so that it can be explained with no flag set beforehand.
//!
//! A journal holds only digests of what keys are made of. The messages themselves are in the store.

mod estimate;
mod portable;
mod recorder;
mod shelf;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use hbuild_core::{Digest, DigestFunction, Status};
use serde::{Deserialize, Serialize, Serializer};

pub use self::estimate::Estimate;
pub use self::portable::Portable;
pub use self::recorder::{Recorder, Setting};
pub use self::shelf::{Shelf, Shelved};

/// Raised when a field goes away or changes its meaning.
const VERSION: u32 = 1;

/// One build.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Journal {
    pub version: u32,
    /// When it ended, in seconds since 1970.
    pub time: u64,
    pub wall_ms: u64,
    pub exit_status: u8,
    pub jobs: usize,
    pub is_sha256: bool,
    /// The targets that were asked for.
    pub targets: Vec<String>,
    /// The files and folders that were read, by their paths in the workspace.
    pub sources: BTreeMap<String, Name>,
    /// By id, which puts an action after those that it needs, and before those inside it.
    pub steps: Vec<Action>,
}

/// A step that was found, or began to run.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Action {
    pub id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    pub label: String,
    pub kind: String,
    pub subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    pub fate: Fate,
    /// Since the build began.
    pub start_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub wall_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cpu_ms: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub peak_rss_bytes: u64,
    /// The machine of a remote executor that ran it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    pub key: Option<Name>,
    pub toolchain: Option<Name>,
    /// The ids of the steps whose outputs it read. Of a nested step's, only those that ran.
    pub needs: Vec<u64>,
    pub outputs: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<Name>,
    /// The log of its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// Where the files of its failure were kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
}

/// What became of a step.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It has a key, and nothing else yet.
    #[default]
    Waiting,
    /// It would run, but this is a dry run.
    Missed,
    /// It began and did not end.
    Stopped,
    Ran,
    Cached,
    RemoteCached,
    Failed,
}

/// What a hash in a key stands for.
#[derive(Clone, Deserialize, PartialEq, Eq, Serialize)]
pub struct Pin {
    pub name: String,
    pub version: String,
    pub hash: String,
}

/// A digest, written as `HASH/SIZE`.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Name(pub Digest);

impl Journal {
    pub fn function(&self) -> DigestFunction {
        if self.is_sha256 { DigestFunction::Sha256 } else { DigestFunction::Blake3 }
    }

    pub fn position(&self, id: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&id, |step| step.id).ok()
    }

    pub fn step(&self, id: u64) -> Option<&Action> {
        self.position(id).map(|at| &self.steps[at])
    }

    /// The steps that `step` needs.
    pub fn needs<'a>(&'a self, step: &'a Action) -> impl Iterator<Item = &'a Action> {
        step.needs.iter().filter_map(|id| self.step(*id))
    }

    /// The steps directly inside each one, by its id.
    pub fn children(&self) -> HashMap<u64, Vec<&Action>> {
        let mut children = HashMap::<_, Vec<_>>::new();
        for step in &self.steps {
            step.parent.into_iter().for_each(|id| children.entry(id).or_default().push(step));
        }
        children
    }

    /// The steps of the targets that are `wanted`, with all that they need and all inside them.
    pub fn scope(&self, wanted: impl Fn(&str) -> bool) -> Vec<&Action> {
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

impl Action {
    /// Its kind, and its GPU target if it has one.
    pub fn sort(&self) -> String {
        self.gpu.as_ref().map_or_else(|| self.kind.clone(), |gpu| format!("{} {gpu}", self.kind))
    }

    /// Its name, as progress shows it.
    pub fn title(&self) -> String {
        format!("{} {} {}", self.label, self.sort(), self.subject).trim_end().to_owned()
    }

    /// Its status, as the report has it.
    pub fn status(&self) -> &'static str {
        if self.fate == Fate::Ran && self.worker.is_some() {
            "remote-ran"
        } else {
            self.fate.word()
        }
    }

    pub fn log_path(&self) -> Option<PathBuf> {
        self.log.as_deref().map(|path| hbuild_core::text::decode(path).into())
    }
}

impl Fate {
    /// Whether the step was in no cache.
    pub fn is_miss(self) -> bool {
        !matches!(self, Self::Waiting | Self::Cached | Self::RemoteCached)
    }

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

impl From<Status> for Fate {
    fn from(status: Status) -> Self {
        match status {
            // Its worker tells them apart, and older versions can still read the journal.
            Status::Ran | Status::RemoteRan => Self::Ran,
            Status::Cached => Self::Cached,
            Status::RemoteCached => Self::RemoteCached,
            Status::Failed => Self::Failed,
        }
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:?}", self.0))
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Digest::parse(&text).map(Self).ok_or("expected a digest")
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}
