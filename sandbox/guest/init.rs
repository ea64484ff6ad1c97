//! The first process of every sandbox: starts the command, and leaves no process behind.
//!
//! Its arguments are the paths to try, an empty string, then the command's own arguments. It
//! starts with every signal blocked. With no arguments it just succeeds, which lets a host be
//! tried without a toolchain.

#![no_std]
#![no_main]

mod protocol;
mod sys;

use protocol::{CHILDREN_FD, EXEC_FAILED, FILTERED, FINISHED, STATUS_FD, Status};
use sys::{Start, call};

const SIGKILL: usize = 9;
const SIGCHLD: usize = 17;
const ANY: usize = usize::MAX;
const WNOHANG: usize = 1;
const WALL: usize = 0x4000_0000;
/// The kernel takes no longer seccomp program.
const MOST_INSTRUCTIONS: usize = 4096;

unsafe fn main(stack: *const usize) -> u8 {
    const PR_SET_DUMPABLE: usize = 4;
    const PR_SET_CHILD_SUBREAPER: usize = 36;
    const F_SETFD: usize = 2;
    // SAFETY: this is the kernel's stack.
    let start = &unsafe { Start::at(stack) };
    if start.args.len() < 2 {
        return 0;
    }
    let mut space = [0; 1 + MOST_INSTRUCTIONS];
    let filter = receive_filter(&mut space);
    // SAFETY: none of these calls takes a pointer.
    let command = unsafe {
        call(sys::PRCTL, [PR_SET_DUMPABLE, 0, 0, 0, 0]);
        call(sys::PRCTL, [PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0]);
        call(sys::FCNTL, [STATUS_FD as usize, F_SETFD, 1, 0, 0]);
        call(sys::FCNTL, [CHILDREN_FD as usize, F_SETFD, 1, 0, 0]);
        call(sys::CLONE, [SIGCHLD, 0, 0, 0, 0])
    };
    if command <= 0 {
        let error = if command == 0 { execute(start, filter) } else { command };
        report([EXEC_FAILED, -error as i64, 0, 0]);
        return 127;
    }
    let status = wait_for(command);
    end_all();
    let mut usage = [0i64; 18];
    // SAFETY: `usage` has the size of `struct rusage`; -1 is RUSAGE_CHILDREN.
    unsafe { call(sys::GETRUSAGE, [ANY, usage.as_mut_ptr() as usize, 0, 0, 0]) };
    let cpu = (usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3];
    report([FINISHED, status.into(), cpu, usage[4]]);
    0
}

/// The message that waits on the status socket, if there is one.
fn receive_filter(space: &mut [u64]) -> &[u64] {
    const MSG_DONTWAIT: usize = 0x40;
    let args = [STATUS_FD as usize, space.as_mut_ptr() as usize, size_of_val(space), MSG_DONTWAIT];
    // SAFETY: the pointer and the length are those of `space`.
    let size = unsafe { call(sys::RECVFROM, args) };
    &space[..size.max(0) as usize / size_of::<u64>()]
}

/// Puts this process under a seccomp filter, and sends its listener to the library. Init itself
/// stays outside, so that it can still kill when nobody listens.
fn install(flags: u64, program: &[u64]) {
    const SET_MODE_FILTER: usize = 1;
    let filter = [program.len(), program.as_ptr() as usize];
    // SAFETY: `filter` has the layout of `sock_fprog`.
    let listener =
        unsafe { call(sys::SECCOMP, [SET_MODE_FILTER, flags as usize, filter.as_ptr() as usize]) };
    let status: Status = [FILTERED, -listener.min(0) as i64, 0, 0];
    let message = status.map(i64::to_ne_bytes);
    if listener < 0
        || !sys::send_with(STATUS_FD as usize, message.as_flattened(), [listener as i32])
    {
        report(status);
        sys::exit(127);
    }
}

/// Returns only on failure, with the most telling error.
fn execute(start: &Start, filter: &[u64]) -> isize {
    const SIG_SETMASK: usize = 2;
    const ENOENT: isize = -2;
    let (mut error, no_signals) = (ENOENT, 0u64);
    // SAFETY: the strings and both lists come from the kernel, and end as execve requires.
    unsafe {
        call(sys::PRCTL, [4, 1, 0, 0, 0]); // Dumpable again, so that a tracer can read the path.
        if let Some((flags, program)) = filter.split_first() {
            install(*flags, program);
        }
        call(sys::SIGPROCMASK, [SIG_SETMASK, &raw const no_signals as usize, 0, 8, 0]);
        let paths = start.args[1..].iter().take_while(|path| ***path != 0).count();
        let (args, env) = (start.args[paths + 2..].as_ptr(), start.env.as_ptr());
        for &path in &start.args[1..=paths] {
            let result = call(sys::EXECVE, [path as usize, args as usize, env as usize, 0, 0]);
            if result != ENOENT {
                error = result;
            }
        }
    }
    error
}

/// Reaps orphans until `command` ends or the status socket closes. Returns a wait status.
fn wait_for(command: isize) -> i32 {
    #[repr(C)]
    struct Poll(i32, i16, i16);
    let (mask, mut info, mut status) = (1u64 << (SIGCHLD - 1), [0u8; 128], 0i32);
    // SAFETY: every pointer is to a local of the size that its call expects.
    unsafe {
        let signals = call(sys::SIGNALFD, [ANY, &raw const mask as usize, 8, 0, 0]);
        loop {
            match call(sys::WAIT4, [ANY, &raw mut status as usize, WNOHANG | WALL, 0, 0]) {
                ended if ended == command => return status,
                1.. => continue,
                _ => {}
            }
            let mut polls = [Poll(STATUS_FD, 1, 0), Poll(signals as i32, 1, 0)];
            call(sys::PPOLL, [polls.as_mut_ptr() as usize, 2, 0, 0, 0]);
            if polls[0].2 != 0 {
                return SIGKILL as i32;
            }
            if polls[1].2 != 0 {
                call(sys::READ, [signals as usize, info.as_mut_ptr() as usize, info.len(), 0, 0]);
            }
        }
    }
}

/// Kills and reaps every descendant. Orphans become our children, so the loop reaches them all.
fn end_all() {
    let mut list = [0u8; 4096];
    // SAFETY: the one pointer is to `list`, with its length.
    unsafe {
        let owns_namespace = call(sys::GETPID, [0; 5]) == 1;
        loop {
            if owns_namespace {
                call(sys::KILL, [ANY, SIGKILL, 0, 0, 0]);
            } else {
                let buffer = list.as_mut_ptr() as usize;
                let size = call(sys::PREAD, [CHILDREN_FD as usize, buffer, list.len(), 0, 0]);
                let mut pid = 0;
                for &byte in &list[..size.max(0) as usize] {
                    if byte.is_ascii_digit() {
                        pid = pid * 10 + usize::from(byte - b'0');
                    } else if pid != 0 {
                        call(sys::KILL, [core::mem::take(&mut pid), SIGKILL, 0, 0, 0]);
                    }
                }
            }
            if call(sys::WAIT4, [ANY, 0, WALL, 0, 0]) < 0 {
                return;
            }
        }
    }
}

fn report(status: Status) {
    sys::write(STATUS_FD as usize, status.map(i64::to_ne_bytes).as_flattened());
}
