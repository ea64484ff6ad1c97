//! `hbuild.lock`: the files that each request resolved to. A build only reads it, and
//! [`crate::update`] writes it.

pub mod fingerprint;
pub mod format;
#[cfg(test)]
mod fuzz;

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::Path;

use hbuild_core::{Error, Result};

use crate::date::Date;

/// The architecture of an entry that holds for all.
pub const ANY_ARCHITECTURE: &str = "any";

/// The pins of a workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    pub(crate) entries: Vec<Entry>,
    /// The kinds of entry that a newer hbuild added. They do not stop a build, but would be lost
    /// by a rewrite.
    pub(crate) unknown: Vec<String>,
}

/// What one target's request resolved to, on one architecture.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub kind: Kind,
    pub label: String,
    pub architecture: String,
    /// The request's fingerprint.
    pub request: String,
    pub pins: Pins,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Apt,
    Cmake,
    Conda,
    Git,
    Oci,
    Pacman,
    Pkgbuild,
}

impl Kind {
    /// Its name in the lock.
    pub fn name(self) -> &'static str {
        match self {
            Self::Apt => "apt",
            Self::Cmake => "cmake",
            Self::Conda => "conda",
            Self::Git => "git",
            Self::Oci => "oci",
            Self::Pacman => "pacman",
            Self::Pkgbuild => "pkgbuild",
        }
    }
}

/// An entry's label, architecture and kind. A new entry replaces one with the same key.
pub type EntryKey<'a> = (&'a str, &'a str, Kind);

/// What the lock needs of any request to find its entry.
pub struct RequestId<'a> {
    pub kind: Kind,
    pub architecture: &'a str,
    /// How many sources or channels its entry has.
    pub source_count: usize,
    pub fingerprint: String,
}

impl<'a> RequestId<'a> {
    pub fn entry_key(&self, label: &'a str) -> EntryKey<'a> {
        (label, self.architecture, self.kind)
    }
}

/// Reads exactly 64 hexadecimal digits.
pub fn parse_sha256(text: &str) -> Option<[u8; 32]> {
    // The decoder would also take a leading `0x`.
    const_hex::decode_to_array(text).ok().filter(|_| text.len() == 64)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pins {
    /// One for each source or channel of the request, in its order.
    Packages(Vec<LockedSource>),
    Image(LockedImage),
    Recipe(LockedRecipe),
}

/// The sources of a PKGBUILD, the downloads of a CMake project, or the history of a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LockedRecipe {
    /// Those that are fetched.
    pub inputs: Vec<LockedInput>,
    /// The names of those beside it that its rule does not list.
    pub local: Vec<String>,
}

/// One of those that is fetched.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct LockedInput {
    /// Of its file or folder.
    pub name: String,
    /// As the recipe has it.
    pub url: String,
    /// All else that the recipe says of it, or a fingerprint of that.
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

    /// Each package with the position of its source, sorted by name.
    pub fn by_name(&self) -> Vec<(usize, &Pin)> {
        let mut all = Vec::new();
        for (position, source) in self.sources().iter().enumerate() {
            all.extend(source.packages.iter().map(|pin| (position, pin)));
        }
        all.sort_by_key(|(_, pin)| &pin.name);
        all
    }

    pub fn inputs(&self) -> &[LockedInput] {
        if let Self::Recipe(recipe) = self { &recipe.inputs } else { &[] }
    }

    pub fn image(&self) -> Option<&LockedImage> {
        if let Self::Image(image) = self { Some(image) } else { None }
    }
}

impl Entry {
    pub fn key(&self) -> EntryKey<'_> {
        (&self.label, &self.architecture, self.kind)
    }

    pub fn packages(&self) -> impl Iterator<Item = &Pin> {
        self.pins.sources().iter().flat_map(|source| &source.packages)
    }

    pub fn is_for(&self, request: &RequestId) -> bool {
        self.request == request.fingerprint
            && self.kind == request.kind
            && self.architecture == request.architecture
            && self.pins.sources().len() == request.source_count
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

    /// The sources that the PKGBUILD of `label` had when it was last locked.
    pub(crate) fn recipe(&self, label: &str, architecture: &str) -> Option<&LockedRecipe> {
        let key = (label, architecture, Kind::Pkgbuild);
        self.entries.iter().find_map(|entry| match &entry.pins {
            Pins::Recipe(recipe) if entry.key() == key => Some(recipe),
            _ => None,
        })
    }

    /// The inputs in the entry of this kind that `label` has for every architecture.
    pub(crate) fn inputs(&self, kind: Kind, label: &str) -> &[LockedInput] {
        let entry = self.entries.iter().find(|it| it.key() == (label, ANY_ARCHITECTURE, kind));
        entry.map_or(&[], |entry| entry.pins.inputs())
    }

    /// The names of its local sources then, but for those that its rule listed.
    pub fn local_sources(&self, label: &str, architecture: &str) -> &[String] {
        self.recipe(label, architecture).map_or(&[], |recipe| &recipe.local)
    }

    /// The fetched sources of every PKGBUILD, with `label`'s first. The others are included so that
    /// a renamed target keeps its pins.
    pub(crate) fn all_inputs(&self, label: &str, architecture: &str) -> Vec<&LockedInput> {
        let all = self.entries.iter().flat_map(|entry| entry.pins.inputs());
        let own = self.recipe(label, architecture).into_iter().flat_map(|recipe| &recipe.inputs);
        own.chain(all).collect()
    }

    /// The pins of `request`, or an error that says to run `hbuild lock`.
    pub(crate) fn pins(&self, label: &str, request: &RequestId) -> Result<&Pins> {
        let RequestId { architecture, kind, .. } = request;
        let key = request.entry_key(label);
        let mut entries = self.entries.iter().filter(|entry| entry.key() == key).peekable();
        let message = match (entries.peek(), kind) {
            (None, _) => format!("hbuild.lock has no pins for {label} on {architecture}"),
            (_, Kind::Oci) => {
                format!("the image of {label} has changed since hbuild.lock was written")
            }
            _ => format!(
                "the packages or sources of {label} have changed since hbuild.lock was written"
            ),
        };
        match entries.find(|entry| entry.is_for(request)) {
            Some(entry) => Ok(&entry.pins),
            None => Err(Error::input(message).with_hint("run `hbuild lock`")),
        }
    }
}
