//! What a build takes from outside its workspace.

use serde::{Deserialize, Serialize};

/// A pinned input.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Material {
    /// What sort of thing it is.
    pub kind: MaterialKind,
    /// A package's name, or else a file's or a repository's.
    pub name: String,
    /// A package's version. It is empty for the rest.
    pub version: String,
    /// Where the recipe says that it is, without credentials.
    pub location: String,
    /// In hexadecimal: a commit's id, or else the file's SHA-256.
    pub hash: String,
}

/// The sorts of [`Material`].
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum MaterialKind {
    /// A downloaded file.
    File,
    /// A git commit.
    Commit,
    /// A Debian package.
    Deb,
    /// A conda package.
    Conda,
    /// A pacman package.
    Pacman,
    /// A layer of an image.
    Layer,
}
