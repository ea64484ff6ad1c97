//! `HBUILD_LOG`: shows hbuild's own `tracing` events on standard error.

use std::io::{self, Write};
use std::sync::Arc;

use hbuild_core::{Error, Result};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::fmt;
use tracing_subscriber::layer::SubscriberExt;

use crate::events::Readers;

const VARIABLE: &str = "HBUILD_LOG";
/// How the names of hbuild's crates begin. Those of libraries are never shown, since a library may
/// log a token or a password.
const OWN: &str = "hbuild";

/// Does nothing unless the variable is set.
pub fn start(readers: &Arc<Readers>) -> Result<()> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    let value = value.to_string_lossy();
    if value.trim().is_empty() {
        return Ok(());
    }
    let targets = parse(value.trim()).map_err(|why| {
        Error::input(why).context(VARIABLE).with_hint(
            "give a level, as in `debug`, or levels for crates, as in `hbuild_core=trace,hbuild_remote=debug`",
        )
    })?;
    let readers = readers.clone();
    let lines =
        fmt::layer().with_timer(fmt::time::uptime()).with_writer(move || Lines(readers.clone()));
    let is_own = filter_fn(|event| event.target().starts_with(OWN));
    let subscriber = tracing_subscriber::registry().with(lines).with(is_own).with(targets);
    tracing::subscriber::set_global_default(subscriber).map_err(|it| Error::host(it.to_string()))
}

fn parse(text: &str) -> Result<Targets, String> {
    let targets = text.parse::<Targets>().map_err(|cause| cause.to_string())?;
    // A misspelt level, such as `verbose`, parses as the name of a crate.
    if let Some((name, _)) = targets.iter().find(|(name, _)| !name.starts_with(OWN)) {
        return Err(format!("`{name}` is neither a level nor one of hbuild's crates"));
    }
    Ok(targets)
}

/// Writes through the terminal, which first takes its live display away. Each event is one write.
struct Lines(Arc<Readers>);

impl Write for Lines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0.terminal.log(&String::from_utf8_lossy(event));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
