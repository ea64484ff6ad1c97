//! One run of an action in a sandbox.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use hbuild_sandbox::{Confinement, Ending, Grants, Observer, Spec, Streams};
use hbuild_store::action::ActionResult;
use hbuild_store::{Digest, ErrorKind, Result, lock, text};
use tokio::sync::{oneshot, watch};

use super::LocalExecutor;
use super::calls::CallServer;
use super::jobserver::Jobserver;
use crate::capture::Capture;
use crate::events::Usage;
use crate::monitor::Gauge;
use crate::observed::{ObservedInputs, Overlay, Recorder, View};
use crate::root::{ExecRoot, Toolchain, stage_apart};
use crate::threads::blocking;
use crate::{Declared, Execution, Permit, Request, Uncacheable, Work};

impl LocalExecutor {
    /// Runs the action once. It keeps `permit` until its outputs are stored.
    pub(super) async fn attempt(
        &self,
        request: &Request,
        permit: Permit,
        gauge: Gauge,
    ) -> Result<Result<Execution, Uncacheable>> {
        match &request.work {
            Work::Declared(declared) => {
                self.run_declared(request, declared, permit, gauge).await.map(Ok)
            }
            Work::Observed { view, overlay } => {
                self.run_observed(request, view, overlay, gauge).await
            }
        }
    }

    async fn run_declared(
        &self,
        request: &Request,
        declared: &Declared,
        permit: Permit,
        gauge: Gauge,
    ) -> Result<Execution> {
        // The first time, each of these goes through the whole toolchain.
        let (toolchain, programs) =
            tokio::try_join!(self.toolchain(request, declared.toolchain), async {
                let Some(calls) = &declared.calls else { return Ok(Vec::new()) };
                calls.programs().await
            })?;
        let store = request.store.clone();
        let tree = declared.root;
        let writable = declared.writable.clone();
        let root =
            Arc::new(blocking(move || ExecRoot::new(&store, tree, toolchain, writable)).await?);

        let mut log = Capture::new(&root.top);
        log.gauge = Some(gauge);
        log.host_reads = root.host_reads();
        let mut spec = root.spec(&request.command, &root.host("/"), Streams::Merged);
        spec.trace = log.host_reads.is_some();
        spec.env.push(("HBUILD_JOBS".into(), declared.jobs.to_string().into()));
        let jobserver =
            declared.has_jobserver.then(|| Jobserver::new(&request.store)).transpose()?;
        let mut grants = declared.grants.clone();
        grants.writable.extend(jobserver.as_ref().map(Jobserver::bind));

        let (open_calls, counted_calls) = watch::channel(0);
        let (send_socket, socket) = oneshot::channel();
        let mut permit = Some(permit);
        let mut server = None;
        if let (Some(handler), Some(toolchain), Confinement::Namespaces(namespaces)) =
            (declared.calls.clone(), declared.toolchain, &mut spec.confinement)
        {
            handler.reset();
            namespaces.intercepted = programs.iter().map(|it| text::decode(it).into()).collect();
            log.calls = Some(send_socket);
            let view =
                View::new(request.store.clone(), root.clone(), tree, toolchain, handler.tools())?;
            let cores = self.cores.clone();
            let listener = request.listener.clone();
            server =
                Some(CallServer::new(handler, view, cores, listener, permit.take(), open_calls));
        }
        let serve_calls = async { Some(server.as_ref()?.serve(socket).await) };
        let serve_jobs = async {
            Some(jobserver.as_ref()?.serve(&self.cores, declared.jobs, counted_calls).await)
        };
        let (outcome, mut log) = tokio::select! {
            ended = self.sandboxed(spec, grants, log) => ended?,
            Some(Err(error)) = serve_calls => return Err(error),
            Some(Err(error)) = serve_jobs => return Err(error),
        };
        let permit = permit.or_else(|| server?.take_permit());

        let store = request.store.clone();
        let output = declared.output.clone();
        blocking(move || {
            let _permit = permit;
            let has_passed = outcome.ending == Ending::Exited(0);
            let mut result = ActionResult::default();
            if let Some(output) = output.filter(|_| has_passed) {
                result.outputs.insert(output.clone(), root.import(&store, &output)?);
            }
            if let Some(reads) = log.host_reads.take().filter(|_| has_passed) {
                reads.attach(&store, &mut result)?;
            }
            result.stdout = log.save(&store)?;
            let files = (!has_passed).then_some(root);
            Ok(Execution {
                ending: outcome.ending,
                usage: usage(&outcome),
                result,
                trace: None,
                files,
            })
        })
        .await
    }

    async fn run_observed(
        &self,
        request: &Request,
        view: &Arc<View>,
        overlay: &Arc<Overlay>,
        gauge: Gauge,
    ) -> Result<Result<Execution, Uncacheable>> {
        let own_view = view.clone();
        let overlay = overlay.clone();
        let cwd = request.command.cwd.clone();
        let start = move || Recorder::new(ObservedInputs::new(own_view, overlay, &cwd)?, &cwd);
        let mut recorder = blocking(start).await?;
        recorder.stdout.gauge = Some(gauge);
        let mut spec = view.exec_root.spec(&request.command, recorder.private(), Streams::Separate);
        spec.trace = true;
        let (outcome, recorder) = match self.sandboxed(spec, Grants::default(), recorder).await {
            // The program could not be started. In place, the call fails as it would have uncaught.
            Err(error) if error.kind == ErrorKind::Failed => return Ok(Err(Uncacheable::Other)),
            ended => ended?,
        };
        let ending = outcome.ending;
        let command = request.command.clone();
        let recorded = blocking(move || recorder.finish(ending, &command)).await?;
        Ok(recorded.map(|(result, trace)| Execution {
            ending,
            usage: usage(&outcome),
            result,
            trace: Some(trace),
            files: None,
        }))
    }

    /// The files of `tree`, which are written or checked once for all of this executor's actions.
    async fn toolchain(
        &self,
        request: &Request,
        tree: Option<Digest>,
    ) -> Result<Option<Toolchain>> {
        let Some(tree) = tree else { return Ok(None) };
        let once = lock(&self.toolchains).entry(tree).or_default().clone();
        let store = request.store.clone();
        let check_every = self.limits.check_toolchains_every;
        let materialize = || blocking(move || Toolchain::materialize(&store, tree, check_every));
        once.get_or_try_init(materialize).await.cloned().map(Some)
    }

    /// Runs a sandbox on a thread of its own. Dropping the future kills it.
    async fn sandboxed<O: Observer + Send + 'static>(
        &self,
        mut spec: Spec,
        grants: Grants,
        mut observer: O,
    ) -> Result<(hbuild_sandbox::Outcome, O)> {
        let grants = Grants { variation: self.limits.variation, ..grants };
        let (stop, _keep_running) = io::pipe()?;
        stage_apart(&mut spec, &grants);
        blocking(move || {
            Ok((hbuild_sandbox::run_with(&spec, &grants, stop.as_fd(), &mut observer)?, observer))
        })
        .await
    }
}

fn usage(outcome: &hbuild_sandbox::Outcome) -> Usage {
    Usage { cpu: outcome.cpu, peak_rss: outcome.peak_rss, ..Usage::default() }
}
