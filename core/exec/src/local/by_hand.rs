//! Runs a command in a [`BuildFolder`], on the user's streams. Its compiler calls are steps as in any
//! action. The command itself is none: it has no key, no result and no limits.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_sandbox::{Confinement, Ending, Grants, Group, Observer, Start, Streams};
use hbuild_store::action::Command;
use hbuild_store::{Digest, Error, Result};
use tokio::sync::{oneshot, watch};

use super::LocalExecutor;
use super::calls::CallServer;
use super::caught::Caught;
use crate::capture::Catches;
use crate::events::Listener;
use crate::observed::View;
use crate::root::ExecRoot;
use crate::threads::blocking;
use crate::{BuildFolder, CallHandler};

/// How a command is joined to its user.
pub struct Console {
    /// Its standard input, output and error.
    pub streams: [OwnedFd; 3],
    /// The path of the pseudo-terminal that its input is, if it is to control that.
    pub terminal: Option<PathBuf>,
    /// Takes the means to signal it.
    pub started: watch::Sender<Option<Group>>,
}

/// A command for a build folder.
pub struct ByHand {
    /// What it runs.
    pub command: Command,
    /// Those of the folder's writable folders that it can write.
    pub writable: Vec<String>,
    /// What it gets of the host.
    pub grants: Grants,
    /// Its streams.
    pub console: Console,
    /// What answers its compiler calls.
    pub calls: Arc<dyn CallHandler>,
    /// Called before each program starts. Gives the folder's input tree if it has changed that.
    pub refresh: Box<dyn FnMut() -> Option<Digest> + Send>,
}

/// The [`Observer`] of its sandbox.
struct Attendant {
    started: watch::Sender<Option<Group>>,
    socket: Option<oneshot::Sender<UnixListener>>,
    catches: Catches,
    before_start: Box<dyn FnMut() + Send>,
}

impl LocalExecutor {
    /// Runs `hand` to its end, and gives its exit status as a shell would. Dropping the future kills it.
    pub async fn run_by_hand(
        &self,
        folder: &BuildFolder,
        hand: ByHand,
        listener: &Arc<dyn Listener>,
    ) -> Result<u8> {
        let ByHand { command, writable, grants, console, calls, mut refresh } = hand;
        let BuildFolder { store, layout, .. } = folder;
        let (mut root, mechanism) =
            tokio::try_join!(self.system_of(folder), self.mechanism(store, listener))?;
        let caught = Caught { handler: calls };
        root.writable = writable;
        root.mirrored.clone_from(&folder.fixed.mirrored);
        let files = folder.files();
        let mut spec = root.spec(mechanism, &command, &files, Streams::Given(console.streams));
        if let Confinement::Root(root) = &mut spec.confinement {
            root.intercepts = true;
        }
        let mut grants = Grants { streams: true, terminal: console.terminal, ..grants };
        grants.readable.extend(root.mirror_binds(&files));

        let root = Arc::new(root);
        let own_store = store.clone();
        let toolchain = layout.toolchain;
        let tools = caught.handler.tools();
        let view_of = move |tree| {
            let view = View::new(own_store.clone(), root.clone(), tree, toolchain, tools.clone())?;
            view.with_files_in(&files).map(Arc::new)
        };
        let (views, view) = watch::channel(view_of(layout.root)?);
        let own_listener = listener.clone();
        let before_start = Box::new(move || match refresh().map(&view_of) {
            Some(Ok(view)) => drop(views.send_replace(view)),
            Some(Err(error)) => own_listener.warn(&error.message),
            None => {}
        });
        let (send_socket, socket) = oneshot::channel();
        let catches = caught.catches();
        let mut attendant = Attendant {
            started: console.started,
            socket: Some(send_socket),
            catches,
            before_start,
        };
        let open_calls = watch::Sender::default();
        let server =
            CallServer::new(caught, view, self.cores.clone(), listener.clone(), None, open_calls);

        let (stop, _keep_running) = io::pipe()?;
        let run = blocking(move || {
            match hbuild_sandbox::run_with(&spec, &grants, stop.as_fd(), &mut attendant) {
                Err(error @ hbuild_sandbox::Error::Exec { .. }) => {
                    Err(Error::input(error.to_string()).with_hint(
                        "the sandbox has only the programs of the target's toolchain and `deps`",
                    ))
                }
                outcome => Ok(outcome?.ending),
            }
        });
        let ending = tokio::select! {
            ending = run => ending?,
            Err(error) = server.serve(socket) => return Err(error),
        };
        match ending {
            Ending::Exited(status) => Ok(status),
            Ending::Killed(signal) => Ok(128 + signal as u8),
            Ending::TimedOut | Ending::Stopped => Err(Error::stopped()),
        }
    }

    /// The toolchain and the dependencies of `folder` as files. Steps are cached that have read them, so they
    /// lie where the store checks them, and not in the folder.
    async fn system_of(&self, folder: &BuildFolder) -> Result<ExecRoot> {
        let toolchain = self.toolchain(&folder.store, folder.layout.toolchain).await?;
        let store = folder.store.clone();
        let system = folder.fixed.system;
        let writable = folder.layout.writable.clone();
        let check_every = self.limits.check_toolchains_every;
        blocking(move || ExecRoot::shared(&store, system, toolchain, writable, check_every)).await
    }
}

impl Observer for Attendant {
    fn started(&mut self, group: Group) {
        self.started.send_replace(Some(group));
    }

    fn output(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn before_start(&mut self) {
        (self.before_start)();
    }

    fn intercepts(&self, start: Start<'_>) -> bool {
        (self.catches)(start)
    }

    fn listen(&mut self, listener: UnixListener) {
        // If nobody waits any more, the sandbox is about to be killed.
        let _ = self.socket.take().map(|socket| socket.send(listener));
    }
}
