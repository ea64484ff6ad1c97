//! The commands, one to a file, and the steps that they share.

mod analysis_cache;
mod args;
mod authoring;
mod build;
mod context;
mod develop;
mod diff;
mod doctor;
mod explain;
mod fetch;
mod fsck;
mod gc;
mod import;
mod info;
mod inspect;
mod key;
mod lock;
mod missing;
mod project;
mod run;
mod test;
mod trial;
mod trust;
mod vendor;
mod verify;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use hbuild_core::remote_exec::RemoteExecutor;
use hbuild_core::{Error, Launch, Result};

pub use self::args::{Args, Command, parse as parse_args};
use self::context::{Context, blocking};
use self::explain::dry_run;
use self::project::Project;
pub use self::run::run_program;
use crate::events::Readers;
use crate::settings::Settings;
use crate::workspace::Workspace;

/// How a command ended. With `-k`, a build can have both outputs and errors.
#[derive(Default)]
pub struct Outcome {
    /// The outputs that were built.
    pub folders: Vec<PathBuf>,
    pub errors: Vec<Error>,
    /// Whether a comparison found a difference, which it has shown.
    pub differs: bool,
    /// What to run after the summary.
    pub program: Option<Launch>,
    /// The exit status of a command of the user's that has run.
    pub status: Option<u8>,
}

impl Outcome {
    fn of_comparison(differs: bool) -> Self {
        Self { differs, ..Self::default() }
    }
}

impl From<Vec<Error>> for Outcome {
    fn from(errors: Vec<Error>) -> Self {
        Self { errors, ..Self::default() }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        vec![error].into()
    }
}

pub async fn run(
    args: &Args,
    events: &Arc<Readers>,
    remote_executor: Arc<OnceLock<Arc<RemoteExecutor>>>,
) -> Result<Outcome> {
    let is_dry_run = args.flags.dry_run;
    let has_dry_run = matches!(
        args.command,
        Command::Build { .. }
            | Command::Test(_)
            | Command::Run(_)
            | Command::Fetch { .. }
            | Command::Gc(_)
            | Command::Fsck
            | Command::Info { .. }
    );
    if is_dry_run && !has_dry_run {
        return Err(Error::input("this command has no dry run")
            .with_hint("`--dry-run` is for build, test, run, fetch, gc and fsck"));
    }
    // A command that has nothing to do with a workspace does not read the one that it is run in.
    let uses_workspace = !matches!(
        args.command,
        Command::Diff(_) | Command::Inspect(_) | Command::Gc(_) | Command::Fsck | Command::Key(_)
    );
    let flags = args.flags.clone();
    let resolve = move || {
        let settings = Settings::resolve(flags);
        Ok(if uses_workspace { settings.in_workspace(Workspace::find()) } else { settings })
    };
    let settings = Arc::new(blocking(resolve).await?);
    let cx = &Context { settings, events: events.clone(), remote_executor, store: Arc::default() };
    let done = |()| Outcome::default();
    let mut outcome = match args.command.clone() {
        Command::Build { labels } if is_dry_run => dry_run::run(cx, labels, false).await,
        Command::Test(args) if is_dry_run => dry_run::run(cx, args.labels, true).await,
        Command::Run(args) if is_dry_run => dry_run::run(cx, vec![args.label], false).await,
        Command::Build { labels } => build::run(cx, labels).await,
        Command::Test(args) => test::run(cx, args).await,
        Command::Run(args) => run::run(cx, args).await,
        Command::Develop(args) => develop::run(cx, args).await,
        Command::Verify(args) => verify::run(cx, args).await,
        Command::Vendor(args) => vendor::run(cx, args).await,
        Command::Diff(args) => blocking(move || diff::run(&args)).await,
        Command::Inspect(args) => blocking(move || inspect::run(&args)).await,
        Command::Import(args) => import::run(cx, args).await,
        Command::Lock(args) => lock::run(cx, args).await,
        Command::Explain(command) => explain::run(cx, command).await,
        Command::Authoring(command) => authoring::run(cx, command).await.map(done),
        Command::Fetch { labels } => fetch::run(cx, labels).await,
        Command::Gc(args) => cx.blocking(move |cx| gc::run(cx, &args)).await,
        Command::Fsck => cx.blocking(|cx| fsck::run(&cx.settings)).await,
        Command::Info { json } => cx.blocking(move |cx| info::run(cx, json)).await,
        Command::Doctor => cx.blocking(|cx| doctor::run(&cx.settings)).await.map(done),
        Command::Trust { revoke } => cx.blocking(move |cx| trust::run(cx, revoke)).await.map(done),
        Command::Key(command) => blocking(move || key::run(&command)).await.map(done),
    };
    if args.builds() || matches!(args.command, Command::Develop(_)) {
        if let Ok(outcome) = &mut outcome {
            missing::add_hints(cx, &mut outcome.errors).await;
        }
        gc::trim(cx).await;
    }
    outcome
}
