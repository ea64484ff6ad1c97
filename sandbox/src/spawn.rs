//! Starts a sandbox's first process.
//!
//! The child borrows the parent's memory until it runs init, as with `vfork`, so starting costs
//! the same however large the parent is, and nothing of the parent stays behind in the sandbox.

use std::ffi::{CString, OsString, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{OnceLock, PoisonError, RwLock};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::setup::{INIT_FD, Op, c_string, check};
use crate::{
    Confinement, Error, Facility, Grants, INIT, Spec, Streams, file_ids, filter, intercept, mounts,
    ruleset, trace, variation,
};

/// Held for reading while a child has copies of the parent's descriptors.
static SPAWNING: RwLock<()> = RwLock::new(());

/// Waits until no starting sandbox holds a copy of a file that this process has closed.
///
/// Call it between writing a program and running it, or that run may fail with "text file busy".
pub fn wait_for_spawns() {
    drop(SPAWNING.write());
}

/// A running init. Dropping it ends the sandbox and reaps it.
pub struct Init {
    /// It leads the process group of the command.
    pub pid: Pid,
    /// Our end of the status socket.
    pub status: OwnedFd,
}

impl Init {
    /// Asks init to kill every process, report and exit.
    pub fn stop(&self) {
        // This fails only when init has already gone.
        let _ = rustix::net::shutdown(&self.status, rustix::net::Shutdown::Write);
        // Without a PID namespace, the command could have suspended init.
        let _ = rustix::process::kill_process(self.pid, Signal::CONT);
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.stop();
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// What the child works from, and where it leaves the position and cause of a failure.
struct Job<'a> {
    ops: &'a [Op],
    args: Vec<*const libc::c_char>,
    env: Vec<*const libc::c_char>,
    failure: Option<(usize, io::Error)>,
}

pub fn spawn(spec: &Spec, grants: &Grants, streams: [BorrowedFd<'_>; 3]) -> Result<Init, Error> {
    let (status, inner) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    let (ruleset, restrict) = ruleset::prepare(&spec.confinement, grants)?;
    let [input, output, errors] = streams.map(|fd| fd.as_raw_fd());
    // `input` also holds the place of the list of children, which the child must open itself.
    let fds = [
        input,
        output,
        errors,
        inner.as_raw_fd(),
        input,
        init_program()?.as_raw_fd(),
        ruleset.as_raw_fd(),
    ];

    let mut ops = vec![Op::Descriptors(fds), Op::Reset];
    let mut namespaces = 0;
    match &spec.confinement {
        Confinement::Namespaces(root) => {
            namespaces = libc::CLONE_NEWUSER
                | libc::CLONE_NEWNS
                | libc::CLONE_NEWPID
                | libc::CLONE_NEWNET
                | libc::CLONE_NEWIPC
                | libc::CLONE_NEWUTS
                | libc::CLONE_NEWCGROUP;
            ops.extend(mounts::steps(root, grants)?);
        }
        Confinement::Landlock { .. } => ops.push(Op::WatchChildren),
    }
    ops.push(Op::Enter(c_string(&spec.cwd)?));
    ops.extend(restrict);
    if namespaces == 0 {
        ops.push(Op::Filter { program: filter::no_sockets(), listen: false });
    }
    let starts = intercept::CALLS.into_iter().filter(|_| spec.intercepts());
    if spec.trace || grants.variation.is_some() {
        let traced = trace::calls().filter(|_| spec.trace);
        let watches_descriptors = spec.trace && matches!(spec.streams, Streams::Separate(_));
        let traced =
            traced.chain(trace::DUPLICATIONS.iter().copied().filter(|_| watches_descriptors));
        let answered = variation::CALLS.into_iter().filter(|_| grants.variation.is_some());
        let fixed =
            file_ids::FileIds::of(spec).map_or(&[][..], |_| file_ids::CALLS).iter().copied();
        let program = filter::pause_at(traced.chain(answered).chain(fixed).chain(starts));
        ops.push(Op::Filter { program, listen: true });
    } else if spec.intercepts() {
        ops.push(Op::Filter { program: filter::pause_only_at(starts), listen: true });
    }

    let args = init_args(spec)?;
    let variable = |(name, value): &(OsString, OsString)| {
        c_string([name.as_os_str(), value].join("=".as_ref()))
    };
    let env = spec.env.iter().map(variable).collect::<io::Result<Vec<_>>>()?;
    let pointers = |list: &[CString]| {
        list.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let mut job = Job { ops: &ops, args: pointers(&args), env: pointers(&env), failure: None };

    let pid = clone(&mut job, namespaces).map_err(|cause| match cause.raw_os_error() {
        Some(libc::EAGAIN | libc::ENOMEM) => Error::Io(cause),
        _ => Error::Refused {
            facility: Facility::Namespaces,
            step: "create namespaces".to_owned(),
            cause,
        },
    })?;
    let init = Init { pid, status };
    match job.failure {
        None => Ok(init),
        Some((position, cause)) => Err(match ops.get(position) {
            Some(op) => op.failure(cause),
            None => Error::Exec { program: spec.program.clone(), cause },
        }),
    }
}

/// Init's own name, the paths to try, an empty string, then the command's arguments.
fn init_args(spec: &Spec) -> io::Result<Vec<CString>> {
    let mut args = vec![c"init".to_owned()];
    if spec.program.as_bytes().contains(&b'/') {
        args.push(c_string(&spec.program)?);
    } else if let Some((_, search)) = spec.env.iter().find(|(name, _)| name == "PATH") {
        for folder in std::env::split_paths(search).filter(|_| !spec.program.is_empty()) {
            args.push(c_string(folder.join(&spec.program))?);
        }
    }
    args.push(CString::default());
    args.into_iter().map(Ok).chain(spec.args.iter().map(c_string)).collect()
}

/// Init's program, in a sealed file in memory.
fn init_program() -> io::Result<&'static OwnedFd> {
    static PROGRAM: OnceLock<OwnedFd> = OnceLock::new();
    if let Some(program) = PROGRAM.get() {
        return Ok(program);
    }
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the EXEC flag, and need none.
    let file = rustix::fs::memfd_create(c"init", flags | MemfdFlags::EXEC)
        .or_else(|_| rustix::fs::memfd_create(c"init", flags))?;
    let mut file = std::fs::File::from(file);
    io::Write::write_all(&mut file, INIT)?;
    let seals = SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(PROGRAM.get_or_init(|| file.into()))
}

/// Runs `job` in a new process, and returns once that has started init or failed.
fn clone(job: &mut Job<'_>, namespaces: i32) -> io::Result<Pid> {
    let mut stack = Vec::<u128>::with_capacity(16 * 1024);
    let flags = namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let _spawning = SPAWNING.read().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: this thread is suspended until the child execs or exits, so `job` and `stack` outlive
    // its use of them. Signals stay blocked, so none of our handlers runs on the shared memory.
    let pid = unsafe {
        let before = block_signals(u64::MAX);
        let top = stack.as_mut_ptr().add(stack.capacity()).cast();
        let pid = check(libc::clone(child, top, flags, std::ptr::from_mut(job).cast()).into());
        block_signals(before);
        pid?
    };
    Pid::from_raw(pid as i32).ok_or_else(|| io::Error::other("clone returned no process"))
}

/// Blocks exactly the signals in `mask` on this thread, and returns the mask before. libc's own
/// function would leave out the signals that it uses itself.
fn block_signals(mask: u64) -> u64 {
    let mut before = 0u64;
    let call = libc::SYS_rt_sigprocmask;
    // SAFETY: both pointers are to a kernel signal set, which has 8 bytes.
    unsafe { libc::syscall(call, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8usize) };
    before
}

extern "C" fn child(job: *mut c_void) -> i32 {
    // SAFETY: `clone` passes a `Job`, and leaves it alone until we exec or exit.
    let job = unsafe { &mut *job.cast::<Job<'_>>() };
    for (position, op) in job.ops.iter().enumerate() {
        if let Err(cause) = op.apply() {
            job.failure = Some((position, cause));
            return 1;
        }
    }
    // SAFETY: both lists hold C strings and end in a null pointer.
    unsafe {
        libc::syscall(
            libc::SYS_execveat,
            INIT_FD,
            c"".as_ptr(),
            job.args.as_ptr(),
            job.env.as_ptr(),
            libc::AT_EMPTY_PATH,
        )
    };
    job.failure = Some((job.ops.len(), io::Error::last_os_error()));
    1
}
