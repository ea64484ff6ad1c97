//! One run of an action in a sandbox.

use std::fs::File;
use std::io::{self, PipeReader, Seek, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use hbuild_sandbox::{Confinement, Ending, Grants, Observer, Spec, Streams};
use hbuild_store::{Digest, Entry, ErrorKind, Result, Store, lock};
use rustix::fs::MemfdFlags;
use tokio::sync::{oneshot, watch};

use super::LocalExecutor;
use super::calls::CallServer;
use super::caught::Caught;
use super::jobserver::Jobserver;
use crate::capture::Capture;
use crate::events::Usage;
use crate::follower::Follower;
use crate::monitor::Gauge;
use crate::observed::{INPUT_READ, ObservedInputs, Overlay, Recorder, Tracker, View};
use crate::root::{ExecRoot, Toolchain};
use crate::threads::blocking;
use crate::{CallHandler, Declared, Execution, Permit, Request, Uncacheable, Work};

/// How long a build that has given up gets to print why.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// A sandbox that is ready to start.
struct Sandbox {
    spec: Spec,
    grants: Grants,
    capture: Capture,
    /// Which of its programs are caught, and what their calls see.
    calls: Option<(Caught, View)>,
    /// Its jobserver, and how many jobs that lets run.
    jobserver: Option<(Jobserver, usize)>,
}

/// A sandbox that has ended.
struct Ended {
    outcome: hbuild_sandbox::Outcome,
    capture: Capture,
    /// Its core, which it keeps until its outputs are stored.
    _permit: Option<Permit>,
}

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
            Work::Observed { view, overlay, calls } => {
                self.run_observed(request, view, overlay, calls.as_ref(), permit, gauge).await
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
        let Request { store, command, .. } = request;
        // The first time, each of these goes through the whole toolchain.
        let toolchain = async {
            let Some(tree) = declared.toolchain else { return Ok(None) };
            self.toolchain(store, tree).await.map(Some)
        };
        let (toolchain, caught) = tokio::try_join!(toolchain, Caught::of(declared.calls.as_ref()))?;
        let own_store = store.clone();
        let tree = declared.root;
        let writable = declared.writable.clone();
        let root =
            Arc::new(blocking(move || ExecRoot::new(&own_store, tree, toolchain, writable)).await?);
        let track = |tools| Tracker::new(store.clone(), tools, command, tree, root.clone());
        let tracker = declared.tools.clone().map(track).transpose()?;

        let mut capture = Capture::new(&root.top, gauge);
        capture.host_reads = root.host_reads();
        capture.follower = Some(Follower::new(request, declared, root.clone()));
        capture.watcher = tracker.clone().map(|tracker| tracker as _);
        let mut spec = root.spec(
            self.mechanism(&request.store, &request.listener).await?,
            command,
            &root.host("/"),
            Streams::Merged,
        );
        spec.trace = capture.host_reads.is_some() || tracker.is_some();
        spec.env.push(("HBUILD_JOBS".into(), declared.jobs.to_string().into()));
        let jobserver = declared.has_jobserver.then(|| Jobserver::new(store)).transpose()?;
        let mut grants = declared.grants.clone();
        grants.writable.extend(jobserver.as_ref().map(Jobserver::bind));
        let mut calls = None;
        if let Some((caught, toolchain)) = caught.zip(declared.toolchain) {
            let view =
                View::new(store.clone(), root.clone(), tree, toolchain, caught.handler.tools())?;
            calls = Some((caught, view.watched_by(capture.watcher.clone())));
        }
        let jobserver = jobserver.map(|jobserver| (jobserver, declared.jobs));
        let sandbox = Sandbox { spec, grants, capture, calls, jobserver };
        let mut ended = self.serve(request, sandbox, permit).await?;

        let store = store.clone();
        let output = declared.output.clone();
        blocking(move || {
            let Ended { outcome, capture, _permit } = &mut ended;
            let has_passed = outcome.ending == Ending::Exited(0);
            let mut result = capture.save(&store)?;
            if let Some(output) = output.filter(|_| has_passed) {
                result.outputs.insert(output.clone(), root.import(&store, &output)?);
            }
            if let Some(reads) = capture.host_reads.take().filter(|_| has_passed) {
                reads.attach(&store, &mut result)?;
            }
            Ok(Execution {
                ending: outcome.ending,
                usage: usage(outcome),
                trace: tracker.map(|tracker| tracker.finish(&result)).transpose()?,
                result,
                files: (!has_passed).then_some(root),
            })
        })
        .await
    }

    async fn run_observed(
        &self,
        request: &Request,
        view: &Arc<View>,
        overlay: &Arc<Overlay>,
        handler: Option<&Arc<dyn CallHandler>>,
        permit: Permit,
        gauge: Gauge,
    ) -> Result<Result<Execution, Uncacheable>> {
        let own_view = view.clone();
        let own_overlay = overlay.clone();
        let command = request.command.clone();
        let (recorder, input) = blocking(move || {
            let input =
                own_overlay.input.map(|input| in_memory(&own_view.store, input)).transpose()?;
            let inputs = ObservedInputs::new(own_view, own_overlay, &command)?;
            Ok((Recorder::new(inputs, &command)?, input))
        })
        .await?;
        let mut capture = Capture::new(&view.exec_root.top, gauge);
        capture.watcher = Some(recorder.clone());
        let streams =
            Streams::Separate(input.as_ref().map(File::try_clone).transpose()?.map(Into::into));
        let mechanism = self.mechanism(&request.store, &request.listener).await?;
        let spec = Spec {
            trace: true,
            ..view.exec_root.spec(mechanism, &request.command, recorder.private(), streams)
        };
        let mut calls = None;
        if let Some(caught) = Caught::of(handler).await? {
            calls = Some((caught, view.inside(recorder.private(), recorder.clone())?));
        }
        let readable = view.exec_root.mirror_binds(recorder.private());
        let grants = Grants { readable, ..Grants::default() };
        let sandbox = Sandbox { spec, grants, capture, calls, jobserver: None };
        let mut ended = match self.serve(request, sandbox, permit).await {
            // The program could not be started. In place, the call fails as it would have uncaught.
            Err(error) if error.kind == ErrorKind::Failed => {
                return Ok(Err(Uncacheable::Other));
            }
            ended => ended?,
        };

        let store = request.store.clone();
        let command = request.command.clone();
        blocking(move || {
            let Ended { outcome, capture, _permit } = &mut ended;
            if let Ending::Killed(signal) = outcome.ending {
                let program = &command.args[0];
                capture.errors(
                    format!("hbuild: {program} was killed by signal {signal}\n").as_bytes(),
                )?;
            }
            let mut result = capture.save(&store)?;
            if let Some(read @ 1..) = input.map(|mut input| input.stream_position()).transpose()? {
                let count = store.put_bytes(read.to_string().as_bytes())?;
                result.outputs.insert(INPUT_READ.to_owned(), Entry::file(count, false));
            }
            Ok(recorder.finish(&command, result)?.map(|(result, trace)| Execution {
                ending: outcome.ending,
                usage: usage(outcome),
                result,
                trace: Some(trace),
                files: None,
            }))
        })
        .await
    }

    /// Runs a sandbox, and meanwhile answers its calls and serves its jobs.
    async fn serve(&self, request: &Request, sandbox: Sandbox, permit: Permit) -> Result<Ended> {
        let Sandbox { mut spec, grants, mut capture, calls, jobserver } = sandbox;
        let (open_calls, counted_calls) = watch::channel(0);
        let (send_socket, socket) = oneshot::channel();
        let mut permit = Some(permit);
        let mut server = None;
        if let (Some((caught, view)), Confinement::Root(root)) = (calls, &mut spec.confinement) {
            caught.handler.reset();
            root.intercepts = true;
            capture.calls = Some(send_socket);
            capture.catches = Some(caught.catches());
            let cores = self.cores.clone();
            let listener = request.listener.clone();
            let (_, view) = watch::channel(Arc::new(view));
            server =
                Some(CallServer::new(caught, view, cores, listener, permit.take(), open_calls));
        }
        let serve_calls = async { Some(server.as_ref()?.serve(socket).await) };
        let serve_jobs = async {
            let (jobserver, jobs) = jobserver.as_ref()?;
            Some(jobserver.serve(&self.cores, *jobs, counted_calls).await)
        };
        let (stop, keep_running) = io::pipe()?;
        let mut verdict = capture.follower.as_ref().map(|follower| follower.verdict.subscribe());
        let stop_when_given_up = async {
            verdict.as_mut()?.wait_for(Option::is_some).await.ok()?;
            server.iter().for_each(|server| server.halt());
            tokio::time::sleep(LAST_WORDS).await;
            (&keep_running).write_all(&[0]).err()
        };
        let (outcome, capture) = tokio::select! {
            ended = self.sandboxed(spec, grants, capture, stop) => ended?,
            Some(cause) = stop_when_given_up => return Err(cause.into()),
            Some(Err(error)) = serve_calls => return Err(error),
            Some(Err(error)) = serve_jobs => return Err(error),
        };
        Ok(Ended { outcome, capture, _permit: permit.or_else(|| server?.take_permit()) })
    }

    /// The files of `tree`, which are written or checked once for all of this executor's actions.
    pub(super) async fn toolchain(&self, store: &Arc<Store>, tree: Digest) -> Result<Toolchain> {
        let once = lock(&self.toolchains).entry(tree).or_default().clone();
        let store = store.clone();
        let check_every = self.limits.check_toolchains_every;
        let materialize = || blocking(move || Toolchain::materialize(&store, tree, check_every));
        once.get_or_try_init(materialize).await.cloned()
    }

    /// Runs a sandbox on a thread of its own. It is killed once `stop` can be read or is closed.
    async fn sandboxed(
        &self,
        spec: Spec,
        grants: Grants,
        mut capture: Capture,
        stop: PipeReader,
    ) -> Result<(hbuild_sandbox::Outcome, Capture)> {
        let grants = Grants { variation: self.limits.variation, ..grants };
        blocking(move || {
            let mut outcome = hbuild_sandbox::run_with(&spec, &grants, stop.as_fd(), &mut capture)?;
            if outcome.ending == Ending::Stopped {
                outcome.ending = capture.stopped();
            }
            Ok((outcome, capture))
        })
        .await
    }
}

/// A file in memory that holds the blob `content`, open at its start.
fn in_memory(store: &Store, content: Digest) -> Result<File> {
    let mut file = File::from(rustix::fs::memfd_create(c"input", MemfdFlags::CLOEXEC)?);
    store.copy_to(content, &mut file)?;
    file.rewind()?;
    Ok(file)
}

fn usage(outcome: &hbuild_sandbox::Outcome) -> Usage {
    Usage { cpu: outcome.cpu, peak_rss: outcome.peak_rss, ..Usage::default() }
}
