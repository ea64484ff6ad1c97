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
mod run;
mod test;
pub mod upkeep;
pub mod vendor;
pub mod verify;

use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Error, Launch, Result, Store};
use hbuild_starlark_rules::{Analysis, BuildOptions};
use hbuild_toolchains::{Fetcher, Lock, Stock};

pub use self::run::attend;
use crate::args::{Args, Command, Flags};
use crate::journal::{Estimate, Setting, Shelf};
use crate::settings::{self, Settings, sharing};
use crate::ui::Progress;
use crate::workspace::Workspace;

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

/// The workspace around the current folder, with the targets that some labels name.
struct Project {
    workspace: Workspace,
    options: BuildOptions,
    fetcher: Arc<Fetcher>,
    analysis: Analysis,
    remote: sharing::Defaults,
}

impl Project {
    /// Tells `progress` of the build that is about to begin in `store`, so that it leaves a journal.
    fn announce(&self, flags: &Flags, store: &Store, progress: &Progress) {
        let (Analysis { graph, targets, .. }, options) = (&self.analysis, &self.options);
        let (shelf, jobs) =
            (Shelf::new(store, &self.workspace.root), settings::engine_options(flags).jobs);
        let labels = || {
            let nodes = graph.needed_by(targets.iter().map(|(_, node)| *node));
            nodes.into_iter().map(|node| graph.label(node).to_string()).collect()
        };
        let estimate = Estimate::new(&shelf, labels, [options.gfx.len(), options.sm.len()], jobs);
        let setting = Setting {
            workspace: self.workspace.root.clone(),
            store: store.folder().to_owned(),
            function: store.function(),
            shelf,
            targets: targets.iter().map(|(label, _)| label.to_string()).collect(),
            jobs,
        };
        progress.begin(setting, estimate);
    }

    fn load(flags: &Flags, labels: &[String], progress: &Progress) -> Result<Self> {
        Self::load_with(flags, labels, settings::stock(flags)?, progress)
    }

    fn load_with(
        flags: &Flags,
        labels: &[String],
        stock: Stock,
        progress: &Progress,
    ) -> Result<Self> {
        let project = Self::load_quietly(flags, labels, stock)?;
        project.analysis.messages.iter().for_each(|message| progress.say(message));
        Ok(project)
    }

    fn load_quietly(flags: &Flags, labels: &[String], stock: Stock) -> Result<Self> {
        let workspace = Workspace::find()?;
        let Settings { build, fetch, remote } = Settings::gather(flags, &workspace)?;
        let patterns = workspace.patterns(labels)?;
        let (fetcher, lock) =
            (Fetcher::with_stock(fetch, stock), Arc::new(Lock::load(&workspace.lock_file())?));
        let analysis =
            hbuild_starlark_rules::analyze(&workspace.root, &patterns, &build, &fetcher, &lock)?;
        Ok(Self { workspace, options: build, fetcher, analysis, remote })
    }
}
