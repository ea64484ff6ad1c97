//! The commands, one to a file, and the steps that they share.

pub mod authoring;
mod build;
pub mod diff;
mod doctor;
mod downloads;
pub mod explain;
pub mod import;
pub mod inspect;
mod key;
mod lock;
mod project;
mod run;
mod test;
mod trust;
pub mod upkeep;
pub mod vendor;
pub mod verify;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::JoinHandle;

use hbuild_core::{Error, Launch, Result};

use self::project::{Order, Project};
pub use self::run::attend;
use crate::args::{Args, Command};
use crate::ui::Progress;

/// How a command ended. With `-k`, a build can have both outputs and errors.
#[derive(Default)]
pub struct Outcome {
    /// The outputs that were built.
    pub folders: Vec<PathBuf>,
    pub errors: Vec<Error>,
    /// Whether a comparison found a difference, which it has shown.
    pub differs: bool,
    /// What to run once hbuild has said its piece.
    pub program: Option<Launch>,
    /// Work that goes on while the outcome is shown, and must end before hbuild does.
    pub chore: Option<JoinHandle<()>>,
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

pub async fn run(args: &Args, progress: &Arc<Progress>) -> Result<Outcome> {
    let (flags, progress) = (args.flags.clone(), progress.clone());
    if flags.dry_run {
        let (labels, with_tests) = match &args.command {
            Command::Build { labels } => (Some(labels.clone()), false),
            Command::Test { labels, .. } => (Some(labels.clone()), true),
            Command::Run(args) => (Some(vec![args.label.clone()]), false),
            Command::Upkeep(_) => (None, false),
            _ => {
                return Err(Error::input("this command has no dry run")
                    .with_hint("`--dry-run` is for build, test, run, fetch, gc and fsck"));
            }
        };
        if let Some(labels) = labels {
            return explain::dry_run::run(flags, labels, with_tests, progress).await;
        }
    }
    match &args.command {
        Command::Build { labels } => return build::run(flags, labels.clone(), progress).await,
        Command::Test { rerun, junit, labels } => {
            return test::run(flags, labels.clone(), *rerun, junit.clone(), progress).await;
        }
        Command::Run(args) => return run::run(flags, args.clone(), progress).await,
        Command::Verify(args) => return verify::run(flags, args.clone(), progress).await,
        Command::Vendor(args) => return vendor::run(flags, args.clone(), progress).await,
        Command::Diff(args) => {
            let args = args.clone();
            return blocking(move || diff::run(&args)).await;
        }
        Command::Inspect(args) => {
            let args = args.clone();
            return blocking(move || inspect::run(&args)).await;
        }
        Command::Import(args) => return import::run(flags, args.clone(), progress).await,
        Command::Lock { update, labels } => {
            return lock::run(flags, labels.clone(), *update, progress).await;
        }
        Command::Explain(command) => return explain::run(flags, command.clone(), progress).await,
        Command::Authoring(command) => {
            return authoring::run(flags, command.clone(), progress).await;
        }
        Command::Upkeep(command) => return upkeep::run(flags, command.clone(), progress).await,
        Command::Doctor => blocking(move || doctor::run(&flags)).await?,
        &Command::Trust { revoke } => {
            blocking(move || trust::run(&flags, revoke, &progress)).await?
        }
        Command::Key(command) => {
            let command = command.clone();
            blocking(move || key::run(&command)).await?;
        }
    }
    Ok(Outcome::default())
}

/// Runs `work`, which cannot be told to stop, on a thread that an interrupted hbuild does not wait
/// for. So it must leave nothing half done that a later run would trust.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    result.await.unwrap_or_else(|_| Err(Error::host("a bug in hbuild: see the message above")))
}
