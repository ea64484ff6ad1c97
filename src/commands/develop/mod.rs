//! `hbuild develop`: a shell or a command in a target's build folder.

mod pty;
mod target;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use hbuild_core::{
    Console, DevelopSession, Error, ErrorKind, Event, Listener, Result, own_streams, text,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::pty::Pty;
use self::target::Target;
use super::project::BuildRequest;
use super::{Context, Outcome};
use crate::{report, signals};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Empty the folder first, and configure it again
    #[arg(long)]
    clean: bool,
    /// The target
    label: String,
    /// Run this in place of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    report::refuse_stdout(cx.settings.flags.report.as_deref(), "command")?;
    let label = cx.settings.workspace()?.label(&args.label)?;
    let read = move |cx: &Context| {
        BuildRequest::read(&cx.settings, &[args.label], cx.settings.local_copies()?)
    };
    let target = Arc::new(Target { cx: cx.clone(), request: cx.blocking(read).await?, label });
    let mut opened = target.clone().open(args.clean, true).await;
    // The analysis cache holds too little of the graph to make a damaged blob again.
    if opened.as_ref().is_err_and(|errors| errors.iter().any(|it| it.kind == ErrorKind::Damaged)) {
        opened = target.clone().open(args.clean, false).await;
    }
    let session = match opened {
        Ok(session) => session,
        Err(errors) => return Ok(errors.into()),
    };
    let command = args.command.iter().map(text::encode).collect();
    let work = async {
        cx.events.terminal.lend(true);
        let status = match configure(&session).await {
            Ok(()) => enter(&session, command, target).await,
            Err(error) => Err(error),
        };
        cx.events.terminal.lend(false);
        status
    };
    let status = session.uploading(work).await;
    cx.events.on(Event::UploadsPending(0));
    Ok(Outcome { status: Some(status?), ..Outcome::default() })
}

/// What configuring prints goes to standard error, since standard output is the command's.
async fn configure(session: &DevelopSession) -> Result<()> {
    let mut _forwarding = None;
    session
        .configure(|| {
            let errors = || io::stderr().as_fd().try_clone_to_owned();
            let (started, group) = watch::channel(None);
            _forwarding = Some(signals::forward(group)?);
            let streams = [File::open("/dev/null")?.into(), errors()?, errors()?];
            Ok(Console { streams, terminal: None, started })
        })
        .await
}

/// Runs the user's `command`, on a pseudo-terminal if they are at a terminal.
async fn enter(session: &DevelopSession, command: Vec<String>, target: Arc<Target>) -> Result<u8> {
    let mut env = BTreeMap::from_iter(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
    env.extend(command.is_empty().then(|| ("PS1".to_owned(), "hbuild:$PWD$ ".to_owned())));
    let (started, group) = watch::channel(None);
    if !pty::is_wanted() {
        let console = Console { streams: own_streams()?, terminal: None, started };
        let _forwarding = signals::forward(group)?;
        return session.run(command, env, console, target).await;
    }

    let mut resized = signal(SignalKind::window_change())?;
    let (pty, console) = Pty::open(started)?;
    let resize = async {
        while resized.recv().await.is_some() {
            pty.resize();
        }
    };
    let status = tokio::select! {
        status = session.run(command, env, console, target) => status,
        // The keys that send signals now reach the pseudo-terminal. So these come from elsewhere, and end it all.
        interrupted = signals::interruption(|| true) => Err(interrupted),
        () = resize => Err(Error::stopped()),
    };
    tokio::task::block_in_place(|| drop(pty));
    status
}
