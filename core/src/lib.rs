//! Digests, trees, the store, actions and the scheduler.
//!
//! A front end describes work as a [`Graph`] and hands it to an [`Engine`]. This crate knows no
//! build language, network protocol or terminal.

pub mod action;
mod digest;
mod engine;
mod error;
mod events;
pub mod farm;
mod gitignore;
mod gpu;
mod graph;
pub mod lfs;
mod material;
mod memo;
pub mod nested;
mod parallel;
mod reapi;
mod sharing;
mod store;
pub mod text;
pub mod tree;

pub use digest::{Digest, DigestFunction, Hasher};
pub use engine::{
    Built, Engine, Goal, Isolation, Launch, Options, Task, TaskContext, TaskCost, TestEnding,
    TestResult, Visited,
};
pub use error::{Details, Error, ErrorKind, Result, suggest};
pub use events::{Event, Listener, Note, Status, Step, StepEvent, Usage, Yield};
pub use gitignore::{Filter, Ignore, IgnoreFiles};
pub use gpu::Vendor;
pub use graph::{Graph, NodeId, Offload, Op, Run, Source, Test};
pub use material::{Material, MaterialKind};
pub use memo::Memo;
pub use sharing::{PublicKey, RemoteCache, SecretKey, Sharing, Verdict};
pub use store::{Incoming, Scratch, Store, upkeep};
pub use tree::{Directory, Entry, TreeEditor};
