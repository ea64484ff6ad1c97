//! Runs analysis on a thread with a large stack, and gives up on it if it runs away.
//!
//! The interpreter checks its [limits](crate::limits) only between steps, and one step, such as
//! `items.extend(items)`, can take any amount of memory or time. Gradual growth is seen by polling.
//! A single huge request, as in `text *= 2000000000`, and an overflow of the stack meet a
//! [`Tripwire`].

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{panic, thread};

use hbuild_core::{Error, Result};

use crate::tripwire::{Trip, Tripwire};

/// Only the pages in use take memory.
const STACK_SIZE: usize = 512 << 20;
const MAX_GROWTH: u64 = 1 << 30;
const INTERVAL: Duration = Duration::from_millis(20);
/// Checks during one file or target. Counting them leaves out time that the process was stopped.
const MAX_CHECKS: u32 = 3000;

/// The file or target that is being evaluated, and how often the watchdog has seen it.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<(String, u32)>>);

impl Activity {
    /// Notes a new activity, and returns the one before.
    pub fn begin(&self, name: String) -> String {
        std::mem::replace(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), (name, 0)).0
    }

    fn check(&self, growth: u64, trip: Option<Trip>) -> Result<()> {
        let (name, checks) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *checks += 1;
        let too_large = || format!("passed its limit of {} GiB of memory", MAX_GROWTH >> 30);
        let problem = match trip {
            Some(Trip::TooLarge) => too_large(),
            Some(Trip::OutOfMemory) => "needs more memory than this machine gives it".to_owned(),
            Some(Trip::StackOverflow) => "met a value that nests too deeply".to_owned(),
            None if growth > MAX_GROWTH => too_large(),
            None if *checks > MAX_CHECKS => {
                format!("passed its limit of {} s", (INTERVAL * MAX_CHECKS).as_secs())
            }
            None => return Ok(()),
        };
        let error = Error::input(format!("evaluation {problem}"))
            .with_hint("look for a value that is huge, or that grows without end");
        Err(if name.is_empty() { error } else { error.context(name) })
    }
}

pub fn supervise<T: Send + 'static>(
    work: impl FnOnce(Activity) -> Result<T> + Send + 'static,
) -> Result<T> {
    let activity = Activity::default();
    let wire = Arc::new(Tripwire::default());
    let (sender, result) = mpsc::channel();
    let before = resident_bytes();
    let worker = thread::Builder::new().name("analysis".to_owned()).stack_size(STACK_SIZE).spawn({
        let activity = activity.clone();
        let wire = wire.clone();
        move || {
            wire.arm(MAX_GROWTH as usize, STACK_SIZE);
            _ = sender.send(work(activity));
        }
    });
    let worker = worker.map_err(|cause| {
        Error::host(format!("cannot start a thread to read the build files: {cause}"))
            .with_hint("raise `ulimit -v` and `ulimit -u`")
    })?;
    loop {
        match result.recv_timeout(INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {
                activity.check(resident_bytes().saturating_sub(before), wire.tripped())?
            }
            Err(RecvTimeoutError::Disconnected) => {
                let cause = worker.join().err();
                panic::resume_unwind(
                    cause.unwrap_or_else(|| Box::new("analysis ended without a result")),
                );
            }
        }
    }
}

/// Zero where `/proc` is missing.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    });
    kib.unwrap_or(0) << 10
}
