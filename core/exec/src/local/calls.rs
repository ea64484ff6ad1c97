//! Takes the calls that the shim sends from a running action, and passes them to a [`CallHandler`](crate::CallHandler).
//!
//! The action holds a core of the budget only while none of its calls is open. Otherwise a build that
//! merely waits for its compilers would keep them from running.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hbuild_sandbox::SHIM_LINK;
use hbuild_store::{Result, lock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::Cores;
use super::caught::Caught;
use super::in_place::InPlace;
use super::other_jobs::OtherJobs;
use crate::events::{Listener, Running, Status, Usage};
use crate::observed::View;
use crate::threads::{blocking, joined, on_disk};
use crate::{Call, InPlaceCall, Permit, Priority, Reply};

pub struct CallServer {
    caught: Caught,
    /// What a call sees. In a build folder, that follows the edits.
    view: watch::Receiver<Arc<View>>,
    cores: Arc<Cores>,
    listener: Arc<dyn Listener>,
    other_jobs: OtherJobs,
    /// The compilers that run in place, and the generators. Only the latter's compiler calls are cached.
    in_place: InPlace,
    generators: InPlace,
    /// The action's own core, while no call is open. `open_calls` changes only under this lock.
    permit: Mutex<Option<Permit>>,
    open_calls: watch::Sender<usize>,
    is_halted: watch::Sender<bool>,
}

impl CallServer {
    pub(super) fn new(
        caught: Caught,
        view: watch::Receiver<Arc<View>>,
        cores: Arc<Cores>,
        listener: Arc<dyn Listener>,
        permit: Option<Permit>,
        open_calls: watch::Sender<usize>,
    ) -> Arc<Self> {
        Arc::new(Self {
            caught,
            view,
            cores,
            listener,
            other_jobs: OtherJobs::default(),
            in_place: InPlace::default(),
            generators: InPlace::default(),
            permit: Mutex::new(permit),
            open_calls,
            is_halted: watch::Sender::default(),
        })
    }

    /// Stops the steps of all calls, now and from now on. Their callers get no answer, since any would
    /// be one that their compiler has not given.
    pub fn halt(&self) {
        self.is_halted.send_replace(true);
    }

    /// Answers calls until it is dropped, which stops their steps.
    pub async fn serve(
        self: &Arc<Self>,
        socket: oneshot::Receiver<std::os::unix::net::UnixListener>,
    ) -> Result<Infallible> {
        // If the sandbox did not start, it is the one to say why.
        let Ok(socket) = socket.await else { return std::future::pending().await };
        socket.set_nonblocking(true)?;
        let socket = UnixListener::from_std(socket)?;
        let mut calls = JoinSet::new();
        let mut other_jobs =
            std::pin::pin!(self.other_jobs.serve(&self.cores, self.open_calls.subscribe()));
        loop {
            tokio::select! {
                accepted = socket.accept() => drop(calls.spawn(self.clone().answer(accepted?.0))),
                Some(done) = calls.join_next() => joined(done)?,
                never = &mut other_jobs => match never {},
            }
        }
    }

    /// The action's core, once the action has ended.
    pub fn take_permit(&self) -> Option<Permit> {
        lock(&self.permit).take()
    }

    async fn answer(self: Arc<Self>, connection: UnixStream) -> Result<()> {
        let connection = connection.into_std()?;
        connection.set_nonblocking(false)?;
        let (call, connection) =
            blocking(move || Ok((hbuild_sandbox::Call::receive(&connection), connection))).await?;
        // The caller was killed, or was not the shim. It sees the connection close.
        let Ok(call) = call else { return Ok(()) };
        let process = call.process;
        connection.set_nonblocking(true)?;
        let mut connection = UnixStream::from_std(connection)?;
        if call.args.is_empty() || call.program.as_os_str() == SHIM_LINK {
            // It only asks for a core. make and ninja wait until a job's streams are closed.
            drop(call);
            self.other_jobs.run(process, connection).await;
            return Ok(());
        }

        let view = self.view.borrow().clone();
        let call = on_disk(|| self.caught.call(call, &view)).await?;
        let is_generator = call.generator.is_some();
        if self.in_place.covers(process) {
            return self.answer_inner(call, process, connection).await;
        } else if is_generator && self.generators.covers(process) {
            self.generators.run(process, &mut connection, &call.program, &call.args).await;
            return Ok(());
        }
        self.lend_core();
        let wait = self.other_jobs.wait_for(process);
        let program = call.program.clone();
        let mut is_halted = self.is_halted.subscribe();
        let halted = async { is_halted.wait_for(|is_so| *is_so).await.is_ok() };
        let reply = tokio::select! {
            biased;
            true = halted => std::future::pending().await,
            reply = self.caught.handler.clone().handle(call, view) => Some(reply?),
            _caller_gone = connection.read_u8() => None,
        };
        if let Some(Reply::InPlace(call)) = reply.as_ref().filter(|_| !is_generator) {
            self.run_in_place(&self.in_place, call, &program, process, &mut connection).await;
        }
        drop(wait);
        self.reclaim_core().await;
        match reply {
            Some(Reply::Exit(status)) => exit(connection, status).await,
            Some(Reply::Run { program, args }) => {
                self.generators.run(process, &mut connection, &program, &args).await;
            }
            // It is now one of the action's own jobs, whose compiler calls need cores of their own.
            Some(Reply::InPlace(mut call)) if is_generator => {
                call.resources = None;
                self.run_in_place(&self.generators, &call, &program, process, &mut connection)
                    .await;
            }
            _ => {}
        }
        Ok(())
    }

    /// Answers a call that is a part of one which runs in place, and so has its core already.
    async fn answer_inner(
        &self,
        call: Call,
        process: Option<u32>,
        mut connection: UnixStream,
    ) -> Result<()> {
        if let Some(message) =
            self.caught.handler.tools().refusal(&call.args).filter(|_| call.generator.is_none())
        {
            call.say(message).await?;
            exit(connection, 1).await;
        } else {
            self.in_place.run(process, &mut connection, &call.program, &call.args).await;
        }
        Ok(())
    }

    async fn run_in_place(
        &self,
        place: &InPlace,
        call: &InPlaceCall,
        program: &str,
        process: Option<u32>,
        connection: &mut UnixStream,
    ) {
        let _permit = match call.resources {
            Some(resources) => {
                self.cores.budget.acquire(resources.priority, resources.memory).await
            }
            None => Permit::default(),
        };
        let running = Running::start(&self.listener, &call.step);
        if let Some(exit) = place.run(process, connection, program, &call.args).await {
            let status = if exit == 0 || call.is_probe { Status::Ran } else { Status::Failed };
            running.finish(status, Usage::default());
        }
    }

    fn lend_core(&self) {
        let mut permit = lock(&self.permit);
        self.open_calls.send_modify(|open| *open += 1);
        *permit = None;
    }

    async fn reclaim_core(&self) {
        let is_last = {
            let _permit = lock(&self.permit);
            self.open_calls.send_modify(|open| *open -= 1);
            *self.open_calls.borrow() == 0
        };
        if is_last {
            let core = self.cores.budget.acquire(Priority::Resume, 0).await;
            let mut permit = lock(&self.permit);
            *permit = (*self.open_calls.borrow() == 0).then_some(core);
        }
    }
}

async fn exit(mut connection: UnixStream, status: u8) {
    // This fails only if the caller has just been killed.
    let _ = connection.write_all(&hbuild_sandbox::Reply::Exit(status).encode()).await;
}
