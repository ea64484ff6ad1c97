//! Keeps a command's signals, and its other calls that take a process id, among its own processes.
//!
//! Those are the descendants of init, which adopts every orphan. Init itself is out of their reach,
//! since it must live to end them.

use libc::c_long;
use rustix::io::Errno;
use rustix::process::Pid;

use super::{Answer, DONE, Served};
use crate::listener::Paused;
use crate::proc_file::ProcFile;
use crate::stats::children;

/// The calls that act on the caller if their first argument is 0, and else on that process.
pub const ON_ANY_PROCESS: [c_long; 14] = [
    libc::SYS_get_robust_list,
    libc::SYS_getpgid,
    libc::SYS_getsid,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_prlimit64,
    libc::SYS_sched_getattr,
    libc::SYS_sched_getparam,
    libc::SYS_sched_getscheduler,
    libc::SYS_sched_rr_get_interval,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];
/// The calls that are always judged.
pub const CALLS: [c_long; 10] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_pidfd_open,
    libc::SYS_getpriority,
    libc::SYS_setpriority,
    libc::SYS_ioprio_get,
    libc::SYS_ioprio_set,
];

/// The processes of one sandbox.
pub struct Family {
    pub init: u32,
}

/// The thread on whose behalf a path is followed.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    family: &'a Family,
    pub thread: u32,
}

impl Asker<'_> {
    pub fn process(self) -> u32 {
        // SAFETY: takes no pointer, and signal 0 is not sent. It succeeds for a process's first thread.
        match unsafe { libc::syscall(libc::SYS_tgkill, self.thread, self.thread, 0) } {
            0 => self.thread,
            _ => ProcFile::read(self.thread, "status").number("Tgid").unwrap_or(self.thread),
        }
    }

    /// Whether the process or thread `id` is the sandbox's.
    pub fn can_reach(self, id: u32) -> bool {
        let parent = |id: &u32| ProcFile::read(id, "status").number("PPid").filter(|id| *id != 0);
        // An ancestor that ends meanwhile breaks the chain, and its children are then init's.
        let descends =
            || std::iter::successors(parent(&id), parent).any(|it| it == self.family.init);
        id == self.thread || descends() || descends()
    }
}

impl Family {
    pub fn asker(&self, thread: u32) -> Asker<'_> {
        Asker { family: self, thread }
    }

    pub fn judges(number: c_long) -> bool {
        CALLS.contains(&number) || ON_ANY_PROCESS.contains(&number) || number == libc::SYS_fcntl
    }

    pub fn serve(&self, paused: &Paused) -> Served {
        const IOPRIO_WHO_PROCESS: i32 = 1;
        let [first, second, third] = [0, 1, 2].map(|position| paused.int(position));
        // These calls can also name a whole group, or all of a user's processes.
        let one_process = |kind| (first == kind).then_some(second).ok_or(Errno::PERM);
        let id = match paused.number() {
            libc::SYS_kill if first <= 0 => return self.signal_group(paused, first, second),
            libc::SYS_getpriority | libc::SYS_setpriority => {
                one_process(libc::PRIO_PROCESS as i32)?
            }
            libc::SYS_ioprio_get | libc::SYS_ioprio_set => one_process(IOPRIO_WHO_PROCESS)?,
            // This is `F_SETOWN`, which names who is signalled when a file is ready.
            libc::SYS_fcntl => third,
            _ => first,
        };
        let asker = self.asker(paused.thread());
        match id == 0 || u32::try_from(id).is_ok_and(|id| asker.can_reach(id)) {
            true => Ok(Answer::Resume),
            false => Err(Errno::SRCH.into()),
        }
    }

    /// Answers `kill` with 0 for the caller's group, -1 for all other processes, or a negated group.
    fn signal_group(&self, paused: &Paused, target: i32, signal: i32) -> Served {
        let caller = self.asker(paused.thread()).process();
        let group = if target == 0 { group_of(caller) } else { Some(target.unsigned_abs()) };
        let is_meant = |id: &u32| if target == -1 { *id != caller } else { group_of(*id) == group };
        let members: Vec<_> = self.members().into_iter().filter(is_meant).collect();
        // A group lies in one session, and the sandbox shares none with the host. Init blocks all the
        // signals that can be blocked.
        let is_blockable = ![libc::SIGKILL, libc::SIGSTOP].contains(&signal);
        if members.is_empty() {
            return Err(Errno::SRCH.into());
        } else if target != -1 && (is_blockable || group != Some(self.init)) {
            return Ok(Answer::Resume);
        }
        for member in members {
            // SAFETY: takes no pointer. It fails only if the process has just ended.
            unsafe { libc::kill(member as i32, signal) };
        }
        DONE
    }

    fn members(&self) -> Vec<u32> {
        let mut members = children(self.init);
        let mut next = 0;
        while let Some(&process) = members.get(next) {
            members.extend(children(process));
            next += 1;
        }
        members
    }
}

fn group_of(process: u32) -> Option<u32> {
    let group = rustix::process::getpgid(Some(Pid::from_raw(process as i32)?)).ok()?;
    Some(group.as_raw_pid().unsigned_abs())
}
