//! Runs a sandbox to its end, passing what happens in it to an observer.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::pipe::{PipeFlags, pipe_with};

use crate::protocol::{EXEC_FAILED, FILTERED, FINISHED, Status};
use crate::spawn::{Init, spawn};
use crate::tracer::{self, Tracer};
use crate::translate::{Files, Translator};
use crate::{Error, Grants, Group, Inherited, Observer, Spec, Streams};

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited with this status.
    Exited(u8),
    /// This signal killed it.
    Killed(i32),
    /// It ran past the spec's time-out.
    TimedOut,
    /// The caller stopped it.
    Stopped,
}

/// What a finished sandbox did.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// How the command ended.
    pub ending: Ending,
    /// The CPU time of all its processes.
    pub cpu: Duration,
    /// The peak resident memory of its largest process, in bytes.
    pub peak_rss: u64,
}

/// Runs `spec` with `grants`, and returns when none of its processes is left.
///
/// The sandbox is stopped early when `stop` becomes readable or its other end closes, and when
/// this process dies.
pub fn run_with(
    spec: &Spec,
    grants: &Grants,
    stop: BorrowedFd<'_>,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    let root = spec.translated_root();
    let files = root.map(|root| Files::new(root, grants)).transpose()?;
    let filter = tracer::filter(spec, grants, files.as_ref())?;
    let spawn = |streams: [BorrowedFd<'_>; 3]| {
        spawn(spec, grants, streams, files.as_ref(), filter.as_ref())
    };
    let Started { init, input, pipes } = start(spec, spawn)?;
    observer.started(Group(init.pid));
    if spec.intercepts() {
        let socket = files.as_ref().map_or_else(|| receive_fd(&init), Files::listen_to_shim);
        observer.listen(socket?.into());
    }
    let translator = (files.as_ref().zip(init.ruleset.as_ref()))
        .map(|(files, ruleset)| Translator::new(files, spec, grants, init.pid, ruleset));
    let translator = translator.transpose()?;
    let listener = filter.map(|_| receive_fd(&init)).transpose()?;
    let tracer = listener.map(|fd| Tracer::new(fd, spec, grants.variation, init.pid, translator));
    let deadline = spec.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let mut buffer = vec![0; 64 * 1024];

    let mut polls =
        vec![PollFd::new(&init.status, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
    polls.extend(pipes.iter().map(|pipe| PollFd::new(&pipe.read, PollFlags::IN)));
    polls.extend(tracer.iter().map(|tracer| PollFd::new(tracer, PollFlags::IN)));
    let cut_short = loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if left == Some(Duration::ZERO) {
            break Some(Ending::TimedOut);
        }
        match poll(&mut polls, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
            Err(Errno::INTR) => continue,
            result => result?,
        };
        let ready = |index: usize| polls[index].revents().contains(PollFlags::IN);
        if !polls[0].revents().is_empty() {
            break None;
        }
        if !polls[1].revents().is_empty() || observer.is_done() {
            break Some(Ending::Stopped);
        }
        for index in (0..pipes.len()).filter(|index| ready(2 + index)) {
            forward(&pipes, index, &mut buffer, observer)?;
        }
        match (&tracer, polls.get(2 + pipes.len()).map(PollFd::revents)) {
            (Some(tracer), Some(events)) if events.contains(PollFlags::IN) => {
                tracer.serve(observer)?;
            }
            // No process is left under the filter, and init is about to report.
            (_, Some(events)) if events.contains(PollFlags::HUP) => _ = polls.pop(),
            _ => {}
        }
    };

    init.stop();
    let outcome = read_outcome(&init, spec)?;
    drop(polls);
    tracer.map(Tracer::finish).transpose()?;
    for index in 0..pipes.len() {
        while forward(&pipes, index, &mut buffer, observer)? {}
    }
    if input.map(rustix::io::ioctl_fionread).transpose()? == Some(0) {
        observer.inherited(Inherited::Input);
    }
    Ok(Outcome { ending: cut_short.unwrap_or(outcome.ending), ..outcome })
}

/// We keep the writing end too, so that a command which closes its streams causes no hang-up.
struct Pipe {
    read: OwnedFd,
    write: OwnedFd,
}

struct Started {
    init: Init,
    /// The command's input, if it holds a byte whose absence will tell that it was read.
    input: Option<OwnedFd>,
    pipes: Vec<Pipe>,
}

fn start(
    spec: &Spec,
    spawn: impl FnOnce([BorrowedFd<'_>; 3]) -> Result<Init, Error>,
) -> Result<Started, Error> {
    let count = match &spec.streams {
        Streams::Given(streams) => {
            let init = spawn(streams.each_ref().map(AsFd::as_fd))?;
            return Ok(Started { init, input: None, pipes: Vec::new() });
        }
        Streams::Merged => 1,
        Streams::Separate(_) => 2,
    };
    let mut pipes = Vec::new();
    for _ in 0..count {
        let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&read, true)?;
        pipes.push(Pipe { read, write });
    }
    // A pipe, where the host's /dev/null would be a file of the host in the command's hands.
    let (input, feed) = pipe_with(PipeFlags::CLOEXEC)?;
    let is_watched = matches!(spec.streams, Streams::Separate(None));
    if is_watched {
        rustix::io::write(&feed, b"\n")?;
    }
    drop(feed);
    let given = if let Streams::Separate(file) = &spec.streams { file.as_ref() } else { None };
    let streams =
        [given.unwrap_or(&input).as_fd(), pipes[0].write.as_fd(), pipes[count - 1].write.as_fd()];
    let init = spawn(streams)?;
    Ok(Started { init, input: is_watched.then_some(input), pipes })
}

/// Passes on one piece from a pipe. Returns whether there was one.
fn forward(
    pipes: &[Pipe],
    index: usize,
    buffer: &mut [u8],
    observer: &mut dyn Observer,
) -> Result<bool, Error> {
    match rustix::io::read(&pipes[index].read, &mut *buffer) {
        Ok(0) | Err(Errno::AGAIN) => return Ok(false),
        Ok(size) if index == 0 => observer.output(&buffer[..size])?,
        size => observer.errors(&buffer[..size?])?,
    }
    Ok(true)
}

/// Takes the shim's socket, or the listener of the filter.
fn receive_fd(init: &Init) -> Result<OwnedFd, Error> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut words = [[0; 8]; 4];
    let data = &mut [IoSliceMut::new(words.as_flattened_mut())];
    rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(&init.status, data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    let cause = |errno| io::Error::from_raw_os_error(errno as i32);
    fd.ok_or_else(|| match words.map(i64::from_ne_bytes) {
        [FILTERED, errno @ (1..), ..] => Error::seccomp("install a seccomp filter", cause(errno)),
        [EXEC_FAILED, errno, ..] => cause(errno).into(),
        _ => io::Error::other("the sandbox sent no descriptor; too many files may be open").into(),
    })
}

fn read_outcome(init: &Init, spec: &Spec) -> Result<Outcome, Error> {
    let mut words = [[0; 8]; 4];
    rustix::io::retry_on_intr(|| rustix::io::read(&init.status, words.as_flattened_mut()))?;
    let status: Status = words.map(i64::from_ne_bytes);
    match status {
        [EXEC_FAILED, errno, ..] => Err(Error::Exec {
            program: spec.program.clone(),
            cause: io::Error::from_raw_os_error(errno as i32),
        }),
        [FINISHED, status, cpu, kilobytes] => {
            let ending = match status as i32 {
                status if libc::WIFEXITED(status) => {
                    Ending::Exited(libc::WEXITSTATUS(status) as u8)
                }
                status => Ending::Killed(libc::WTERMSIG(status)),
            };
            let cpu = Duration::from_micros(cpu as u64);
            Ok(Outcome { ending, cpu, peak_rss: kilobytes as u64 * 1024 })
        }
        // Init itself was killed.
        _ => {
            Ok(Outcome { ending: Ending::Killed(libc::SIGKILL), cpu: Duration::ZERO, peak_rss: 0 })
        }
    }
}
