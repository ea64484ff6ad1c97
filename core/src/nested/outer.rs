//! A running action whose calls are intercepted.
//!
//! It holds a core of the budget only while none of its calls is open. Otherwise a build that
//! merely waits for its compilers would keep them from running.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hbuild_sandbox::{Call, Reply, SHIM_LINK};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::device_calls::DeviceCalls;
use super::guess::Snapshots;
use super::in_place::InPlace;
use super::uncaught::Uncaught;
use super::{Caller, Handled, Interceptor, Job, Title, View, step};
use crate::engine::{Claim, Engine, Slot, blocking, lost};
use crate::farm::Farm;
use crate::sharing::{Filing, Lineage, Origin};
use crate::store::lock;
use crate::{Digest, Entry, Error, Note, Offload, Result, Step, Usage};

/// How many failed calls an error shows.
const SHOWN: usize = 2;
pub const PROBE: &str = "probe";

pub struct Outer {
    pub(super) engine: Arc<Engine>,
    pub(super) view: Arc<View>,
    pub(super) interceptor: Arc<dyn Interceptor>,
    pub(super) offload: Offload,
    /// The variables that the action started with.
    pub(super) env: BTreeMap<String, String>,
    step: Step,
    /// The work that waits for the action.
    pub(super) behind: Duration,
    pub(super) snapshots: Snapshots,
    uncaught: Uncaught,
    in_place: InPlace,
    state: Mutex<State>,
}

struct State {
    open_calls: watch::Sender<usize>,
    slot: Option<Slot>,
    calls: Calls,
    /// The ids of the steps that ran, by the files that they made.
    makers: HashMap<Digest, u64>,
}

/// What came of an action's calls.
#[derive(Default)]
pub struct Calls {
    pub failed: Vec<FailedCall>,
    pub lineage: Lineage,
    pub device: DeviceCalls,
}

/// A nested step that failed, with the start of its diagnostics.
pub struct FailedCall {
    pub name: String,
    pub output: String,
}

/// How an action's calls are to be answered.
pub struct Interception {
    pub interceptor: Arc<dyn Interceptor>,
    pub offload: Offload,
    /// The variables that the action starts with.
    pub env: BTreeMap<String, String>,
}

impl Outer {
    pub fn new(
        engine: Arc<Engine>,
        step: Step,
        behind: Duration,
        Interception { interceptor, offload, env }: Interception,
        view: View,
        slot: Slot,
        open_calls: watch::Sender<usize>,
    ) -> Arc<Self> {
        let state = Mutex::new(State {
            open_calls,
            slot: Some(slot),
            calls: Calls::default(),
            makers: HashMap::new(),
        });
        Arc::new(Self {
            engine,
            view: Arc::new(view),
            interceptor,
            offload,
            env,
            step,
            behind,
            snapshots: Snapshots::default(),
            uncaught: Uncaught::default(),
            in_place: InPlace::default(),
            state,
        })
    }

    /// Answers calls until it is dropped, which stops their steps. It returns only on an error.
    pub async fn serve(
        self: &Arc<Self>,
        socket: oneshot::Receiver<std::os::unix::net::UnixListener>,
    ) -> Error {
        // If the sandbox did not start, it is the one to say why.
        let Ok(listener) = socket.await else { return std::future::pending().await };
        let mut calls = JoinSet::new();
        let serve = async {
            listener.set_nonblocking(true)?;
            let listener = UnixListener::from_std(listener)?;
            loop {
                tokio::select! {
                    accepted = listener.accept() => {
                        calls.spawn(self.clone().answer(accepted?.0));
                    }
                    Some(done) = calls.join_next() => done.map_err(|cause| lost(&cause))??,
                }
            }
        };
        let open_calls = lock(&self.state).open_calls.subscribe();
        tokio::select! {
            Err::<std::convert::Infallible, Error>(error) = serve => error,
            never = self.uncaught.serve(&self.engine, open_calls) => match never {},
        }
    }

    /// After the action's end: what came of its calls, and its core.
    pub fn close(&self) -> (Calls, Option<Slot>) {
        let mut state = lock(&self.state);
        (std::mem::take(&mut state.calls), state.slot.take())
    }

    pub(super) fn step(&self, title: &Title) -> Step {
        let kind = if self.is_trial(title) { PROBE } else { &title.kind };
        let (gpu, parent) = (title.gpu.clone(), Some(self.step.id));
        Step { gpu, parent, ..Step::new(self.step.label.clone(), kind, &title.subject) }
    }

    /// Whether a step only asks a question, to which failing is an answer.
    pub(super) fn is_trial(&self, title: &Title) -> bool {
        self.offload.probes || title.kind == PROBE
    }

    /// The farm, if `job` is to run there. Trials are quick, and each waits for the one before.
    pub(super) fn farm_for(&self, job: &Job) -> Option<&Farm> {
        let is_heavy = self.interceptor.is_heavy(&job.title);
        let can_go = is_heavy && !self.is_trial(&job.title) && job.aliases.is_empty();
        self.engine.farm.get().filter(|_| can_go).map(|farm| &**farm)
    }

    /// Notes that the action has been given the result of a step.
    pub(super) fn note_result(&self, step: Filing, origin: &Origin) {
        lock(&self.state).calls.lineage.add(step, origin);
    }

