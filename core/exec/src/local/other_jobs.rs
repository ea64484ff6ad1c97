//! Holds an action's non-compiler jobs, such as generators, to the budget.
//!
//! Such a job first runs the [shim's link](hbuild_sandbox::SHIM_LINK), which returns once a core is free.
//! The job has that core until it ends, except while it waits for a compiler or for a job of its own. One
//! that goes on after such a wait is not stopped, but no new one starts in its place.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Mutex;

use hbuild_sandbox::Reply;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{Notify, oneshot, watch};

use hbuild_store::lock;

use super::Cores;
use crate::process::ancestry;

#[derive(Default)]
pub struct OtherJobs {
    jobs: Mutex<Jobs>,
    changed: Notify,
}

#[derive(Default)]
struct Jobs {
    queued: VecDeque<(u32, oneshot::Sender<()>)>,
    /// By process id, how many things each waits for.
    started: HashMap<u32, usize>,
}

/// A job needs no core until this is dropped.
pub struct Wait<'a>(&'a OtherJobs, u32);

impl OtherJobs {
    /// Answers the shim `process` when its parent may start, and returns when that has ended.
    pub async fn run(&self, process: Option<u32>, mut connection: UnixStream) {
        let job = process.and_then(|id| ancestry(id).nth(1));
        let job = job.filter(|job| !lock(&self.jobs).started.contains_key(job));
        // A write fails only if the shim has been killed.
        let Some((job, life)) = job.and_then(|job| Some((job, life_of(job)?))) else {
            let _ = connection.write_all(&Reply::Exit(0).encode()).await;
            return;
        };
        let _outer_job = self.wait_for(process);
        let (start, started) = oneshot::channel();
        self.change(|jobs| jobs.queued.push_back((job, start)));
        tokio::select! {
            _ = life.readable() => {}
            _ = started => {
                let _ = connection.write_all(&Reply::Exit(0).encode()).await;
                let _ = life.readable().await;
            }
        }
        self.change(|jobs| {
            jobs.queued.retain(|(queued, _)| *queued != job);
            jobs.started.remove(&job);
        });
    }

    /// Notes that the job which `process` belongs to, if any, is waiting for it.
    pub fn wait_for(&self, process: Option<u32>) -> Option<Wait<'_>> {
        let process = process.filter(|_| !lock(&self.jobs).started.is_empty())?;
        let job = ancestry(process).find(|it| lock(&self.jobs).started.contains_key(it))?;
        self.change(|jobs| jobs.started.get_mut(&job).map(|waits| *waits += 1))?;
        Some(Wait(self, job))
    }

    /// Starts jobs as cores become free, until it is dropped. `calls` counts the action's open calls.
    pub(super) async fn serve(
        &self,
        shared: &Cores,
        mut calls: watch::Receiver<usize>,
    ) -> Infallible {
        let mut cores = Vec::new();
        loop {
            // The action's own core is lent to its calls while it has any.
            let own = usize::from(*calls.borrow_and_update() == 0);
            let wanted = lock(&self.jobs).start_on(own + cores.len()).saturating_sub(own);
            cores.truncate(wanted);
            tokio::select! {
                core = shared.for_job(), if cores.len() < wanted => cores.push(core),
                () = self.changed.notified() => {}
                Ok(()) = calls.changed() => {}
            }
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Jobs) -> T) -> T {
        let result = change(&mut lock(&self.jobs));
        self.changed.notify_one();
        result
    }
}

impl Jobs {
    /// Starts what fits on `cores`. Gives how many would do for those that run, and the next one.
    fn start_on(&mut self, cores: usize) -> usize {
        let mut running = self.started.values().filter(|waits| **waits == 0).count();
        while running < cores
            && let Some((job, start)) = self.queued.pop_front()
        {
            self.started.insert(job, 0);
            running += 1;
            let _ = start.send(());
        }
        running + usize::from(!self.queued.is_empty())
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.change(|jobs| {
            jobs.started.entry(self.1).and_modify(|waits| *waits = waits.saturating_sub(1));
        });
    }
}

/// What becomes readable when the process has ended.
fn life_of(id: u32) -> Option<Receiver> {
    let process = pidfd_open(Pid::from_raw(id.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    // It is no pipe, but this is how tokio polls a descriptor in safe code.
    Receiver::from_owned_fd_unchecked(process).ok()
}
