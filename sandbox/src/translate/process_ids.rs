//! Tells nvcc the process id that it would have in a PID namespace.
//!
//! nvcc names its temporary files after its id, and those names enter its objects. A namespace numbers
//! processes and threads as they start, so that a serial build gives the same bytes each time. Here they
//! are counted the same way. No other program gets such an id, since it would not be the one that its
//! parent knows it by.

use std::cell::RefCell;
use std::collections::HashMap;

use libc::c_long;

use super::processes::Family;
use super::{Answer, Served};
use crate::listener::Paused;
use crate::proc_file::{ProcFile, program_of};

/// `getpid`, and the calls that start a process or a thread.
pub const CALLS: &[c_long] = &[
    libc::SYS_getpid,
    libc::SYS_clone,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];
/// The id of the command itself. Init has 1.
const FIRST: usize = 2;

pub struct ProcessIds(RefCell<Count>);

struct Count {
    latest: usize,
    /// By real id, the number of each process's latest child, until that has asked for it.
    youngest: HashMap<u32, usize>,
    /// By real id, what each nvcc has been told.
    told: HashMap<u32, usize>,
}

impl ProcessIds {
    pub fn new(family: &Family) -> Self {
        let youngest = HashMap::from([(family.init, FIRST)]);
        Self(RefCell::new(Count { latest: FIRST, youngest, told: HashMap::new() }))
    }

    pub fn serve(&self, paused: &Paused, family: &Family) -> Served {
        let Count { latest, youngest, told } = &mut *self.0.borrow_mut();
        let process = family.asker(paused.thread()).process();
        if paused.number() != libc::SYS_getpid {
            *latest += 1;
            youngest.insert(process, *latest);
            return Ok(Answer::Resume);
        } else if !program_of(process).is_some_and(|program| program.ends_with("nvcc")) {
            return Ok(Answer::Resume);
        }
        // Jobs that start side by side have no fixed numbers in a namespace either. They must only differ.
        let id = told.entry(process).or_insert_with(|| {
            let parent = ProcFile::read(process, "status").number("PPid");
            parent.and_then(|parent| youngest.remove(&parent)).unwrap_or_else(|| {
                *latest += 1;
                *latest
            })
        });
        Ok(Answer::Value(*id))
    }
}
