//! `hbuild.lock`: the files that each request came to. A build only reads it.

mod change;
pub mod fingerprint;
mod format;
#[cfg(test)]
mod fuzz;
mod request;
mod update;

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

pub use change::LockChange;
use hbuild_core::{Error, Result};
use request::Kind;
pub use request::Request;
pub use update::{LockOptions, update_lock};

use crate::date::Date;

/// The pins of a workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    entries: Vec<Entry>,
    /// The kinds of entry that a newer hbuild added. They do not stop a build, but would be lost
    /// by a rewrite.
    unknown: Vec<String>,
}

/// What one target's request came to, on one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    kind: Kind,
    label: String,
    architecture: String,
    /// The request's fingerprint.
    request: String,
    pins: Pins,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pins {
    /// One for each source or channel of the request, in its order.
    Packages(Vec<LockedSource>),
    Image(LockedImage),
    Recipe(LockedRecipe),
}

/// The sources of a PKGBUILD.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockedRecipe {
    /// Those that are fetched.
    pub inputs: Vec<LockedInput>,
    /// The names of those beside it that its rule does not list.
    pub local: Vec<String>,
}

/// A source of a PKGBUILD that is fetched.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct LockedInput {
    /// Of its file or folder.
    pub name: String,
    /// As the PKGBUILD has it.
    pub url: String,
    /// The fingerprint of all that the PKGBUILD says of it.
    pub asked: String,
    /// A file's `sha256`, or the object of each of a repository's refs.
    pub pins: BTreeMap<String, String>,
}

/// An image for one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedImage {
    /// The sha256 of its manifest.
    pub manifest: [u8; 32],
    /// Rules need it before anything is fetched.
    pub env: BTreeMap<String, String>,
    /// The lowest comes first.
    pub layers: Vec<Blob>,
}

/// A file of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blob {
    pub size: u64,
    pub sha256: [u8; 32],
}

/// The packages that were taken from one apt source or conda channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockedSource {
    pub repository: String,
    /// A channel has none.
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

impl Pins {
    pub fn sources(&self) -> &[LockedSource] {
        if let Self::Packages(sources) = self { sources } else { &[] }
    }

    pub fn inputs(&self) -> &[LockedInput] {
        if let Self::Recipe(recipe) = self { &recipe.inputs } else { &[] }
    }

    pub fn image(&self) -> Option<&LockedImage> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }
}

impl Entry {
    /// Entries with one slot take each other's place.
    fn slot(&self) -> (&str, &str, Kind) {
        (&self.label, &self.architecture, self.kind)
    }

    fn packages(&self) -> impl Iterator<Item = &Pin> {
        self.pins.sources().iter().flat_map(|source| &source.packages)
    }

    /// Whether it was made for `request`, whose fingerprint is given.
    fn answers(&self, request: &Request, fingerprint: &str) -> bool {
        self.request == fingerprint
            && (self.kind, self.architecture.as_str()) == (request.kind(), request.architecture())
            && self.pins.sources().len() == request.source_count()
    }
}

impl Lock {
    /// Reads the lock at `path`. A missing file is an empty lock.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(Self::read(path)?.as_deref(), path)
    }

    /// The bytes of the lock at `path`, if there is one.
    pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
        match fs_err::read(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            data => Ok(Some(data?)),
        }
    }

    /// Makes a lock of what [`Self::read`] gave for `path`.
    pub fn parse(data: Option<&[u8]>, path: &Path) -> Result<Self> {
        let lock = data.map(format::parse).transpose();
        Ok(lock.map_err(|error| error.context(path.display()))?.unwrap_or_default())
    }

    /// The text of a lock that holds only the pins of `requests`.
    pub fn excerpt(&self, requests: &[(String, Request)]) -> String {
        let is_wanted = |entry: &&Entry| {
            let slot = |(label, request): &'_ (String, Request)| {
                entry.slot() == (label, request.architecture(), request.kind())
            };
            requests.iter().any(slot)
        };
        let entries = self.entries.iter().filter(is_wanted).cloned().collect();
        format::render(&Self { entries, unknown: Vec::new() })
    }

    /// The sources that the PKGBUILD of `label` had when it was last locked.
    pub(crate) fn recipe(&self, label: &str, architecture: &str) -> Option<&LockedRecipe> {
        let slot = (label, architecture, Kind::Pkgbuild);
        self.entries.iter().find_map(|entry| match &entry.pins {
            Pins::Recipe(recipe) if entry.slot() == slot => Some(recipe),
            _ => None,
        })
    }

    /// The names of its local sources then, but for those that its rule listed.
    pub fn local_sources(&self, label: &str, architecture: &str) -> &[String] {
        self.recipe(label, architecture).map_or(&[], |recipe| &recipe.local)
    }

    /// The fetched sources of every PKGBUILD, with `label`'s first. The rest lend their pins, so
    /// that renaming a target moves none.
    pub(crate) fn all_inputs(&self, label: &str, architecture: &str) -> Vec<&LockedInput> {
        let all = self.entries.iter().flat_map(|entry| entry.pins.inputs());
        let own = self.recipe(label, architecture).into_iter().flat_map(|recipe| &recipe.inputs);
        own.chain(all).collect()
    }

    /// What `request` came to.
    pub(crate) fn pins(&self, label: &str, request: &Request) -> Result<&Pins> {
        let (fingerprint, architecture, kind) =
            (request.fingerprint()?, request.architecture(), request.kind());
        let is_its = |entry: &&Entry| entry.slot() == (label, architecture, kind);
        let mut entries = self.entries.iter().filter(is_its).peekable();
        let message = match (entries.peek(), kind) {
            (None, _) => format!("hbuild.lock has no pins for {label} on {architecture}"),
            (_, Kind::Oci) => {
                format!("the image of {label} has changed since hbuild.lock was written")
            }
            _ => format!(
                "the packages or sources of {label} have changed since hbuild.lock was written"
            ),
        };
        match entries.find(|entry| entry.answers(request, &fingerprint)) {
            Some(entry) => Ok(&entry.pins),
            None => Err(Error::input(message).with_hint("run `hbuild lock`")),
        }
    }
}
