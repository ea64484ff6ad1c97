//! `hbuild gdbinit`: leads a gdb on the host from the paths in a program's debug information to the user's files.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use hbuild_core::{Op, Result, SourceMap, text};

use crate::commands::{Context, Outcome, Project};
use crate::ui;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The target that has built the program
    label: String,
}

pub fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let analysis = Project::load(cx, &[args.label])?.analysis;
    let graph = Arc::new(analysis.graph);
    let mut folders = BTreeMap::new();
    // Dependencies were built at the same paths. They come first, so the target's own sources win.
    for node in graph.needed_by(analysis.targets.iter().map(|(_, node)| *node)) {
        if let Op::Run(run) = graph.op(node) {
            folders.extend(SourceMap::new(graph.clone(), run).folders());
        }
    }
    let commands = text::decode(&SourceMap::for_gdb(&folders));
    ui::write(io::stdout(), commands.as_encoded_bytes(), "the commands")?;
    Ok(Outcome::default())
}
