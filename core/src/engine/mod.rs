//! Builds a graph: evaluates each node once its inputs are known, and exports the goals.

mod command;
mod critical_path;
mod failure;
mod nodes;
pub(crate) mod prepare;
pub(crate) mod schedule;
mod test;
mod visit;
mod wrap;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hbuild_exec::events::Listener;
use hbuild_exec::gpu::{Gpu, Vendor};
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_exec::{Executor, Launch, LocalExecutor, LocalLimits, SandboxChoice};
use hbuild_store::stamps::FolderStamps;
use hbuild_store::{Digest, Entry, Error, ErrorKind, IgnoreFiles, Result};
pub(crate) use nodes::Value;
use serde::{Deserialize, Serialize};

use crate::cache::{ActionCache, while_uploading};
use crate::edits::Edits;
use crate::graph::{Graph, NodeId, Run};
use crate::lifecycle::Lifecycle;
use crate::nested::Interceptor;
use crate::options::Options;
use crate::remote_exec::RemoteExecutor;

/// A tree to build, and where to put a copy of it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Goal {
    /// The node, which must yield a folder.
    pub node: NodeId,
    /// The absolute path of a folder to replace with it.
    pub export: Option<PathBuf>,
}

/// The outcome of a build.
#[derive(Default)]
pub struct Built {
    /// For each goal, its tree if it was built.
    pub trees: Vec<Option<Digest>>,
    /// For each goal that was exported, the stamps of its copy, where stamps can vouch for one.
    pub(crate) exports: Vec<Option<FolderStamps>>,
    /// What went wrong, in the order in which it did.
    pub errors: Vec<Error>,
    /// By node.
    pub(crate) values: Vec<Option<Value>>,
}

impl Built {
    /// What each node that was evaluated yielded, by its index.
    pub fn entries(&self) -> Vec<Option<Entry>> {
        self.values.iter().map(|value| Some(value.as_ref()?.entry.clone())).collect()
    }
}

/// All that an engine is made of.
#[derive(Clone)]
pub struct EngineParts {
    /// Where results are looked up and recorded.
    pub cache: Arc<ActionCache>,
    /// How to build.
    pub options: Options,
    /// Reads the build's events.
    pub listener: Arc<dyn Listener>,
    /// Catches and splits compiler calls.
    pub interceptor: Arc<dyn Interceptor>,
    /// Runs the steps that are worth sending away.
    pub remote_executor: Option<Arc<RemoteExecutor>>,
}

impl EngineParts {
    fn local_executor(
        &self,
        sandbox: Arc<SandboxChoice>,
        check_toolchains_every: Duration,
    ) -> Arc<LocalExecutor> {
        let limits = LocalLimits {
            cores: self.options.jobs,
            memory: self.options.memory,
            remote_jobs: self.remote_executor.as_ref().map_or(0, |remote| remote.settings.jobs),
            variation: self.options.variation,
            check_toolchains_every,
        };
        Arc::new(LocalExecutor::new(limits, sandbox))
    }
}

/// Builds graphs. It needs a multi-threaded tokio runtime.
pub struct Engine {
    pub(crate) life: Arc<Lifecycle>,
    interceptor: Arc<dyn Interceptor>,
    ignores: IgnoreFiles,
    sandbox: Arc<SandboxChoice>,
    /// Is told of each folder that sources are read from.
    edits: Option<Arc<Edits>>,
}

impl Engine {
    /// An engine that runs actions in sandboxes.
    pub fn new(parts: EngineParts) -> Arc<Self> {
        let sandbox = Arc::new(SandboxChoice::new(parts.options.sandbox));
        let local = parts.local_executor(sandbox.clone(), Duration::ZERO);
        Arc::new(Self::assemble(parts, local, sandbox))
    }

    /// An engine that has `edits` watch its sources, and its executor. A check of a toolchain's files lasts
    /// for `check_toolchains_every`.
    pub(crate) fn watching(
        parts: EngineParts,
        edits: Arc<Edits>,
        check_toolchains_every: Duration,
    ) -> (Arc<Self>, Arc<LocalExecutor>) {
        let sandbox = Arc::new(SandboxChoice::new(parts.options.sandbox));
        let local = parts.local_executor(sandbox.clone(), check_toolchains_every);
        (
            Arc::new(Self { edits: Some(edits), ..Self::assemble(parts, local.clone(), sandbox) }),
            local,
        )
    }

