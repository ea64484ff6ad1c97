//! Runs analysis on a thread with a large stack, and gives up on it if it runs away.
//!
//! The interpreter checks its [limits](crate::limits) only between steps, and one step, such as
//! `items.extend(items)`, can take any amount of memory or time.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{panic, thread};

use hbuild_core::{Error, Result};

/// Only the pages in use take memory. The first size is beyond `MAX_GROWTH`, so that recursion
/// through deeply nested data meets the watchdog first; the others are for hosts that refuse it.
const STACK_SIZES: [usize; 3] = [4 << 30, 1 << 30, 256 << 20];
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

    fn check(&self, growth: u64) -> Result<()> {
        let (name, checks) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *checks += 1;
        let limit = match () {
            () if growth > MAX_GROWTH => format!("{} GiB of memory", MAX_GROWTH >> 30),
            () if *checks > MAX_CHECKS => format!("{} s", (INTERVAL * MAX_CHECKS).as_secs()),
            () => return Ok(()),
        };
        Err(Error::input(format!("{name}: evaluation passed its limit of {limit}"))
            .with_hint("look for a value that grows without end"))
    }
}

pub fn supervise<T: Send + 'static>(
    work: impl FnOnce(Activity) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (activity, (sender, result)) = (Activity::default(), mpsc::channel());
    let own = activity.clone();
    let work = Arc::new(Mutex::new(Some(move || _ = sender.send(work(own)))));
    let spawn = |size: usize| {
        let work = work.clone();
        thread::Builder::new().name("analysis".to_owned()).stack_size(size).spawn(move || {
            let work = work.lock().unwrap_or_else(PoisonError::into_inner).take();
            work.into_iter().for_each(|work| work());
        })
    };
    let before = resident_bytes();
    let worker = STACK_SIZES.into_iter().find_map(|size| spawn(size).ok());
    let worker = worker.ok_or_else(|| {
        Error::host("cannot start a thread to read the build files")
            .with_hint("raise `ulimit -v` and `ulimit -u`")
    })?;
    loop {
        match result.recv_timeout(INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => {
                activity.check(resident_bytes().saturating_sub(before))?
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
