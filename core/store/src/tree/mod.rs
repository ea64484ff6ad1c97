//! Immutable trees of files, named by digest.
//!
//! A tree holds names, contents, modes, symlinks and empty folders, and nothing else.
//! Names and paths are strings in the encoding of [`crate::text`].

mod mode;
pub mod path;
mod resolve;

use std::collections::BTreeMap;

use prost::Message;
use serde::{Deserialize, Serialize};

pub use mode::Mode;
pub(crate) use resolve::MAX_LINKS;
pub use resolve::{Resolution, resolve};

use crate::{Digest, reapi};

/// The deepest that folders may nest.
pub const MAX_DEPTH: usize = 256;
/// The longest name that Linux filesystems take, in bytes.
pub(crate) const MAX_NAME: usize = 255;

/// What a name in a tree stands for.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Entry {
    /// A regular file.
    File {
        /// Its content.
        digest: Digest,
        /// Whether it can be run.
        executable: bool,
        /// Its mode, unless that is the usual one. It agrees with `executable`.
        mode: Option<Mode>,
        /// In a sandbox, a file looks newer than its neighbours of a lower generation. A patch
        /// raises it, so that make sees the change. Otherwise it is zero.
        generation: u16,
    },
    /// A symlink, with its target.
    Symlink(String),
    /// A folder, by the digest of its [`Directory`].
    Dir(Digest),
}

impl Entry {
    /// A file of generation zero, with the usual mode.
    pub fn file(digest: Digest, executable: bool) -> Self {
        Self::File { digest, executable, mode: None, generation: 0 }
    }

    /// A file of generation zero, with the mode in this `st_mode`.
    pub fn file_with_mode(digest: Digest, bits: u32) -> Self {
        let executable = bits & 0o100 != 0;
        Self::File { digest, executable, mode: Mode::of_file(bits), generation: 0 }
    }

    /// The file that the fields of a `FileNode` or an `OutputFile` describe.
    pub(crate) fn from_node(
        digest: Digest,
        executable: bool,
        node: Option<reapi::NodeProperties>,
    ) -> Self {
        let node = node.unwrap_or_default();
        let bits = node.unix_mode.unwrap_or(Mode::file_bits(None, executable));
        Self::File {
            digest,
            executable: bits & 0o100 != 0,
            mode: Mode::of_file(bits),
            generation: node.generation(),
        }
    }

    /// The blob of a file or a folder.
    pub fn digest(&self) -> Option<Digest> {
        match self {
            Self::File { digest, .. } | Self::Dir(digest) => Some(*digest),
            Self::Symlink(_) => None,
        }
    }

    /// "file", "symlink" or "folder", for messages.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::File { .. } => "file",
            Self::Symlink(_) => "symlink",
            Self::Dir(_) => "folder",
        }
    }
}

/// One folder of a tree.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directory {
    /// What it holds, by name.
    pub entries: BTreeMap<String, Entry>,
    /// Its own mode, unless that is the usual one.
    pub mode: Option<Mode>,
}

impl Directory {
    /// A folder with the usual mode.
    pub fn new(entries: BTreeMap<String, Entry>) -> Self {
        Self { entries, mode: None }
    }

    /// The canonical REAPI message.
    pub fn encode(&self) -> Vec<u8> {
        let mut message = reapi::Directory {
            node_properties: reapi::NodeProperties::new(self.mode.map(Mode::bits), 0),
            ..Default::default()
        };
        for (name, entry) in &self.entries {
            let name = name.clone();
            match entry {
                &Entry::File { digest, executable, mode, generation } => {
                    message.files.push(reapi::FileNode {
                        name,
                        digest: Some(digest.into()),
                        is_executable: executable,
                        node_properties: reapi::NodeProperties::new(
                            mode.map(Mode::bits),
                            generation,
                        ),
                    })
                }
                &Entry::Dir(digest) => message
                    .directories
                    .push(reapi::DirectoryNode { name, digest: Some(digest.into()) }),
                Entry::Symlink(target) => {
                    message.symlinks.push(reapi::Symlink { name, target: target.clone() })
                }
            }
        }
        message.encode_to_vec()
    }

    /// Reads a REAPI message. It refuses names that could lead out of the folder.
    pub fn decode(data: &[u8]) -> Option<Self> {
        let message = reapi::Directory::decode(data).ok()?;
        let mut entries = BTreeMap::new();
        let mut add = |name: String, entry| {
            (path::is_name(&name) && entries.insert(name, entry).is_none()).then_some(())
        };
        for file in message.files {
            let digest = reapi::digest(file.digest)?;
            add(file.name, Entry::from_node(digest, file.is_executable, file.node_properties))?;
        }
        for folder in message.directories {
            add(folder.name, Entry::Dir(reapi::digest(folder.digest)?))?;
        }
        for link in message.symlinks {
            add(link.name, Entry::Symlink(link.target))?;
        }
        let mode = message.node_properties.and_then(|node| Mode::of_folder(node.unix_mode?));
        Some(Self { entries, mode })
    }
}
