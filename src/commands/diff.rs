//! `hbuild diff`: gives the verdict on two packages, folders or binaries, and then the reasons.

use std::io::ErrorKind;
use std::path::{PathBuf, absolute};
use std::process::Command;
use std::time::Duration;

use hbuild_core::{Error, Result};
use hbuild_release::diff::{Equality, Limits};

use super::Outcome;
use crate::settings::values::seconds;
use crate::ui;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A file, a package or a folder
    a: PathBuf,
    /// What to compare it with
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// If they differ, run diffoscope on them afterwards
    #[arg(long, conflicts_with = "json")]
    diffoscope: bool,
    /// List about this many differences, and count the rest [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: Option<u32>,
    /// Stop looking for differences after this long; the verdict stands [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let verdict = Equality::of(&args.a, &args.b)?;
    let differs = !verdict.is_same();
    if !args.json {
        let [a, b] = [&args.a, &args.b].map(|path| format!("{path:?}"));
        let verdict = if differs { "differ" } else { "are the same" };
        ui::data(&format!("A ({a}) and B ({b}) {verdict}."));
    }
    let usual = Limits::default();
    let comparison = verdict.explain(Limits {
        findings: args.limit.map_or(usual.findings, |limit| limit as usize),
        time: args.timeout.unwrap_or(usual.time),
    });
    if args.json {
        ui::data(&serde_json::to_string_pretty(&comparison).map_err(std::io::Error::from)?);
    } else if differs {
        ui::data(&comparison.to_string());
        if comparison.is_cut() {
            ui::note("hint: this list is cut; `--limit N` and `--timeout SECONDS` allow more");
        }
        if args.diffoscope {
            run_diffoscope(args)?;
        }
    }
    Ok(Outcome::of_comparison(differs))
}

/// Runs diffoscope, whose exit status does not change the verdict.
fn run_diffoscope(args: &Args) -> Result<()> {
    // An absolute path cannot be taken for an option.
    match Command::new("diffoscope").args([absolute(&args.a)?, absolute(&args.b)?]).status() {
        Ok(status) if matches!(status.code(), Some(0 | 1)) => {}
        Ok(status) => ui::note(&format!("warning: diffoscope ended with {status}")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            ui::note("hint: diffoscope is not on PATH; install your distribution's package of it")
        }
        Err(cause) => return Err(Error::host(format!("cannot run diffoscope: {cause}"))),
    }
    Ok(())
}
