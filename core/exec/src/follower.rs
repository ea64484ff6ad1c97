//! Follows an action of the graph while it runs: passes its output on, tells when the build inside it
//! has given up, and keeps its log and files if it is stopped.

use std::io::{self, Read};
use std::sync::Arc;

use hbuild_store::{Digest, Result, Store};
use tokio::sync::watch;

use crate::events::{Listener, Step, StepEvent};
use crate::inner_build::InnerBuild;
use crate::root::ExecRoot;
use crate::{Declared, Request};

pub struct Follower {
    store: Arc<Store>,
    listener: Arc<dyn Listener>,
    step: Step,
    key: Digest,
    root: Arc<ExecRoot>,
    inner: InnerBuild,
    keeps_going: bool,
    /// The exit status that the action is going to have, once it is not worth waiting for.
    pub verdict: watch::Sender<Option<u8>>,
}

impl Follower {
    pub fn new(request: &Request, declared: &Declared, root: Arc<ExecRoot>) -> Self {
        Self {
            store: request.store.clone(),
            listener: request.listener.clone(),
            step: request.step.clone(),
            key: request.command.key(request.store.function(), declared.root),
            root,
            inner: InnerBuild::default(),
            keeps_going: declared.keeps_going,
            verdict: watch::Sender::default(),
        }
    }

    pub fn output(&mut self, data: &[u8]) {
        self.listener.step(&self.step, StepEvent::Output(data));
        self.inner.read(data);
        if let Some(progress) = self.inner.progress.take() {
            self.listener.step(&self.step, StepEvent::Progress(progress));
        }
        if let Some(status) = self.inner.verdict.take().filter(|_| !self.keeps_going) {
            self.verdict.send_replace(Some(status));
        }
    }

    /// Keeps what an action that was stopped has `printed`, and its files.
    pub fn keep(&self, printed: &mut dyn Read) -> Result<()> {
        let log = self.store.log_path(self.key)?;
        io::copy(printed, &mut fs_err::File::create(&log)?)?;
        let folder = self.store.failure_folder(&self.step.lasting_name());
        let files = self.root.keep(&self.store, self.key, &folder).then_some(folder.as_path());
        self.listener.step(&self.step, StepEvent::Failure { log: &log, files });
        Ok(())
    }
}
