//! The commands that say what a build did or would do, and why.

mod compile_commands;
pub mod dry_run;
mod log;
mod past;
mod report;
mod shell;
mod why;

use std::sync::Arc;

use hbuild_core::Result;

use super::{Outcome, blocking};
use crate::args::Flags;
use crate::ui::Progress;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Say why the last build ran what it ran
    Why(why::Args),
    /// Show what a target's actions printed, cached or not
    Log(log::Args),
    /// Open a shell in the sandbox of a step that failed
    Shell(shell::Args),
    /// Write the last build's timeline, costs and misses as one HTML page
    Report(report::Args),
    /// Build targets, and write their compiler calls for clangd and its kin
    CompileCommands(compile_commands::Args),
}

pub async fn run(flags: Flags, command: Command, progress: Arc<Progress>) -> Result<Outcome> {
    match command {
        Command::Why(args) => blocking(move || why::run(&flags, &args)).await,
        Command::Log(args) => blocking(move || log::run(&flags, &args, progress)).await,
        Command::Shell(args) => blocking(move || shell::run(&flags, args)).await,
        Command::Report(args) => blocking(move || report::run(&flags, &args)).await,
        Command::CompileCommands(args) => compile_commands::run(flags, args, progress).await,
    }
}
