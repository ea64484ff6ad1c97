//! The commands that help to write and read a workspace. None of them uses the store or the network.

mod init;
mod lsp;
mod manual;
mod query;
pub mod starlark;

use std::io::{self, Write};

use clap::CommandFactory;
use hbuild_core::{Error, Result};

use super::{Args, Context};

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Write a workspace for the CMake, autotools or make project in a folder
    Init(init::Args),
    /// List targets, what they need, or what needs them
    Query(query::Args),
    /// Serve an editor with the Language Server Protocol, on standard input and output
    Lsp,
    /// Print a script that completes hbuild's commands and flags
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the manual page; read it with `hbuild man | man -l -`
    Man {
        /// Print this reference as Markdown instead
        #[arg(long, value_name = "REFERENCE")]
        markdown: Option<manual::Reference>,
    },
}

pub fn run(cx: &Context, command: Command) -> Result<()> {
    match command {
        Command::Init(args) => init::run(cx, &args),
        Command::Query(args) => emit(query::run(&cx.settings, &args)?.as_bytes()),
        Command::Lsp => lsp::run(cx.settings.flags.clone()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "hbuild", &mut script);
            emit(&script)
        }
        Command::Man { markdown: None } => emit(&manual::roff()?),
        Command::Man { markdown: Some(which) } => emit(manual::markdown(which)?.as_bytes()),
    }
}

/// Writes a document to standard output, byte for byte. Its reader may stop early.
fn emit(document: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(document).and_then(|()| stdout.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::host(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}
