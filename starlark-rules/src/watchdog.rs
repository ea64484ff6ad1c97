//! Runs analysis on a thread with a large stack, and gives up on it if it runs away.
//!
//! The interpreter checks its [limits](crate::limits) only between steps, and one step, such as
//! `items.extend(items)`, can take any amount of memory or time. Gradual growth is seen by polling.
//! A single huge request, as in `text *= 2000000000`, and an overflow of the stack are caught by an
//! [`AbortGuard`].

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, thread};

use hbuild_core::{Error, Result, lock};

use crate::abort_guard::{AbortCause, AbortGuard};

/// Only the pages in use take memory.
const STACK_SIZE: usize = 512 << 20;
const MAX_GROWTH: u64 = 1 << 30;
const INTERVAL: Duration = Duration::from_millis(20);
/// The time limit for one file or target. It is counted in checks and not by the clock, so that the
/// time in which the process is suspended does not count.
const MAX_CHECKS: u32 = 3000;

/// What is being evaluated, shared between the analysis and the watchdog.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<Current>>);

#[derive(Default)]
struct Current {
    /// The file or target.
    name: String,
    /// How often the watchdog has seen it.
    checks: u32,
}

impl Activity {
    /// Notes a new activity, and returns the one before.
    pub fn begin(&self, name: String) -> String {
        std::mem::replace(&mut *lock(&self.0), Current { name, checks: 0 }).name
    }

    fn check(&self, growth: u64, abort: Option<AbortCause>) -> Result<()> {
        let Current { name, checks } = &mut *lock(&self.0);
        *checks += 1;
        let too_large = || format!("passed its limit of {} GiB of memory", MAX_GROWTH >> 30);
        let problem = match abort {
            Some(AbortCause::TooLarge) => too_large(),
            Some(AbortCause::OutOfMemory) => {
                "needs more memory than this machine gives it".to_owned()
            }
            Some(AbortCause::StackOverflow) => "met a value that nests too deeply".to_owned(),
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
    let guard = Arc::new(AbortGuard::default());
    let (sender, result) = mpsc::channel();
    let before = resident_bytes();
    let worker = thread::Builder::new().name("analysis".to_owned()).stack_size(STACK_SIZE).spawn({
        let activity = activity.clone();
        let guard = guard.clone();
        move || {
            guard.arm(MAX_GROWTH as usize, STACK_SIZE);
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
                activity.check(resident_bytes().saturating_sub(before), guard.cause())?
            }
            Err(RecvTimeoutError::Disconnected) => {
                panic::resume_unwind(worker.join().expect_err("only a panic sends no result"))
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
