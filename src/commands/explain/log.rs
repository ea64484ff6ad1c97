//! `hbuild log`: what the actions of the last build printed, whenever and wherever they ran.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::sync::Arc;

use hbuild_core::{Entry, Error, Result, Store, text};

use super::past::{Past, is_called};
use crate::args::Flags;
use crate::commands::Outcome;
use crate::journal::{Action, Fate};
use crate::settings::Settings;
use crate::settings::sharing::Sharing;
use crate::ui::{self, Progress};

/// A longer line is shown in pieces.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Show only the actions whose name holds these words, such as `configure`
    #[arg(long, value_name = "WORDS", default_value = "", hide_default_value = true)]
    step: String,
    /// Targets
    #[arg(value_name = "LABEL", required = true)]
    labels: Vec<String>,
}

pub fn run(flags: &Flags, args: &Args, progress: Arc<Progress>) -> Result<Outcome> {
    let past = Past::find(flags, &args.labels)?;
    let is_wanted = |step: &&Action| step.parent.is_none() && is_called(step, &args.step);
    let steps: Vec<_> = past.own().filter(is_wanted).collect();
    if steps.is_empty() && !args.step.is_empty() {
        let names: Vec<_> =
            past.own().filter(|it| it.parent.is_none()).map(Action::title).collect();
        return Err(Error::input(format!("no action is called `{}`", args.step)).with_hint(
            format!("a compiler's messages are in the log of its action:\n{}", names.join("\n")),
        ));
    }

    // The log of a remote hit is fetched only now.
    let absent = steps.iter().filter_map(|step| step.printed).filter(|log| !past.store.has(log.0));
    let absent: Vec<_> = absent.collect();
    if !absent.is_empty() {
        let remote = Settings::gather(flags, &past.workspace)?.remote;
        let flags = Flags { remote_read_only: true, ..flags.clone() };
        let sharing = Sharing::gather(&flags, &remote, &past.workspace.root, &*progress)?;
        let store =
            sharing.apply(Store::open(past.store.folder(), past.store.function())?, progress)?;
        absent.into_iter().try_for_each(|log| store.fetch(&Entry::file(log.0, false)).map(drop))?;
    }

    let mut errors = Vec::new();
    let spoken: Vec<_> =
        steps.iter().filter(|it| it.printed.is_some() || it.log.is_some()).collect();
    for step in &spoken {
        ui::note(&ui::heading(&format!("{} ({})", step.title(), step.fate.word())));
        errors.extend(show(&past.store, step).err().map(|error| gone(step, &error)));
    }
    if spoken.is_empty() {
        let is_cut = steps.iter().any(|step| step.fate == Fate::Stopped);
        ui::note(if is_cut { "It was stopped, and left no log" } else { "Nothing was printed" });
    }
    Ok(Outcome { errors, ..Outcome::default() })
}

fn show(store: &Store, step: &Action) -> Result<()> {
    let log: Box<dyn Read> = match (step.log_path(), step.printed) {
        (Some(path), _) => Box::new(fs_err::File::open(path)?),
        (None, Some(blob)) => Box::new(store.reader(blob.0)?),
        (None, None) => return Ok(()),
    };
    let mut log = BufReader::new(log);
    // A program that reads it gets its very bytes.
    if !io::stdout().is_terminal() {
        return match io::copy(&mut log, &mut io::stdout()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(cause.into()),
            _ => Ok(()),
        };
    }
    let mut line = Vec::new();
    while log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        ui::data(&text::from_bytes(&std::mem::take(&mut line)));
    }
    Ok(())
}

fn gone(step: &Action, cause: &Error) -> Error {
    let hint = match step.fate {
        Fate::RemoteCached => "name the cache that it came from with `--remote URL`",
        _ => "`hbuild gc` may have removed it",
    };
    Error::host(format!("cannot show the log of {}: {cause}", step.title())).with_hint(hint)
}
