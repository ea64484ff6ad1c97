//! `hbuild why`: the root causes of the last build's misses.

use std::path::PathBuf;

use hbuild_core::{Error, Result};

use super::past::Past;
use crate::args::Flags;
use crate::commands::Outcome;
use crate::journal::{Portable, Shelved};
use crate::ui;
use crate::why::{self, Baseline, Messages};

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

pub fn run(flags: &Flags, args: &Args) -> Result<Outcome> {
    let other = args.against.as_deref().map(Portable::import).transpose()?;
    let past = Past::find(flags, &args.labels)?;
    let read = |digest| {
        let carried = other.as_ref().and_then(|other| other.message(digest));
        carried.or_else(|| past.store.read(digest).ok())
    };
    let elsewhere = other.as_ref().map(|other| Shelved::from(other.journal.clone()));
    let baseline = elsewhere.as_ref().map_or(Baseline::Earlier(&past.earlier), Baseline::Elsewhere);
    let steps = past.scope();
    let reasons = why::explain(&past.journal, &steps, baseline, &Messages::new(&read));
    let blocks = why::blocks(&past.journal, &reasons);

    let (age, count) = (past.age(), reasons.len());
    if args.json {
        let json = serde_json::json!({ "version": 1, "causes": blocks });
        ui::data(&serde_json::to_string_pretty(&json).map_err(|it| Error::host(it.to_string()))?);
    } else if !blocks.is_empty() {
        why::render(&blocks, args.all).iter().for_each(|line| ui::data(line));
    } else if other.is_some() {
        ui::data("Every key and output is the same as in that report");
    } else {
        let steps = ui::count(steps.len(), "step");
        ui::data(&format!("Nothing ran in the last build, {age}: it found {steps} cached"));
    }
    Ok(Outcome { differs: other.is_some() && count > 0, ..Outcome::default() })
}
