//! `hbuild report`: the last build as one HTML page.

use std::path::PathBuf;

use hbuild_core::{Error, Result};

use super::past::Past;
use crate::args::Flags;
use crate::commands::Outcome;
use crate::journal::Journal;
use crate::why::{self, Baseline, Messages};
use crate::{outputs, timeline};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Where to write it [default: hbuild-out/build:report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Targets [default: all of the last build]
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

pub fn run(flags: &Flags, args: &Args) -> Result<Outcome> {
    let past = Past::find(flags, &args.labels)?;
    let (steps, read) = (past.scope(), |digest| past.store.read(digest).ok());
    let baseline = Baseline::Earlier(&past.earlier);
    let reasons = why::explain(&past.journal, &steps, baseline, &Messages::new(&read));
    let shown = Journal { steps: steps.into_iter().cloned().collect(), ..past.journal.clone() };
    let page = timeline::page(&shown, &why::blocks(&past.journal, &reasons));

    let file = match &args.output {
        Some(file) => std::path::absolute(file)?,
        None => outputs::own_file(&past.workspace.root, "build:report.html", &())?,
    };
    fs_err::write(&file, page).map_err(|cause| {
        Error::input(cause.to_string())
            .with_hint("give `--output` a file in a folder that exists and can be written")
    })?;
    Ok(Outcome { folders: vec![file], ..Outcome::default() })
}
