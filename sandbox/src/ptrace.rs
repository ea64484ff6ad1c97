//! Holds a process with `ptrace` for a moment. Each thread of ours holds at most one at a time.

use std::io;

use libc::c_long;

use crate::errno::check;
use crate::proc_file::ProcFile;

/// Attaches to `thread`. Returns false if it is gone, or if a debugger in the sandbox has it already.
pub fn attach(thread: u32, init: u32, options: i32) -> io::Result<bool> {
    match request(libc::PTRACE_SEIZE, thread, 0, (options | libc::PTRACE_O_EXITKILL) as usize) {
        Err(_) if is_traced(thread) && !is_traced(init) => Ok(false),
        attached => attached,
    }
}

/// Waits until the attached thread stops or ends, and gives its id and wait status. `execve` gives a
/// thread the id of its process, so the id may be a new one.
pub fn wait() -> io::Result<(u32, i32)> {
    let mut status = 0;
    loop {
        // SAFETY: writes only `status`.
        let stopped = unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) };
        match check(stopped.into()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            stopped => return Ok((stopped? as u32, status)),
        }
    }
}

/// Lets a stopped thread go on, with `signal` unless that is 0.
pub fn detach(thread: u32, signal: i32) -> io::Result<()> {
    if !request(libc::PTRACE_DETACH, thread, 0, signal as usize)? {
        // It was killed while stopped. Its parent can reap it only after the tracer has.
        // SAFETY: takes no pointer but a null one.
        unsafe { libc::waitpid(thread as i32, std::ptr::null_mut(), libc::__WALL) };
    }
    Ok(())
}

/// Returns false if the thread is gone.
pub fn request(
    request: impl Into<c_long>,
    thread: u32,
    address: usize,
    data: usize,
) -> io::Result<bool> {
    // SAFETY: the requests of this crate that write to our memory are given a buffer with its size.
    match check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), thread, address, data) }) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(false),
        result => result.map(|_| true),
    }
}

fn is_traced(thread: u32) -> bool {
    ProcFile::read(thread, "status").number::<u32>("TracerPid").is_some_and(|id| id != 0)
}
