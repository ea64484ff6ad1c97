//! The commands that say what a build did or would do, and why.

mod compile_commands;
pub mod dry_run;
mod log;
mod report;
mod shell;
mod why;

use hbuild_core::Result;
use hbuild_explain::PastBuild;

use super::{Context, Outcome};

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

pub async fn run(cx: &Context, command: Command) -> Result<Outcome> {
    match command {
        Command::Why(args) => cx.blocking(move |cx| why::run(cx, &args)).await,
        Command::Log(args) => log::run(cx, args).await,
        Command::Shell(args) => cx.blocking(|cx| shell::run(cx, args)).await,
        Command::Report(args) => cx.blocking(move |cx| report::run(cx, &args)).await,
        Command::CompileCommands(args) => compile_commands::run(cx, args).await,
    }
}

/// The last build that had any of `labels`, or with none, the very last.
fn past_build(cx: &Context, labels: &[String]) -> Result<PastBuild> {
    let workspace = cx.settings.workspace()?;
    let store = cx.settings.open_store()?;
    PastBuild::find(store, &workspace.root, labels, workspace.patterns(labels)?)
}
