//! What analysis can find out about one path of the workspace.

use std::collections::BTreeMap;
use std::path::Path;

use hbuild_core::{Digest, DigestFunction, Result};
use serde::{Deserialize, Serialize};

/// An entry of a folder.
pub struct Child {
    pub name: String,
    /// A symlink is never a folder.
    pub is_folder: bool,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Observation {
    /// What is there, following symlinks.
    Kind(Kind),
    /// The names in a folder, unless it cannot be listed.
    Listing(Option<Digest>),
    /// Those of them that are not ignored.
    Sources(Option<Digest>),
    /// Whether a folder holds only what is ignored.
    AllIgnored(bool),
    /// The bytes of a file, unless it cannot be read.
    Content(Option<Digest>),
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Missing,
    File,
    Folder,
    /// Also a symlink that leads nowhere.
    Other,
}

/// Collects observations. If a path changes during analysis, both of its observations are kept,
/// so that no later state of the workspace matches and the analysis is not reused.
#[derive(Default)]
pub struct Recorder {
    kinds: BTreeMap<String, Kind>,
    others: Vec<(String, Observation)>,
}

impl Recorder {
    /// What is at `path`. `find` is called only the first time.
    pub fn kind(&mut self, path: &str, find: impl FnOnce() -> Kind) -> Kind {
        match self.kinds.get(path) {
            Some(kind) => *kind,
            None => *self.kinds.entry(path.to_owned()).or_insert_with(find),
        }
    }

    pub fn add(&mut self, path: &str, answer: Observation) {
        self.others.push((path.to_owned(), answer));
    }

    pub fn finish(mut self) -> Vec<(String, Observation)> {
        self.others.sort_unstable();
        self.others.dedup();
        self.others
            .extend(self.kinds.into_iter().map(|(path, kind)| (path, Observation::Kind(kind))));
        self.others
    }
}

/// The digest of a listing, unless it failed.
pub fn listing_digest(children: &Result<Vec<Child>>) -> Option<Digest> {
    let mut names = Vec::new();
    for child in children.as_ref().ok()? {
        names.extend(child.name.as_bytes());
        names.extend(if child.is_folder { &b"/\0"[..] } else { b"\0" });
    }
    Some(DigestFunction::Blake3.hash(&names))
}

impl Observation {
    pub fn content(bytes: Option<&[u8]>) -> Self {
        Self::Content(bytes.map(|bytes| DigestFunction::Blake3.hash(bytes)))
    }
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            Ok(found) if found.is_file() => Self::File,
            Ok(found) if found.is_dir() => Self::Folder,
            Err(_) if path.symlink_metadata().is_err() => Self::Missing,
            _ => Self::Other,
        }
    }
}
