//! The manual page and the shells' completions, both made from the command line's grammar.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::args::Command;
use crate::failure::Failure;

pub fn print_completions(shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "hbuild-cache", &mut script);
    io::stdout().write_all(&script).map_err(cannot_print)
}

/// The page is that of `serve`, since the other commands have no options.
pub fn print_page() -> Result<(), Failure> {
    let grammar = Command::command();
    let serve = grammar.find_subcommand("serve").cloned().unwrap_or_default();
    let serve = serve.display_name("hbuild-cache").bin_name("hbuild-cache serve");
    let source = concat!("hbuild-cache ", env!("CARGO_PKG_VERSION"));
    Man::new(serve).source(source).render(&mut io::stdout()).map_err(cannot_print)
}

fn cannot_print(error: io::Error) -> Failure {
    Failure::host(format!("cannot write to standard output: {error}"), "check where it leads")
}
