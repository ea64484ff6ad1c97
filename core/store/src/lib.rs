//! Digests, trees, actions and errors, and the local store that holds them.
//!
//! Every call here blocks, and touches the local disk at most. This crate knows no network, no
//! async runtime and no trust.

pub mod action;
pub mod analyses;
pub mod completeness;
mod digest;
mod editor;
mod error;
pub mod files;
pub mod gc;
mod gitignore;
mod growth;
pub mod import;
pub mod index;
mod leases;
pub mod lfs;
mod material;
pub mod materialize;
pub mod parallel;
pub mod reapi;
mod scratch;
pub mod stamps;
mod store;
pub mod text;
pub mod tree;

pub use digest::{Digest, DigestFunction, Hasher};
pub use editor::TreeEditor;
pub use error::{Details, Error, ErrorKind, Result, suggest};
pub use gitignore::{Filter, Ignore, IgnoreFiles, read_git_index};
pub use import::Source;
pub use material::{Material, MaterialKind};
pub use parallel::lock;
pub use scratch::Scratch;
pub use store::{Clock, Incoming, Reader, Store};
pub use tree::{Directory, Entry};
