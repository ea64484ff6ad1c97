//! The commands that look after the store and the settings.

mod fetch;
mod fsck;
mod gc;
mod info;

use std::sync::Arc;

use hbuild_core::Result;
use hbuild_core::upkeep::Mode;

use super::{Outcome, blocking};
use crate::args::Flags;
use crate::ui::Progress;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Download all that targets need, so that they build with --offline
    Fetch {
        /// Targets, such as //pkg:name, :name or //pkg/...
        #[arg(value_name = "LABEL", required = true)]
        labels: Vec<String>,
    },
    /// Hold the store to a size or an age, and keep current outputs
    Gc(gc::Args),
    /// Read the whole store, and repair what is damaged
    Fsck,
    /// Show the settings in force, and where each was made
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run(flags: Flags, command: Command, progress: Arc<Progress>) -> Result<Outcome> {
    match command {
        Command::Fetch { labels } => fetch::run(flags, labels, progress).await,
        Command::Gc(args) => blocking(move || gc::run(&flags, &args, &progress)).await,
        Command::Fsck => blocking(move || fsck::run(&flags)).await,
        Command::Info { json } => blocking(move || info::run(&flags, json, &progress)).await,
    }
}

fn mode(flags: &Flags) -> Mode {
    if flags.dry_run { Mode::DryRun } else { Mode::Act }
}
