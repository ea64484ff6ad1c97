//! Remote execution: runs steps on other machines, through a service of the Remote Execution API.
//!
//! The service is never given a step's own action. It is given one that starts hbuild's own binary as a
//! [worker](serve), with a [`WorkerRequest`](protocol::WorkerRequest) and the trees that it names. So a step meets the same
//! sandbox there as here, and neither the service's digest function nor its rules for trees reach a key.

mod dispatch;
mod guess;
mod pack;
mod program;
mod protocol;
mod transfer;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::observed::{DeclaredInputs, Replay};
use hbuild_exec::threads::on_disk;
use hbuild_exec::{Budget, Declared, Executor, Outcome, Permit, Request, Resources, Work};
use hbuild_sandbox::Ending;
use hbuild_store::{Entry, Result};
pub use worker::{WORKER_FLAG, serve};

use self::protocol::{WorkerRequest, WorkerWork};
use crate::remote_api::ExecutionService;

/// How to use an execution service. Nothing here can change a key.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many steps it is given at once.
    pub jobs: usize,
    /// The platform properties of every action. In a value, `{memory_kb}`, `{memory_mb}` and
    /// `{memory_gb}` stand for what the step needs.
    pub properties: BTreeMap<String, String>,
    /// The folder in which workers keep what they have unpacked, if not the usual one.
    pub worker_store: Option<String>,
    /// Whether its results count as this machine's own.
    pub is_trusted: bool,
    /// Whether a step that it fails to run runs here.
    pub falls_back: bool,
    /// For how long it may start none of the steps that it has been given.
    pub patience: Duration,
}

/// An execution service, and what it has been sent. The engines of one store can share it.
pub struct RemoteExecutor {
    pub(crate) settings: Settings,
    service: Arc<dyn ExecutionService>,
    /// Has a permit for each step that may be with the service.
    budget: Arc<Budget>,
    transfers: transfer::Transfers,
    health: dispatch::Health,
}

impl RemoteExecutor {
    /// It makes no call until a step has to run.
    pub fn new(service: Arc<dyn ExecutionService>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(settings.jobs.max(1), u64::MAX),
            transfers: transfer::Transfers::new(service.clone()),
            health: dispatch::Health::default(),
            service,
            settings,
        })
    }

    /// Waits until the service has been told to cancel the steps that were stopped.
    pub async fn close(&self) {
        self.service.close().await;
    }

    async fn run_declared(
        &self,
        request: &Request,
        declared: &Declared,
        memory: u64,
    ) -> Result<Outcome> {
        let (Some(toolchain), Some(output)) = (declared.toolchain, &declared.output) else {
            return Ok(Outcome::Declined);
        };
        let sent = WorkerRequest {
            command: request.command.clone(),
            toolchain,
            root: declared.root,
            writable: declared.writable.clone(),
            work: WorkerWork::Declared(output.clone()),
        };
        let Some((running, mut ran)) = self.dispatch(request, sent, memory).await? else {
            return Ok(Outcome::Declined);
        };
        ran.result.outputs.retain(|at, entry| at == output && matches!(entry, Entry::Dir(_)));
        if ran.ending == Ending::Exited(0) && ran.result.outputs.is_empty() {
            return Ok(dispatch::fall_back(request, "its worker returned no output"));
        }
        let mut trace = None;
        if let Some((tools, (list, _))) = declared.tools.as_ref().zip(ran.inputs) {
            let Request { store, command, .. } = request;
            let mut inputs = DeclaredInputs::new(store.clone(), &**tools, command, declared.root);
            trace = on_disk(|| inputs.replay(list)).await?;
        }
        Ok(Outcome::Ran(running, ran.into_execution(trace)))
    }
}

#[async_trait]
impl Executor for RemoteExecutor {
    async fn admit(&self, resources: Resources) -> Permit {
        self.budget.acquire(resources.priority, 0).await
    }

    async fn execute(
        &self,
        request: &Request,
        resources: Resources,
        _permit: Permit,
    ) -> Result<Outcome> {
        match &request.work {
            Work::Declared(declared) => {
                self.run_declared(request, declared, resources.memory).await
            }
            Work::Observed { view, overlay, .. } => {
                self.run_observed(request, view, overlay, resources.memory).await
            }
        }
    }
}
