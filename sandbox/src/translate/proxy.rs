//! The thread that opens and changes files for a command.
//!
//! It is under the command's own Landlock rules, and has no capabilities. So the kernel refuses it what
//! it would refuse the command, even if a path was translated wrongly, and even to root.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use rustix::io::Errno;

use super::{Answer, Served};
use crate::listener::Paused;
use crate::setup::{block_signals, drop_privileges, restrict};

type Job = Box<dyn FnOnce() + Send>;

/// Dropping it waits for its jobs, so that none changes a file once the sandbox has ended.
pub struct Proxy {
    jobs: Option<Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Proxy {
    pub fn start(ruleset: OwnedFd) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let (report, confined) = mpsc::channel();
        let thread = thread::Builder::new().name("proxy".to_owned()).spawn(move || {
            // A request to the listener cannot be repeated once a signal has cut it short.
            block_signals(u64::MAX);
            let result = drop_privileges().and_then(|()| restrict(ruleset.as_raw_fd()));
            let is_confined = result.is_ok();
            if report.send(result).is_ok() && is_confined {
                queue.into_iter().for_each(|job| job());
            }
        })?;
        confined.recv().map_err(io::Error::other)??;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Has `job` done, and goes on at once.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        // The thread ends only once this sender is dropped.
        let _ = self.jobs.as_ref().map(|jobs| jobs.send(Box::new(job)));
    }

    /// Has `paused` answered by `job`.
    pub fn answer(
        &self,
        paused: &Paused,
        job: impl FnOnce() -> Result<(), Errno> + Send + 'static,
    ) -> Served {
        let paused = paused.clone();
        self.run(move || paused.answer(job().map(|()| 0)));
        Ok(Answer::Elsewhere)
    }

    /// Waits for the result of `job`.
    pub fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, Errno> + Send + 'static,
    ) -> Result<T, Errno> {
        let (reply, result) = mpsc::channel();
        self.run(move || _ = reply.send(job()));
        result.recv().unwrap_or(Err(Errno::IO))
    }

    /// Starts `job`, which may wait for another process, on a thread that is confined as this one is.
    pub fn start_apart(
        &self,
        job: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>, Errno> {
        self.ask(|| thread::Builder::new().spawn(job).map_err(|_| Errno::NOMEM))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.jobs = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
