//! The seam between an action's life and the place where it runs.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use async_trait::async_trait;
use hbuild_sandbox::{Ending, Grants};
use hbuild_store::action::{ActionResult, Command};
use hbuild_store::{Digest, Result, Store, text};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::events::{Listener, Running, Step, Usage};
use crate::observed::{Overlay, Tools, Trace, View};
use crate::root::ExecRoot;
use crate::threads::blocking;
use crate::{Permit, Resources, Uncacheable};

/// Runs actions: in sandboxes here, on remote workers, or as fakes in a test.
#[async_trait]
pub trait Executor: Send + Sync {
    /// Fails if it could run no command with the store of `request`.
    async fn check_host(&self, _request: &Request) -> Result<()> {
        Ok(())
    }

    /// Waits until it has room for an action that needs `resources`.
    async fn admit(&self, resources: Resources) -> Permit;

    /// Runs an action that it has admitted, and stores all that the action made and printed.
    /// Dropping the future stops the action.
    async fn execute(
        &self,
        request: &Request,
        resources: Resources,
        permit: Permit,
    ) -> Result<Outcome>;
}

/// An action to run. All its inputs are in the store.
pub struct Request {
    /// Where its inputs are, and its outputs go.
    pub store: Arc<Store>,
    /// Hears how it goes.
    pub listener: Arc<dyn Listener>,
    /// Its name in events.
    pub step: Step,
    /// What it runs.
    pub command: Command,
    /// What it runs on.
    pub work: Work,
}

/// The two ways in which an action gets its inputs.
#[allow(clippy::large_enum_variant, reason = "there is one for each action under way")]
pub enum Work {
    /// They are known beforehand.
    Declared(Declared),
    /// It is a nested step, and they are [whatever it reads](crate::observed) of its caller's files.
    Observed {
        /// What its caller sees.
        view: Arc<View>,
        /// What it sees otherwise.
        overlay: Arc<Overlay>,
        /// What answers its own compiler calls, if it is a generator.
        calls: Option<Arc<dyn CallHandler>>,
    },
}

/// An action whose inputs are known beforehand.
pub struct Declared {
    /// Its input tree.
    pub root: Digest,
    /// The toolchain in that tree. Without one, it runs over the host's files.
    pub toolchain: Option<Digest>,
    /// The folders that it can write. None lies in another.
    pub writable: Vec<String>,
    /// The folder whose content is its result. A test has none.
    pub output: Option<String>,
    /// What it gets of the host, such as a GPU.
    pub grants: Grants,
    /// How many jobs it is told to start at once.
    pub jobs: usize,
    /// Whether it gets a jobserver for `make`.
    pub has_jobserver: bool,
    /// Whether it runs to its end though the make or ninja of its rule has given up.
    pub keeps_going: bool,
    /// What answers its compiler calls, if they are caught.
    pub calls: Option<Arc<dyn CallHandler>>,
    /// What is known about its programs, if it is to be watched to learn which of its inputs it reads.
    pub tools: Option<Arc<dyn Tools>>,
}

impl Declared {
    /// One that has nothing but its input tree, and the folder `output` as its result.
    pub fn new(root: Digest, output: Option<String>) -> Self {
        Self {
            root,
            toolchain: None,
            writable: Vec::new(),
            output,
            grants: Grants::default(),
            jobs: 1,
            has_jobserver: false,
            keeps_going: true,
            calls: None,
            tools: None,
        }
    }
}

impl Request {
    /// The toolchain that it runs on.
    pub fn toolchain(&self) -> Option<Digest> {
        match &self.work {
            Work::Declared(declared) => declared.toolchain,
            Work::Observed { view, .. } => Some(view.toolchain),
        }
    }
}

/// What came of a request.
pub enum Outcome {
    /// The action ran, well or not. The caller tells the listener of its end.
    Ran(Running, Box<Execution>),
    /// This executor cannot run it, and the local one must.
    Declined,
    /// The nested step did what no key could describe.
    Uncacheable(Uncacheable),
}