    /// An engine that has `local` run its actions, such as a fake in a test.
    pub fn with_executor(parts: EngineParts, local: Arc<dyn Executor>) -> Arc<Self> {
        let sandbox = Arc::new(SandboxChoice::new(parts.options.sandbox));
        Arc::new(Self::assemble(parts, local, sandbox))
    }

    fn assemble(parts: EngineParts, local: Arc<dyn Executor>, sandbox: Arc<SandboxChoice>) -> Self {
        let EngineParts { cache, options, listener, interceptor, remote_executor } = parts;
        let life = Arc::new(Lifecycle::new(cache, options, listener, local, remote_executor));
        Self { life, interceptor, ignores: IgnoreFiles::default(), sandbox, edits: None }
    }

    /// Builds `goals`, and waits for their results to reach the remote cache. Dropping the future
    /// kills every sandbox and tells tasks to stop.
    pub async fn build(self: Arc<Self>, graph: Arc<Graph>, goals: &[Goal]) -> Built {
        self.build_keeping(graph, goals, &[]).await
    }

    /// Does as [`Self::build`], and also brings the files of the nodes `keep` into the store. Some
    /// goal must need each of them.
    pub async fn build_keeping(
        self: Arc<Self>,
        graph: Arc<Graph>,
        goals: &[Goal],
        keep: &[NodeId],
    ) -> Built {
        self.build_from(&graph, goals, keep, Vec::new()).await
    }

    /// Does the same, but takes the values in `known` as they are. Such a build ends if it meets damage
    /// in the store. Any other starts over, and then checks every blob that it uses.
    pub(crate) async fn build_from(
        self: Arc<Self>,
        graph: &Arc<Graph>,
        goals: &[Goal],
        keep: &[NodeId],
        known: Vec<Option<Value>>,
    ) -> Built {
        let Lifecycle { cache, listener, costs, .. } = &*self.life;
        let build = async {
            self.report_repairs();
            let can_start_over = known.iter().all(Option::is_none);
            let mut built = schedule::build(&self, graph, goals, keep, known).await;
            if let Some(damage) = built.errors.iter().find(|error| error.kind == ErrorKind::Damaged)
                && cache.store().start_verifying()
            {
                listener.warn(&format!("{damage}; rebuilding it"));
                if can_start_over {
                    built = schedule::build(&self, graph, goals, keep, Vec::new()).await;
                }
            }
            self.report_repairs();
            built
        };
        let built = while_uploading(cache, listener, build).await;
        // Without these rows, the next build only takes longer.
        let _ = on_disk(|| cache.store().index().flush_stamps()).await;
        costs.upload(cache).await;
        built
    }

    /// Sets `run` up for the user, in the host's `folder`, with `more` arguments. `runtime` is the tree
    /// that [`Graph::add_runtime`] gave.
    pub async fn launch(
        self: Arc<Self>,
        run: Run,
        runtime: Digest,
        more: Vec<OsString>,
        folder: PathBuf,
    ) -> Result<Launch> {
        blocking(move || {
            let store = self.life.store();
            let inputs = prepare::parts_of(store, runtime)?;
            let mut action = prepare::prepare(&self, &Run { timeout: None, ..run }, &inputs)?;
            if action.declared.toolchain.is_some() {
                let mut gpus = [Vendor::Amd, Vendor::Nvidia].into_iter().flat_map(Gpu::find);
                gpus.try_for_each(|gpu| action.add_gpu(store, &gpu))?;
            }
            let mechanism = self.sandbox.mechanism(store, &*self.life.listener)?;
            Launch::new(store.clone(), mechanism, &action.command, action.declared, more, folder)
        })
        .await
    }

    fn report_repairs(&self) {
        if let Some(damage) = self.life.store().index().take_repairs().first() {
            self.life.listener.warn(&format!(
                "the store's index was damaged ({damage}) and has been replaced; \
                 results that could not be saved are built again"
            ));
        }
    }
}
