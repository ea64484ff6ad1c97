//! `hbuild.lock`: the files that each request came to. A build only reads it.

mod format;
mod update;

use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use hbuild_core::{Error, Result};
pub use update::{LockChange, LockOptions, update_lock};

use crate::AptRequest;
use crate::date::Date;

/// The pins of a workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    apt: Vec<AptEntry>,
    /// The kinds of entry that a newer hbuild added. They do not stop a build, but would be lost
    /// by a rewrite.
    unknown: Vec<String>,
}

/// What one target's request came to, on one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
struct AptEntry {
    label: String,
    architecture: String,
    /// The request's fingerprint.
    request: String,
    /// One for each source of the request, in its order.
    sources: Vec<LockedSource>,
}

/// The packages that were taken from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedSource {
    pub repository: String,
    pub suite: String,
    /// When its index was published, which says where in the snapshot archive to look.
    pub date: Option<Date>,
    pub packages: Vec<Pin>,
}

/// One package's file. It displays as its name and version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub name: String,
    pub version: String,
    /// Below the repository's root.
    pub path: String,
    pub size: u64,
    pub sha256: [u8; 32],
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

impl AptEntry {
    fn pins(&self) -> impl Iterator<Item = &Pin> {
        self.sources.iter().flat_map(|source| &source.packages)
    }

    /// Whether it was made for `request`, whose fingerprint is given.
    fn answers(&self, request: &AptRequest, fingerprint: &str) -> bool {
        self.request == fingerprint
            && self.architecture == request.architecture
            && self.sources.len() == request.sources.len()
    }
}

impl Lock {
    /// Reads the lock at `path`. A missing file is an empty lock.
    pub fn load(path: &Path) -> Result<Self> {
        match fs_err::read(path) {
            Ok(data) => format::parse(&data).map_err(|error| error.context(path.display())),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Self::default()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// The pins of each source of `request`.
    pub(crate) fn apt_sources(&self, label: &str, request: &AptRequest) -> Result<&[LockedSource]> {
        let (fingerprint, architecture) = (request.fingerprint()?, &request.architecture);
        let mut entries = self
            .apt
            .iter()
            .filter(|entry| entry.label == label && entry.architecture == *architecture)
            .peekable();
        let message = match entries.peek() {
            Some(_) => format!(
                "the packages or sources of {label} have changed since hbuild.lock was written"
            ),
            None => format!("hbuild.lock has no pins for {label} on {architecture}"),
        };
        match entries.find(|entry| entry.answers(request, &fingerprint)) {
            Some(entry) => Ok(&entry.sources),
            None => Err(Error::input(message).with_hint("run `hbuild lock`")),
        }
    }
}
