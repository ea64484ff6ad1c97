//! `hbuild why`: the root causes of the last build's misses.

use std::path::PathBuf;

use hbuild_core::{Error, Result};
use hbuild_explain::build_log::PortableLog;
use hbuild_explain::why;

use super::past_build;
use crate::commands::{Context, Outcome};
use crate::ui;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Say instead why its keys are not those in this report, from another machine
    #[arg(long, value_name = "REPORT")]
    against: Option<PathBuf>,
    /// Name every cause
    #[arg(long)]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// Targets [default: all of the last build]
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

pub fn run(cx: &Context, args: &Args) -> Result<Outcome> {
    let other = args.against.as_deref().map(PortableLog::import).transpose()?;
    let past = past_build(cx, &args.labels)?;
    let blocks = past.why(other.as_ref());
    if args.json {
        let json = serde_json::json!({ "version": 1, "causes": blocks });
        ui::data(&serde_json::to_string_pretty(&json).map_err(|it| Error::host(it.to_string()))?);
    } else if !blocks.is_empty() {
        why::render(&blocks, args.all).iter().for_each(|line| ui::data(line));
    } else if other.is_some() {
        ui::data("Every key and output is the same as in that report");
    } else {
        let steps = ui::count(past.scope().len(), "step");
        let age = past.age();
        ui::data(&format!("Nothing ran in the last build, {age}: it found {steps} cached"));
    }
    Ok(Outcome::of_comparison(other.is_some() && !blocks.is_empty()))
}
