//! Keeps the end of a child process from failing its parent's paused call.
//!
//! Until the supervisor has picked a paused call up, a signal interrupts it. If the signal's handler
//! lacks `SA_RESTART`, the call then fails with `EINTR`, which no program expects of `stat`. dash
//! has such a handler for `SIGCHLD`, so `test -e FILE` would be false whenever a background job ended
//! at that moment. So the flag is added to each handler of that signal as it is installed.

use libc::{c_long, seccomp_notif};

use crate::memory;

/// The call that installs a handler. Its first argument is the signal, and its second the handler.
pub const CALL: c_long = libc::SYS_rt_sigaction;
/// Where the flags are in the kernel's `struct sigaction`.
const FLAGS: usize = size_of::<usize>();

/// Adds `SA_RESTART` to the handler that a paused [`CALL`] installs. Where that memory cannot be
/// written, the program has not gone through a C library, and its handler stays as it is.
pub fn ask_for_restarts(call: &seccomp_notif) {
    let address = (call.data.args[1] as usize).wrapping_add(FLAGS);
    let mut flags = [0; size_of::<u64>()];
    if memory::read(call.pid, address, &mut flags).unwrap_or(false) {
        let flags = u64::from_ne_bytes(flags) | libc::SA_RESTART as u64;
        let _ = memory::write(call.pid, address, &flags.to_ne_bytes());
    }
}
