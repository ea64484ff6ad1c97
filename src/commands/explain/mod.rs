//! The commands that say what a build did or would do, and why.

mod compile_commands;
pub mod dry_run;
mod gdbinit;
mod last_build;
mod log;

use hbuild_core::Result;

use self::last_build::{ReportArgs, ShellArgs, WhyArgs};
use super::{Context, Outcome};

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Say why the last build ran what it ran
    Why(WhyArgs),
    /// Show what a target's actions printed, cached or not, or are printing now
    Log(log::Args),
    /// Open a shell in the sandbox of a step that failed or was stopped
    Shell(ShellArgs),
    /// Write the last build's timeline, costs and misses as one HTML page
    Report(ReportArgs),
    /// Build targets, and write their compiler calls for clangd and its kin
    CompileCommands(compile_commands::Args),
    /// Print the commands that lead gdb from a target's debug information to your sources
    Gdbinit(gdbinit::Args),
}

pub async fn run(cx: &Context, command: Command) -> Result<Outcome> {
    match command {
        Command::Why(args) => cx.blocking(move |cx| last_build::why(cx, &args)).await,
        Command::Log(args) => log::run(cx, args).await,
        Command::Shell(args) => cx.blocking(|cx| last_build::shell(cx, args)).await,
        Command::Report(args) => cx.blocking(move |cx| last_build::report(cx, &args)).await,
        Command::CompileCommands(args) => compile_commands::run(cx, args).await,
        Command::Gdbinit(args) => cx.blocking(|cx| gdbinit::run(cx, args)).await,
    }
}
