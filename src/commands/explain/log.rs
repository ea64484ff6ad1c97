//! `hbuild log`: what the actions of a running build have printed so far, or else what those of the last
//! build printed, whenever and wherever they ran.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::time::Duration;

use hbuild_core::{Entry, Error, Result, Store, text};
use hbuild_explain::build_log::{LogStore, LoggedStep, StepStatus};
use hbuild_explain::matches;

use super::last_build;
use crate::commands::{Context, Outcome, blocking};
use crate::settings::cache::Access;
use crate::ui;

/// A longer line is shown in pieces.
const LONGEST_LINE: u64 = 1 << 20;
/// How often `--follow` looks for more output.
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Show only the actions whose name holds these words, such as `configure`
    #[arg(long, value_name = "WORDS", default_value = "", hide_default_value = true)]
    step: String,
    /// If the targets are being built, go on showing their output until that build ends
    #[arg(short, long)]
    follow: bool,
    /// Targets
    #[arg(value_name = "LABEL", required = true)]
    labels: Vec<String>,
}

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let own = args.clone();
    if cx.blocking(move |cx| show_running(cx, &own)).await? {
        return Ok(Outcome::default());
    }
    let past = cx.blocking(move |cx| last_build::find(cx, &args.labels)).await?;
    let steps = past.actions_called(&args.step)?;
    // The log of a remote hit is fetched only now.
    let absent = steps.iter().filter_map(|step| step.printed).filter(|log| !past.store.has(log.0));
    let absent: Vec<_> = absent.collect();
    if !absent.is_empty() {
        let cache = cx.open_cache(cx.cache_settings(Access::ReadOnly).await?).await?;
        for log in absent {
            cache.fetch(&Entry::file(log.0, false)).await?;
        }
    }
    blocking(move || Ok(show_all(&past.store, &steps).into())).await
}

/// Returns false if no running build has printed anything for these targets.
fn show_running(cx: &Context, args: &Args) -> Result<bool> {
    let workspace = cx.settings.workspace()?;
    let patterns = workspace.patterns(&args.labels)?;
    let logs = LogStore::new(&cx.settings.open_store()?, &workspace.root);
    let Some(mut build) = logs.running(|label| matches(&patterns, label)) else { return Ok(false) };
    let is_wanted =
        |step: &LoggedStep| matches(&patterns, &step.label) && step.is_called(&args.step);
    let mut speaker = None;
    let mut is_read = true;
    loop {
        let is_last = !args.follow || build.has_ended();
        build.read(is_wanted, is_last, |step, lines| {
            if speaker.replace(step.title()) != speaker {
                ui::note(&ui::heading(&format!("{} (in the running build)", step.title())));
            }
            print(lines).map(|is_so| is_read = is_so)
        })?;
        if is_last || !is_read {
            return Ok(speaker.is_some());
        }
        std::thread::sleep(POLL);
    }
}

fn show_all(store: &Store, steps: &[LoggedStep]) -> Vec<Error> {
    let mut errors = Vec::new();
    let with_log: Vec<_> =
        steps.iter().filter(|it| it.printed.is_some() || it.failure_log().is_some()).collect();
    for step in &with_log {
        ui::note(&ui::heading(&format!("{} ({})", step.title(), step.status.word())));
        errors.extend(show(store, step).err().map(|error| gone(step, &error)));
    }
    if with_log.is_empty() {
        let is_cut = steps.iter().any(|step| step.status == StepStatus::Stopped);
        ui::note(if is_cut { "It was stopped, and left no log" } else { "Nothing was printed" });
    }
    errors
}

fn show(store: &Store, step: &LoggedStep) -> Result<()> {
    let log: Box<dyn Read> = match (step.failure_log(), step.printed) {
        (Some(path), _) => Box::new(fs_err::File::open(path)?),
        (None, Some(blob)) => Box::new(store.reader(blob.0)?),
        (None, None) => return Ok(()),
    };
    print(BufReader::new(log)).map(drop)
}

/// Returns false if nobody reads the output any more.
fn print(mut log: impl BufRead) -> Result<bool> {
    // A program that reads it gets its very bytes.
    if !io::stdout().is_terminal() {
        return match io::copy(&mut log, &mut io::stdout()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
            copied => Ok(copied.is_ok()),
        };
    }
    let mut line = Vec::new();
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        ui::data(&text::from_bytes(&std::mem::take(&mut line)));
    }
    Ok(true)
}

fn gone(step: &LoggedStep, cause: &Error) -> Error {
    let hint = match step.status {
        StepStatus::RemoteCached => "name the cache that it came from with `--remote URL`",
        _ => "`hbuild gc` may have removed it",
    };
    Error::host(format!("cannot show the log of {}: {cause}", step.title())).with_hint(hint)
}
