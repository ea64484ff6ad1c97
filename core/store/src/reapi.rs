//! The messages of the Remote Execution API, version 2, that the store holds.
//!
//! Only the fields that hbuild uses are declared. Their encodings are cache keys and a disk format.
#![allow(missing_docs, reason = "the API's specification documents each message and field")]

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Digest {
    #[prost(string, tag = "1")]
    pub hash: String,
    #[prost(int64, tag = "2")]
    pub size_bytes: i64,
}

impl From<crate::Digest> for Digest {
    fn from(digest: crate::Digest) -> Self {
        Self { hash: digest.to_string(), size_bytes: digest.size as i64 }
    }
}

/// Our digest for a message's, if that is present and well formed.
pub fn digest(message: Option<Digest>) -> Option<crate::Digest> {
    let message = message?;
    let hash = crate::digest::parse_hash(&message.hash)?;
    Some(crate::Digest { hash, size: message.size_bytes.try_into().ok()? })
}

/// `Platform.Property`, `NodeProperty` and `Command.EnvironmentVariable` all have this shape.
#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// `Platform`.
#[derive(Clone, PartialEq, Message)]
pub struct Properties {
    #[prost(message, repeated, tag = "1")]
    pub properties: Vec<Pair>,
}

const GENERATION: &str = "hbuild.generation";

#[derive(Clone, PartialEq, Message)]
pub struct NodeProperties {
    #[prost(message, repeated, tag = "1")]
    pub properties: Vec<Pair>,
    #[prost(message, optional, tag = "3")]
    pub unix_mode: Option<u32>,
}

impl NodeProperties {
    /// Those of a file or folder, if there is anything to say.
    pub fn new(unix_mode: Option<u32>, generation: u16) -> Option<Self> {
        let pair = || Pair { name: GENERATION.to_owned(), value: generation.to_string() };
        let properties = (generation > 0).then(pair).into_iter().collect();
        Some(Self { properties, unix_mode }).filter(|node| *node != Self::default())
    }

    pub fn generation(&self) -> u16 {
        let pair = self.properties.iter().find(|pair| pair.name == GENERATION);
        pair.and_then(|pair| pair.value.parse().ok()).unwrap_or(0)
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Directory {
    #[prost(message, repeated, tag = "1")]
    pub files: Vec<FileNode>,
    #[prost(message, repeated, tag = "2")]
    pub directories: Vec<DirectoryNode>,
    #[prost(message, repeated, tag = "3")]
    pub symlinks: Vec<Symlink>,
    #[prost(message, optional, tag = "5")]
    pub node_properties: Option<NodeProperties>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FileNode {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub digest: Option<Digest>,
    #[prost(bool, tag = "4")]
    pub is_executable: bool,
    #[prost(message, optional, tag = "6")]
    pub node_properties: Option<NodeProperties>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DirectoryNode {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, optional, tag = "2")]
    pub digest: Option<Digest>,
}

/// `SymlinkNode` and `OutputSymlink` both have this shape.
#[derive(Clone, PartialEq, Message)]
pub struct Symlink {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub target: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Command {
    #[prost(string, repeated, tag = "1")]
    pub arguments: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub environment_variables: Vec<Pair>,
    #[prost(message, optional, tag = "5")]
    pub platform: Option<Properties>,
    #[prost(string, tag = "6")]
    pub working_directory: String,
    #[prost(string, repeated, tag = "7")]
    pub output_paths: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Duration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Action {
    #[prost(message, optional, tag = "1")]
    pub command_digest: Option<Digest>,
    #[prost(message, optional, tag = "2")]
    pub input_root_digest: Option<Digest>,
    #[prost(message, optional, tag = "6")]
    pub timeout: Option<Duration>,
    #[prost(bool, tag = "7")]
    pub do_not_cache: bool,
    #[prost(bytes, tag = "9")]
    pub salt: Vec<u8>,
    #[prost(message, optional, tag = "10")]
    pub platform: Option<Properties>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ActionResult {
    #[prost(message, repeated, tag = "2")]
    pub output_files: Vec<OutputFile>,
    #[prost(message, repeated, tag = "3")]
    pub output_directories: Vec<OutputDirectory>,
    #[prost(int32, tag = "4")]
    pub exit_code: i32,
    #[prost(message, optional, tag = "6")]
    pub stdout_digest: Option<Digest>,
    #[prost(message, optional, tag = "8")]
    pub stderr_digest: Option<Digest>,
    #[prost(message, optional, tag = "9")]
    pub execution_metadata: Option<Metadata>,
    #[prost(message, repeated, tag = "12")]
    pub output_symlinks: Vec<Symlink>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OutputFile {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(message, optional, tag = "2")]
    pub digest: Option<Digest>,
    #[prost(bool, tag = "4")]
    pub is_executable: bool,
    #[prost(message, optional, tag = "7")]
    pub node_properties: Option<NodeProperties>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OutputDirectory {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(message, optional, tag = "3")]
    pub tree_digest: Option<Digest>,
    #[prost(message, optional, tag = "5")]
    pub root_directory_digest: Option<Digest>,
}

/// Its folders stay encoded, since their bytes are what their digests name.
#[derive(Clone, PartialEq, Message)]
pub struct Tree {
    #[prost(bytes, optional, tag = "1")]
    pub root: Option<Vec<u8>>,
    #[prost(bytes, repeated, tag = "2")]
    pub children: Vec<Vec<u8>>,
}

/// `ExecutedActionMetadata`.
#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(message, repeated, tag = "11")]
    pub auxiliary_metadata: Vec<Any>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}