/// An action that has run.
pub struct Execution {
    /// How its command ended.
    pub ending: Ending,
    /// What that cost.
    pub usage: Usage,
    /// What it made and printed.
    pub result: ActionResult,
    /// What it read, if its inputs were observed.
    pub trace: Option<Trace>,
    /// The files that it left, if it failed on this machine.
    pub files: Option<Arc<ExecRoot>>,
}

impl Execution {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        match self.ending {
            Ending::Exited(status) => status,
            Ending::Killed(signal) => 128 + signal as u8,
            Ending::TimedOut | Ending::Stopped => 128 + 9,
        }
    }
}

/// Answers the compiler calls of one action.
#[async_trait]
pub trait CallHandler: Send + Sync {
    /// Whether the toolchain has a compiler, or it has been told of generators to catch.
    async fn catches_any(&self) -> Result<bool>;

    /// Whether the program at `real_path`, which holds no symlink, is one of the toolchain's compilers.
    fn is_compiler(&self, real_path: &str) -> Result<bool>;

    /// The name of the generator that a program is, if it is one to catch. It is started by `path`,
    /// which leads to `real_path`.
    fn generator(&self, path: &str, real_path: &str, args: &[String]) -> Option<String>;

    /// What is known about those programs.
    fn tools(&self) -> Arc<dyn Tools>;

    /// The action starts, perhaps not for the first time. What came of earlier calls no longer counts.
    fn reset(&self);

    /// Does what a call asks. An error fails the action.
    async fn handle(self: Arc<Self>, call: Call, view: Arc<View>) -> Result<Reply>;

    /// Whether a call has failed, which would explain a failure of the action.
    fn has_failed_call(&self) -> bool;
}

/// A process in an action that has started a caught program, and waits for it.
#[derive(Clone)]
pub struct Call {
    /// The absolute path that the program was started by. It may hold symlinks.
    pub program: String,
    /// The arguments, starting with the program's name.
    pub args: Vec<String>,
    /// Its name, if it is a generator and no compiler.
    pub generator: Option<String>,
    /// The environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub cwd: String,
    /// The caller's process id on the host.
    pub process: Option<u32>,
    /// The caller's umask.
    pub umask: u32,
    /// The caller's standard input, output and error.
    pub streams: Arc<[OwnedFd; 3]>,
}

impl Call {
    /// The caller's standard output. Writing blocks.
    pub fn stdout(&self) -> impl Write {
        Stream(&self.streams[1])
    }

    /// The caller's standard error. Writing blocks.
    pub fn stderr(&self) -> impl Write {
        Stream(&self.streams[2])
    }

    /// Prints `message` on the caller's standard error.
    pub async fn say(&self, message: String) -> Result<()> {
        let streams = self.streams.clone();
        let message = text::decode(&message);
        blocking(move || Ok(Stream(&streams[2]).write_all(message.as_encoded_bytes())?)).await
    }
}

/// What a caught process is to do.
pub enum Reply {
    /// Exit with this status. It has its files and messages.
    Exit(u8),
    /// Run this program in place of a wrapper. That is no step, and its compiler calls are caught.
    Run {
        /// Its path.
        program: String,
        /// The arguments, starting with its name.
        args: Vec<String>,
    },
    /// Run the real program, since the call cannot be cached.
    InPlace(Box<InPlaceCall>),
}

/// A call that runs where it was made.
pub struct InPlaceCall {
    /// Its name in events.
    pub step: Step,
    /// The arguments, starting with the program's name.
    pub args: Vec<String>,
    /// What it must wait for, if anything.
    pub resources: Option<Resources>,
    /// Whether it only asks a question, to which failing is an answer.
    pub is_probe: bool,
}

/// One of a caller's streams. What it will not take is dropped, as that is the caller's affair.
struct Stream<'a>(&'a OwnedFd);

impl Write for Stream<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, data) {
                Err(Errno::AGAIN) => {
                    _ = rustix::event::poll(&mut [PollFd::new(self.0, PollFlags::OUT)], None)
                }
                Err(Errno::PIPE | Errno::BADF | Errno::CONNRESET) => return Ok(data.len()),
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
