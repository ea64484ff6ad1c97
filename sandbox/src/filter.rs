//! Seccomp programs: one closes the network where no namespace does, others pause at chosen calls.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter,
};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};

use crate::restart;
use crate::setup::INIT_FD;

const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
const X32_CALLS: u32 = 0x4000_0000;
// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;

/// A program that refuses to make sockets.
pub fn no_sockets() -> Vec<sock_filter> {
    let mut program = preamble(refuse(libc::ENOSYS));
    program.extend(when(libc::SYS_socket, refuse(libc::EACCES)));
    program.push(finish(SECCOMP_RET_ALLOW));
    program
}

/// A program that pauses at each of `calls`, at every call of another ABI, and where a handler of
/// `SIGCHLD` is [installed](restart).
pub fn pause_at(calls: impl Iterator<Item = c_long>) -> Vec<sock_filter> {
    let mut program = preamble(SECCOMP_RET_USER_NOTIF);
    program.extend([jump(BPF_JEQ, restart::CALL as u32, 0, 4), load(FIRST_ARGUMENT)]);
    program.extend(when(libc::SIGCHLD.into(), SECCOMP_RET_USER_NOTIF));
    program.push(finish(SECCOMP_RET_ALLOW));
    pausing(program, calls)
}

/// Whether a paused call is of another ABI, in which numbers and arguments mean other things.
pub fn is_foreign(call: &libc::seccomp_notif) -> bool {
    call.data.arch != NATIVE || call.data.nr as u32 >= X32_CALLS
}

/// A program that pauses at each of `calls` and refuses nothing, so 32-bit programs still run.
pub fn pause_only_at(calls: impl Iterator<Item = c_long>) -> Vec<sock_filter> {
    let native = vec![
        load(ARCHITECTURE),
        jump(BPF_JEQ, NATIVE, 1, 0),
        finish(SECCOMP_RET_ALLOW),
        load(NUMBER),
    ];
    pausing(native, calls)
}

/// Ends a `program` that has loaded the call's number. The call that starts init is not paused:
/// nobody listens yet.
fn pausing(mut program: Vec<sock_filter>, calls: impl Iterator<Item = c_long>) -> Vec<sock_filter> {
    program.extend([jump(BPF_JEQ, libc::SYS_execveat as u32, 0, 4), load(FIRST_ARGUMENT)]);
    program.extend(when(INIT_FD.into(), SECCOMP_RET_ALLOW));
    program.push(load(NUMBER));
    program.extend(calls.flat_map(|call| when(call, SECCOMP_RET_USER_NOTIF)));
    program.push(finish(SECCOMP_RET_ALLOW));
    program
}

/// Closes the ways around a filter, and loads the call's number. Calls of other ABIs get the action
/// `foreign`, and io_uring is refused.
fn preamble(foreign: u32) -> Vec<sock_filter> {
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, NATIVE, 1, 0), finish(foreign)];
    program.extend([load(NUMBER), jump(BPF_JGE, X32_CALLS, 0, 1), finish(foreign)]);
    program.extend(when(libc::SYS_io_uring_setup, refuse(libc::ENOSYS)));
    program
}

fn when(value: c_long, action: u32) -> [sock_filter; 2] {
    [jump(BPF_JEQ, value as u32, 0, 1), finish(action)]
}

fn refuse(errno: i32) -> u32 {
    SECCOMP_RET_ERRNO | errno as u32
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_true, jf: if_false, k: value }
}

fn finish(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
