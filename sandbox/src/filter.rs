//! Seccomp programs: one closes the network where no namespace does, others pause at chosen calls.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use libc::{SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
use libc::{c_long, c_ulong, sock_filter};

use crate::{memory, restart};

/// Without this flag, some kernels slow every filtered process down.
pub const FLAGS: c_ulong = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
/// The flags of `clone` that make namespaces.
pub const NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;

pub const ALLOW: sock_filter = finish(SECCOMP_RET_ALLOW);
pub const PAUSE: sock_filter = finish(SECCOMP_RET_USER_NOTIF);

const NATIVE: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
const X32_CALLS: u32 = 0x4000_0000;
// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// A program that has a listener.
pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Applies `rules`, and then pauses at each of `calls`. It also pauses at every call of another
    /// ABI, and where a handler of `SIGCHLD` is [installed](restart).
    pub fn pausing_at(rules: Vec<sock_filter>, calls: impl Iterator<Item = c_long>) -> Self {
        let mut program = preamble(PAUSE);
        program.extend(rules);
        let handles_children = when(libc::SIGCHLD, PAUSE);
        program.extend(for_call(restart::CALL, &[&[argument(0)], &handles_children, &[ALLOW]]));
        Self::ending(program, calls)
    }

    /// Pauses at each of `calls` and refuses nothing, so 32-bit programs still run.
    pub fn pausing_only_at(calls: impl Iterator<Item = c_long>) -> Self {
        let native = vec![load(ARCHITECTURE), jump(BPF_JEQ, NATIVE, 1, 0), ALLOW, load(NUMBER)];
        Self::ending(native, calls)
    }

    fn ending(mut program: Vec<sock_filter>, calls: impl Iterator<Item = c_long>) -> Self {
        program.extend(calls.flat_map(|call| when(call, PAUSE)));
        program.push(ALLOW);
        Self(program)
    }

    /// The message from which init installs it.
    pub fn for_init(&self) -> Vec<u8> {
        let waits =
            if outlasts_signals() { libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV } else { 0 };
        let flags = FLAGS | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | waits;
        // SAFETY: an instruction has no padding.
        let program = self.0.iter().flat_map(|it| unsafe { memory::bytes_of(it) });
        flags.to_ne_bytes().iter().chain(program).copied().collect()
    }
}

/// Whether a call that the supervisor is working on goes on waiting when a signal comes. Before
/// Linux 5.19 it starts over, so the supervisor can watch calls there, but must not act for them.
pub fn outlasts_signals() -> bool {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel checks the flags, and then fails to read the null pointer.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) };
    std::io::Error::last_os_error().raw_os_error() != Some(libc::EINVAL)
}

/// A program that refuses to make sockets.
pub fn no_sockets() -> Vec<sock_filter> {
    let mut program = preamble(refuse(libc::ENOSYS));
    program.extend(when(libc::SYS_socket, refuse(libc::EACCES)));
    program.push(ALLOW);
    program
}

/// Whether a paused call is of another ABI, in which numbers and arguments mean other things.
pub fn is_foreign(call: &libc::seccomp_notif) -> bool {
    call.data.arch != NATIVE || call.data.nr as u32 >= X32_CALLS
}

/// Closes the ways around a filter, and loads the call's number. Calls of other ABIs end with
/// `foreign`, and io_uring is refused.
fn preamble(foreign: sock_filter) -> Vec<sock_filter> {
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, NATIVE, 1, 0), foreign];
    program.extend([load(NUMBER), jump(BPF_JGE, X32_CALLS, 0, 1), foreign]);
    program.extend(when(libc::SYS_io_uring_setup, refuse(libc::ENOSYS)));
    program
}

/// Runs `steps` if the loaded number is that of `call`. They must end the program.
pub fn for_call(call: c_long, steps: &[&[sock_filter]]) -> Vec<sock_filter> {
    let steps = steps.concat();
    [&[jump(BPF_JEQ, call as u32, 0, steps.len() as u8)], &steps[..]].concat()
}

/// Ends with `ending` if `value` is what was loaded.
pub fn when(value: impl Into<c_long>, ending: sock_filter) -> [sock_filter; 2] {
    [jump(BPF_JEQ, value.into() as u32, 0, 1), ending]
}

/// Fails the call. With an `errno` of 0, the call succeeds and does nothing.
pub const fn refuse(errno: i32) -> sock_filter {
    finish(SECCOMP_RET_ERRNO | errno as u32)
}

/// Loads the low half of an argument.
pub fn argument(position: u32) -> sock_filter {
    load(ARGUMENTS + 8 * position)
}

/// Loads its high half.
pub fn argument_top(position: u32) -> sock_filter {
    load(ARGUMENTS + 8 * position + 4)
}

/// Clears all other bits of what was loaded.
pub fn keep_bits(mask: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_ALU | libc::BPF_AND | BPF_K) as u16, jt: 0, jf: 0, k: mask }
}

/// Compares what was loaded with `value`, and skips that many instructions.
pub fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: if_true, jf: if_false, k: value }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

const fn finish(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}
