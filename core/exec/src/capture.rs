//! Keeps what a sandbox prints, and passes on all else that it reports.

use std::ffi::OsString;
use std::io::{self, Seek, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use hbuild_sandbox::{Access, Ending, Group, Inherited, Observer, Start};
use tokio::sync::oneshot;

use hbuild_store::action::ActionResult;
use hbuild_store::{Digest, Error, ErrorKind, Result, Store, text};

use crate::follower::Follower;
use crate::host::HostReads;
use crate::monitor::Gauge;
use crate::observed::Watcher;

/// An action that prints more bytes than this has run away.
const MOST_OUTPUT: u64 = 512 << 20;

/// Says whether a program that is about to start is caught.
pub type Catches = Box<dyn Fn(Start<'_>) -> bool + Send>;

/// The [`Observer`] of an action's sandbox.
pub struct Capture {
    output: Printed,
    errors: Printed,
    /// What is told where the sandbox's processes are.
    gauge: Gauge,
    /// Where the socket for intercepted calls goes.
    pub calls: Option<oneshot::Sender<UnixListener>>,
    pub catches: Option<Catches>,
    /// What hears of each path that the sandbox uses, if it runs over the host's files.
    pub host_reads: Option<HostReads>,
    /// The same, if it runs over a toolchain.
    pub watcher: Option<Arc<dyn Watcher>>,
    /// For an action of the graph, what hears its output as it comes.
    pub follower: Option<Follower>,
}

/// One output stream: in memory while it is short, then in a file.
struct Printed {
    data: tempfile::SpooledTempFile,
    size: u64,
}

impl Capture {
    /// `folder` is where long output goes.
    pub fn new(folder: &Path, gauge: Gauge) -> Self {
        let printed =
            || Printed { data: tempfile::spooled_tempfile_in(64 * 1024, folder), size: 0 };
        Self {
            output: printed(),
            errors: printed(),
            gauge,
            calls: None,
            catches: None,
            host_reads: None,
            watcher: None,
            follower: None,
        }
    }

    /// Hears that the sandbox has been stopped, and says how its action counts as having ended.
    pub fn stopped(&mut self) -> Ending {
        let Some(follower) = &self.follower else { return Ending::Stopped };
        if let Some(status) = *follower.verdict.borrow() {
            return Ending::Exited(status);
        }
        // Nobody waits for the action any more, so nobody could be told of an error.
        let _ = self.output.data.rewind().map(|()| follower.keep(&mut self.output.data));
        Ending::Stopped
    }

    /// Stores what was printed, as a result that has no outputs yet.
    pub fn save(&mut self, store: &Store) -> Result<ActionResult> {
        let stdout = self.output.save(store)?;
        Ok(ActionResult { stdout, stderr: self.errors.save(store)?, ..ActionResult::default() })
    }
}

impl Printed {
    fn add(&mut self, data: &[u8]) -> io::Result<()> {
        self.size += data.len() as u64;
        if self.size > MOST_OUTPUT {
            let message = format!("the action printed more than {}", text::bytes(MOST_OUTPUT));
            let hint = "look for a loop that never ends, or send the output to a file";
            return Err(Error::new(ErrorKind::Failed, message).with_hint(hint).into());
        }
        self.data
            .write_all(data)
            .map_err(|cause| Error::from(cause).context("cannot keep an action's output").into())
    }

    fn save(&mut self, store: &Store) -> Result<Option<Digest>> {
        self.data.rewind()?;
        (self.size > 0).then(|| store.put_reader(&mut self.data)).transpose()
    }
}

impl Observer for Capture {
    fn started(&mut self, group: Group) {
        self.gauge.attach(group);
    }

    fn output(&mut self, data: &[u8]) -> io::Result<()> {
        self.output.add(data)?;
        self.follower.iter_mut().for_each(|follower| follower.output(data));
        Ok(())
    }

    fn errors(&mut self, data: &[u8]) -> io::Result<()> {
        self.errors.add(data)
    }

    fn access(&mut self, thread: u32, target: &Path, access: Access) -> io::Result<()> {
        self.host_reads.iter_mut().try_for_each(|reads| reads.access(target, access))?;
        Ok(self
            .watcher
            .iter()
            .try_for_each(|it| it.access(thread, &text::encode(target), access))?)
    }

    fn allows_untraced(&mut self) -> bool {
        self.watcher.as_ref().inspect(|watcher| watcher.lose_track()).is_some()
    }

    fn intercepts(&self, start: Start<'_>) -> bool {
        self.catches.as_ref().is_some_and(|catches| catches(start))
    }

    fn command(&mut self, args: &[OsString]) {
        self.watcher
            .iter()
            .for_each(|it| it.command(&Vec::from_iter(args.iter().map(text::encode))));
    }

    fn inherited(&mut self, what: Inherited) {
        self.watcher.iter().for_each(|watcher| watcher.inherited(what));
    }

    fn listen(&mut self, listener: UnixListener) {
        // If nobody waits any more, the sandbox is about to be killed.
        let _ = self.calls.take().map(|calls| calls.send(listener));
    }

    fn is_done(&self) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| watcher.is_done())
    }
}
