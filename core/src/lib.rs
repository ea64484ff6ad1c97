//! Builds graphs of actions, through a cache.
//!
//! A front end describes work as a [`Graph`] and hands it to an [`Engine`]. Every action of that graph,
//! and every compiler call inside one, then has the same life, which is written in `lifecycle`. This
//! crate knows no build language, compiler, network protocol or terminal.
//!
//! It re-exports what its users need of `hbuild-store` and `hbuild-exec`.

mod analysis_cache;
mod cache;
mod develop;
mod edits;
mod engine;
mod excerpt;
mod graph;
mod lifecycle;
pub mod nested;
mod options;
pub mod remote_api;
pub mod remote_exec;
mod task;

pub use analysis_cache::CachedAnalysis;
pub use cache::{ActionCache, PublicKey, SecretKey, Trust, Verdict};
pub use develop::{BuildFiles, DevelopSession};
pub use edits::Edits;
pub use engine::{Built, Engine, EngineParts, Goal};
pub use graph::{Develop, EnvIf, Graph, NodeId, Offload, Op, Run, SourceMap, Test};
pub use hbuild_exec::events::{
    Event, Listener, Progress, Status, Step, StepEvent, TestEnding, TestResult, Usage,
};
pub use hbuild_exec::gpu::Vendor;
pub use hbuild_exec::{Console, Launch, PastStep, SandboxChoice, observed, own_streams};
pub use hbuild_store::action::UploadPolicy;
pub use hbuild_store::{
    Details, Digest, DigestFunction, Directory, Entry, Error, ErrorKind, Filter, Hasher, Ignore,
    IgnoreFiles, Incoming, Material, MaterialKind, Result, Scratch, Source, Store, TreeEditor,
    action, analyses, gc, import, lfs, lock, materialize, read_git_index, suggest, text, tree,
};
pub use options::Options;
pub use task::{Task, TaskContext, TaskCost};
