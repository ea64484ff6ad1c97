//! Hears the signals that stop hbuild, or passes them on to a command of the user's, whose sandbox is a
//! session of its own.

use hbuild_core::{Error, ErrorKind, Result};
use hbuild_sandbox::Group;
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::host;

/// What a terminal or a supervisor sends to hbuild, and means for the command.
const FORWARDED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::TSTP,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

/// Waits for a signal to stop that comes while it `is_ours`, and gives the error to end with.
pub async fn interruption(is_ours: impl Fn() -> bool) -> Error {
    let wait = async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup =
            (!host::ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                Some(()) = async { hangup.as_mut()?.recv().await } => {}
            }
            if is_ours() {
                return Ok(Error::new(ErrorKind::Stopped, "interrupted"));
            }
        }
    };
    wait.await.unwrap_or_else(|cause: std::io::Error| cause.into())
}

/// Sends signals to the command's `group` once that is known, until the result is dropped.
pub fn forward(group: watch::Receiver<Option<Group>>) -> Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for kind in FORWARDED.into_iter().filter(|it| *it != Signal::HUP || !host::ignores_hangups()) {
        let mut heard = signal(SignalKind::from_raw(kind.as_raw()))?;
        let mut group = group.clone();
        tasks.spawn(async move {
            let Ok(Some(group)) = group.wait_for(Option::is_some).await.map(|group| *group) else {
                return;
            };
            while heard.recv().await.is_some() {
                send(kind, group);
            }
        });
    }
    Ok(tasks)
}

fn send(signal: Signal, group: Group) {
    if signal == Signal::TSTP {
        // The kernel drops this signal for a group that no shell controls.
        group.signal(Signal::STOP);
        let _ = kill_process(getpid(), Signal::STOP);
        group.signal(Signal::CONT);
    } else {
        group.signal(signal);
    }
}
