//! Passes signals on to a sandboxed command of the user's, which is in a session of its own.

use hbuild_core::Result;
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

/// Sends them to the command's `group` once that is known, until the result is dropped.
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
