//! Hands an action's `make` its tokens, so that its non-compiler jobs draw on the budget too.
//!
//! Each job has a core unless it is waiting for a compiler call.

use std::convert::Infallible;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use hbuild_sandbox::Bind;
use rustix::fs::{CWD, Mode, OFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

use hbuild_store::{Result, Scratch, Store};

use super::Cores;

/// Where an action finds the FIFOs `take` and `give`.
const FOLDER: &str = "/dev/jobs";
/// Nothing tells that a token was taken, so an offer is polled: first this soon, and then at longer
/// intervals.
const SOON: Duration = Duration::from_millis(1);
/// For this long, an offer keeps its core from others that wait.
const PATIENCE: Duration = Duration::from_millis(8);
/// The longest time between two looks at an offer, and from its withdrawal to the next.
const PAUSE: Duration = Duration::from_millis(50);

/// With two FIFOs, a token that comes back cannot be taken again unseen.
pub struct Jobserver {
    folder: Scratch,
    take: OwnedFd,
    give: Receiver,
}

impl Jobserver {
    pub fn new(store: &Store) -> Result<Self> {
        let folder = store.scratch()?;
        let open = |name| {
            let path = folder.path().join(name);
            rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
            rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        };
        Ok(Self { take: open("take")?, give: Receiver::from_owned_fd(open("give")?)?, folder })
    }

    pub fn bind(&self) -> Bind {
        Bind { source: self.folder.path().to_owned(), target: FOLDER.into() }
    }

    /// Lets up to `most` jobs run, until it is dropped. `calls` counts those that wait for a compiler.
    pub(super) async fn serve(
        &self,
        shared: &Cores,
        most: usize,
        mut calls: watch::Receiver<usize>,
    ) -> Result<Infallible> {
        // The first job needs no token, and has the action's own core. An offer counts as a job.
        let mut jobs = 1_usize;
        let mut cores = Vec::new();
        let mut offered_at = Instant::now();
        let mut resume_at = Instant::now();
        loop {
            let is_offered = rustix::io::ioctl_fionread(&self.take)? > 0;
            let covered = (*calls.borrow_and_update()).max(1) + cores.len();
            let is_in_the_way = || offered_at.elapsed() > PATIENCE && shared.budget.is_wanted();
            if is_offered && (covered < jobs || is_in_the_way()) {
                let withdrawn = rustix::io::read(&self.take, &mut [0; 1024]).unwrap_or(0);
                jobs = jobs.saturating_sub(withdrawn).max(1);
                resume_at = Instant::now() + PAUSE;
                tokio::task::yield_now().await;
                continue;
            }
            let can_offer = !is_offered && jobs < most && resume_at <= Instant::now();
            if can_offer && covered > jobs {
                jobs += rustix::io::write(&self.take, b"+")?;
                offered_at = Instant::now();
                continue;
            }
            cores.truncate(cores.len().saturating_sub(covered.saturating_sub(jobs)));

            let nap = if is_offered { offered_at.elapsed().clamp(SOON, PAUSE) } else { PAUSE };
            tokio::select! {
                core = shared.for_job(), if can_offer || covered < jobs => cores.push(core),
                readable = self.give.readable() => {
                    readable?;
                    jobs = jobs.saturating_sub(self.give.try_read(&mut [0; 1024]).unwrap_or(0)).max(1);
                    resume_at = Instant::now();
                }
                Ok(()) = calls.changed() => {}
                () = tokio::time::sleep(nap), if is_offered || (!can_offer && jobs < most) => {}
            }
        }
    }
}