    pub(super) fn note_targets(&self, targets: &[String], args: &[String]) {
        lock(&self.state).calls.device.add(targets, args);
    }

    /// Notes that `step` ran on the files `read`, and tells the listener which steps made those.
    pub(super) fn note_run(&self, step: &Step, read: &[Digest], made: &BTreeMap<String, Entry>) {
        let makers = &mut lock(&self.state).makers;
        let needs: BTreeSet<_> = read.iter().filter_map(|file| makers.get(file).copied()).collect();
        self.engine.listener.noted(step, Note::Needs(&Vec::from_iter(needs)));
        let files = made.values().filter_map(Entry::digest).filter(|file| file.size > 0);
        makers.extend(files.map(|file| (file, step.id)));
    }

    /// Notes a failure that may turn out to be why the action fails. Trials are expected to fail.
    pub(super) fn note_failure(&self, title: &Title, output: String) {
        let target = title.gpu.as_ref().map(|gpu| format!(" for {gpu}")).unwrap_or_default();
        let failed = &mut lock(&self.state).calls.failed;
        if !self.is_trial(title)
            && failed.len() < SHOWN
            && failed.iter().all(|call| call.output != output)
        {
            failed.push(FailedCall {
                name: format!("{} of {}{target}", title.kind, title.subject),
                output,
            });
        }
    }

    async fn answer(self: Arc<Self>, connection: UnixStream) -> Result<()> {
        let process = connection.peer_cred()?.pid().map(i32::unsigned_abs);
        let connection = connection.into_std()?;
        connection.set_nonblocking(false)?;
        let (call, connection) =
            blocking(move || Ok((Call::receive(&connection), connection))).await?;
        // The caller was killed, or was not the shim. It sees the connection close.
        let Ok(call) = call else { return Ok(()) };
        connection.set_nonblocking(true)?;
        let mut connection = UnixStream::from_std(connection)?;
        if call.args.is_empty() || call.program.as_os_str() == SHIM_LINK {
            // A builder waits until the job's streams are closed.
            drop(call);
            self.uncaught.run(process, connection).await;
            return Ok(());
        }

        let caller = Caller::new(self.clone(), call, process);
        if self.in_place.covers(process) {
            return self.answer_inner(caller, connection).await;
        }
        self.lend_core();
        let wait = self.uncaught.wait_for(process);
        if self.engine.repeats(&self.step.label) && !self.offload.probes {
            let args =
                [std::slice::from_ref(&caller.program), caller.args.get(1..).unwrap_or_default()];
            self.engine.listener.noted(&self.step, Note::Call(&args.concat(), &caller.cwd));
        }
        let handled = tokio::select! {
            handled = self.interceptor.handle(&caller) => Some(handled?),
            _caller_gone = connection.read_u8() => None,
        };
        if let Some(Handled::InPlace { title, args }) = &handled {
            self.run_in_place(&caller, &mut connection, title, args).await?;
        }
        drop((caller, wait));
        self.reclaim_core().await;
        if let Some(Handled::Exited(status)) = handled {
            exit(connection, status).await;
        }
        Ok(())
    }

    /// Answers a call that is a part of one which runs in place, and so has its core already.
    async fn answer_inner(&self, caller: Caller, mut connection: UnixStream) -> Result<()> {
        if let Some(message) = self.interceptor.refusal(&caller.args) {
            caller.say(message).await?;
            exit(connection, 1).await;
        } else {
            self.in_place.run(caller.process, &mut connection, &caller.program, &caller.args).await;
        }
        Ok(())
    }

    async fn run_in_place(
        &self,
        caller: &Caller,
        connection: &mut UnixStream,
        title: &Title,
        args: &[String],
    ) -> Result<()> {
        let engine = &self.engine;
        let title = caller.titled(title);
        let step = self.step(&title);
        let reason = caller.uncacheable();
        engine.listener.expect(1);
        engine.listener.noted(&step, Note::Uncached(reason));
        let demand = engine.demand(&step, self.behind, caller.process).await?;
        let _slot = if reason.may_wait() { None } else { Some(engine.admit(demand).await) };
        let running = engine.start(step);
        if let Some(status) =
            self.in_place.run(caller.process, connection, &caller.program, args).await
        {
            running.finish(step::status_of(status, self.is_trial(&title)), Usage::default());
        }
        Ok(())
    }

    fn lend_core(&self) {
        let mut state = lock(&self.state);
        state.open_calls.send_modify(|open| *open += 1);
        state.slot = None;
    }

    async fn reclaim_core(&self) {
        let is_last = {
            let state = lock(&self.state);
            state.open_calls.send_modify(|open| *open -= 1);
            *state.open_calls.borrow() == 0
        };
        if is_last {
            let slot = self.engine.budget.acquire(Claim::Resume, 0).await;
            let mut state = lock(&self.state);
            let is_still_last = *state.open_calls.borrow() == 0;
            state.slot = is_still_last.then_some(slot);
        }
    }
}

async fn exit(mut connection: UnixStream, status: u8) {
    // This fails only if the caller has just been killed.
    let _ = connection.write_all(&Reply::Exit(status).encode()).await;
}
