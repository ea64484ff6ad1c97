//! How to build.

use std::collections::HashSet;

use hbuild_sandbox::{HostVariation, Mode as SandboxMode};
use hbuild_store::Digest;

/// How to build. Only `offload` can change a key.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many actions run at once, nested ones included.
    pub jobs: usize,
    /// The bytes that running actions may hold together.
    pub memory: u64,
    /// Whether to build what can be built after a failure.
    pub keep_going: bool,
    /// Which sandbox to use.
    pub sandbox: SandboxMode,
    /// Whether a rule without a toolchain may use the host's own tools. Its results have keys of their own.
    pub host_tools: bool,
    /// Whether compiler calls become cached steps. If not, only an action with `force_gpus` has any caught.
    pub offload: bool,
    /// Whether each miss ends with [`StepEvent::Missed`](hbuild_exec::events::StepEvent::Missed), so that
    /// nothing runs.
    pub dry_run: bool,
    /// Whether tests run though they have passed before.
    pub rerun_tests: bool,
    /// The keys of actions that run once more, though they are cached.
    pub rerun: HashSet<Digest>,
    /// The targets whose actions run though they are cached, if they can call compilers, and tell the
    /// listener of each call. Configure steps do not, and the calls can still be hits.
    pub repeat: HashSet<String>,
    /// Shows actions another host, to find outputs that depend on it. They then start no more jobs
    /// than can run.
    pub variation: Option<HostVariation>,
}

impl Options {
    /// Those of an ordinary build with this budget.
    pub fn new(jobs: usize, memory: u64) -> Self {
        Self {
            jobs,
            memory,
            keep_going: false,
            sandbox: SandboxMode::default(),
            host_tools: false,
            offload: true,
            dry_run: false,
            rerun_tests: false,
            rerun: HashSet::new(),
            repeat: HashSet::new(),
            variation: None,
        }
    }
}
