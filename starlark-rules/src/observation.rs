//! What analysis can find out about one path of the workspace.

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
    /// The state of the git checkout whose top folder it is, if it is one.
    Checkout(Option<Digest>),
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Missing,
    File,
    Folder,
    /// Also a symlink that leads nowhere.
    Other,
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
