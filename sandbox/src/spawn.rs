//! Starts a sandbox's first process.
//!
//! The child borrows the parent's memory until it runs init, as with `vfork`, so starting costs
//! the same however large the parent is, and nothing of the parent stays behind in the sandbox.

use std::ffi::{CString, OsString, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::{PoisonError, RwLock};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::errno::check;
use crate::filter::{self, Filter, NAMESPACES};
use crate::setup::{INIT_FD, Op, block_signals, c_string};
use crate::translate::Files;
use crate::{Confinement, Error, Facility, Grants, Mechanism, Spec, embedded, mounts, ruleset};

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
    /// The Landlock ruleset that it runs under.
    pub ruleset: Option<OwnedFd>,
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

/// Starts init. `files` are those of a sandbox whose paths are translated. If there is a
/// `filter`, init installs it for the command, and sends its listener.
pub fn spawn(
    spec: &Spec,
    grants: &Grants,
    streams: [BorrowedFd<'_>; 3],
    files: Option<&Files>,
    filter: Option<&Filter>,
) -> Result<Init, Error> {
    let (status, inner) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    if let Some(filter) = filter {
        rustix::io::write(&status, &filter.for_init())?;
    }
    let landlock = match &spec.confinement {
        Confinement::Root(root) if root.mechanism == Mechanism::NamespacesAlone => None,
        confinement => Some(ruleset::prepare(confinement, grants, files.map(Files::scratch))?),
    };
    let (ruleset, rules) = landlock.unzip();
    let [input, output, errors] = streams.map(|fd| fd.as_raw_fd());
    // `input` also holds the place of the list of children, which the child must open itself, and
    // of a ruleset that is missing.
    let fds = [
        input,
        output,
        errors,
        inner.as_raw_fd(),
        input,
        embedded::init()?.as_raw_fd(),
        ruleset.as_ref().map_or(input, AsRawFd::as_raw_fd),
    ];

    let mut ops = vec![Op::Descriptors(fds), Op::Reset];
    ops.extend(grants.terminal.is_some().then_some(Op::TakeTerminal));
    let mut namespaces = 0;
    // The child has left it by the time that `clone` returns.
    let staging;
    match &spec.confinement {
        Confinement::Root(root) if files.is_none() => {
            namespaces = NAMESPACES;
            staging = tempfile::tempdir_in(&root.scratch)?;
            ops.extend(mounts::steps(root, grants, staging.path())?);
        }
        _ => ops.push(Op::WatchChildren),
    }
    let cwd = files.map_or_else(|| Ok(spec.cwd.clone()), |files| files.host_folder(&spec.cwd))?;
    ops.push(Op::Enter(c_string(cwd)?));
    ops.extend(rules.into_iter().flatten());
    ops.push(Op::DropPrivileges);
    ops.extend(ruleset.is_some().then_some(Op::Restrict));
    if let Confinement::Host { .. } = spec.confinement {
        ops.push(Op::Filter(filter::no_sockets()));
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
    let init = Init { pid, status, ruleset };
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
