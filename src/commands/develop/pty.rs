//! A pseudo-terminal between the user's terminal and a sandbox.
//!
//! Job control needs a controlling terminal. With the user's own, a program in the sandbox could type into
//! their shell. So it gets a new one, and the user's passes every byte on, in raw mode.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::thread::JoinHandle;

use hbuild_core::{Console, Result};
use hbuild_sandbox::Group;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::sync::watch;

/// Whether the user is at a terminal, with hbuild in its foreground.
pub fn is_wanted() -> bool {
    let is_behind =
        termios::tcgetpgrp(io::stdin()).is_ok_and(|it| it != rustix::process::getpgrp());
    io::stdin().is_terminal() && io::stdout().is_terminal() && !is_behind
}

/// Dropping it shows the last output, and gives the user's terminal its settings back.
pub struct Pty {
    master: OwnedFd,
    settings: Termios,
    /// Closed to stop both threads.
    running: Option<io::PipeWriter>,
    output: Option<JoinHandle<io::Result<()>>>,
}

impl Pty {
    /// Also gives the console for the command.
    pub fn open(started: watch::Sender<Option<Group>>) -> Result<(Self, Console)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
        let path = std::ffi::OsString::from_vec(pty::ptsname(&master, Vec::new())?.into_bytes());
        let settings = termios::tcgetattr(io::stdin())?;
        termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
        let errors = match io::stderr().is_terminal() {
            true => slave.try_clone()?,
            false => io::stderr().as_fd().try_clone_to_owned()?,
        };
        let streams = [slave.try_clone()?, slave, errors];

        let (stop, running) = io::pipe()?;
        let mut this = Self { master, settings, running: Some(running), output: None };
        this.resize();
        let mut raw = this.settings.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        // Nobody waits for the first thread, which blocks if the command reads none of what is typed.
        relay(io::stdin().as_fd(), this.master.as_fd(), stop.try_clone()?, Leftovers::Stay)?;
        this.output =
            Some(relay(this.master.as_fd(), io::stdout().as_fd(), stop, Leftovers::Follow)?);
        Ok((this, Console { streams, terminal: Some(path.into()), started }))
    }

    /// Gives it the size that the user's terminal has now.
    pub fn resize(&self) {
        // Without a size, programs take the usual one.
        let _ = termios::tcgetwinsize(io::stdout())
            .and_then(|it| termios::tcsetwinsize(&self.master, it));
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        self.running = None;
        // Either fails only if the user's terminal has gone.
        let _ = self.output.take().map(JoinHandle::join);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.settings);
    }
}

/// What becomes of the bytes that are waiting when a relay is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leftovers {
    Stay,
    Follow,
}

/// Copies from one stream to the other on a thread of its own, until `stop` is closed.
fn relay(
    from: BorrowedFd<'_>,
    to: BorrowedFd<'_>,
    stop: io::PipeReader,
    leftovers: Leftovers,
) -> io::Result<JoinHandle<io::Result<()>>> {
    let mut from = File::from(from.try_clone_to_owned()?);
    let mut to = File::from(to.try_clone_to_owned()?);
    std::thread::Builder::new().spawn(move || {
        let mut buffer = [0; 16 * 1024];
        loop {
            let mut polls = [PollFd::new(&from, PollFlags::IN), PollFd::new(&stop, PollFlags::IN)];
            retry_on_intr(|| poll(&mut polls, None))?;
            let [has_data, is_stopped] = polls.map(|it| !it.revents().is_empty());
            if is_stopped && (!has_data || leftovers == Leftovers::Stay) {
                return Ok(());
            }
            match from.read(&mut buffer)? {
                0 => return Ok(()),
                size => to.write_all(&buffer[..size])?,
            }
        }
    })
}
