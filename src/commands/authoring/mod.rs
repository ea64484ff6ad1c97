//! The commands that help to write and read a workspace. None of them uses the store or the network.

pub mod init;
mod manual;
mod query;
pub mod starlark;

use std::path::{Path, PathBuf};

use clap::CommandFactory;
use hbuild_core::Result;
use hbuild_starlark_rules::{BuildOptions, Host, serve};

use super::{Args, Context};
use crate::settings::{Flags, Settings};
use crate::ui;
use crate::workspace::Workspace;

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Command {
    /// Write a workspace for the CMake, Meson, autotools, make or Python project in a folder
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

pub async fn run(cx: &Context, command: Command) -> Result<()> {
    let document = match command {
        Command::Init(args) => return init::run(cx, args).await,
        Command::Lsp => return cx.blocking(|cx| serve(Editor(cx.settings.flags.clone()))).await,
        Command::Query(args) => {
            cx.blocking(move |cx| query::run(&cx.settings, &args)).await?.into_bytes()
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "hbuild", &mut script);
            script
        }
        Command::Man { markdown: None } => manual::roff()?,
        Command::Man { markdown: Some(which) } => manual::markdown(which)?.into_bytes(),
    };
    cx.blocking(|_| ui::write(std::io::stdout(), document, "to standard output")).await
}

/// Gives the language server each workspace's settings, as a build would have them.
struct Editor(Flags);

impl Host for Editor {
    fn workspace(&self, folder: &Path) -> Result<(PathBuf, BuildOptions)> {
        // The files can be edited while the server runs, so they are read each time.
        let settings = Settings::resolve(self.0.clone()).in_workspace(Workspace::at(folder));
        Ok((settings.workspace()?.root.clone(), settings.build_options()?))
    }
}
