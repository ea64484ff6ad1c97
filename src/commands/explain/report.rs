//! `hbuild report`: the last build as one HTML page.

use std::path::PathBuf;

use hbuild_core::{Error, Result};

use super::past_build;
use crate::commands::{Context, Outcome};
use crate::outputs;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Where to write it [default: hbuild-out/build:report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Targets [default: all of the last build]
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

pub fn run(cx: &Context, args: &Args) -> Result<Outcome> {
    let page = past_build(cx, &args.labels)?.page();
    let file = match &args.output {
        Some(file) => std::path::absolute(file)?,
        None => outputs::own_file(&cx.settings.workspace()?.root, "build:report.html", &())?,
    };
    fs_err::write(&file, page).map_err(|cause| {
        Error::input(cause.to_string())
            .with_hint("give `--output` a file in a folder that exists and can be written")
    })?;
    Ok(Outcome { folders: vec![file], ..Outcome::default() })
}
