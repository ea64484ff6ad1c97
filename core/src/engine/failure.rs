//! Says why an action failed, in terms of its own output.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use hbuild_sandbox::Ending;

use super::prepare::Prepared;
use super::{Engine, Site};
use crate::nested::{Calls, FailedCall};
use crate::{Error, ErrorKind, Note, Result, Step};

const FULL_DISK: &str =
    "the disk that holds the store is full: free some space, or move the store with `--store DIR`";
const LINES: usize = 40;
const LINE_LENGTH: usize = 1000;
const TAIL_BYTES: u64 = 64 * 1024;

impl Engine {
    /// The error for `action`, whose `log` is at its place in the store. Its files are kept for a
    /// shell, unless they are on a worker or are what filled the disk.
    pub(super) fn failure(
        &self,
        step: &Step,
        action: &Prepared,
        site: Option<&Site>,
        ending: Ending,
        log: File,
        calls: &Calls,
    ) -> Result<Error> {
        let (store, name) = (&self.store, step.history_name());
        let error = explain(&step.kind, ending, action.command.timeout, log, &calls.failed)?;
        let (log, folder) = (store.log_path(action.key)?, store.failure_folder(&name));
        let is_kept = action.command.save(store, action.root).is_ok()
            && error.hint.as_deref() != Some(FULL_DISK)
            && site.is_some_and(|site| site.keep(store, action.key, &folder));
        self.listener.noted(step, Note::Failure(&log, is_kept.then_some(&folder)));
        Ok(error.with_log(log))
    }
}

/// The error for an action of `kind` that ended badly, having written `log`.
fn explain(
    kind: &str,
    ending: Ending,
    timeout: Option<Duration>,
    mut log: File,
    calls: &[FailedCall],
) -> Result<Error> {
    let mut tail = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    log.read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let last = |count: usize| tail.lines().skip(tail.lines().count().saturating_sub(count));

    let message = match ending {
        Ending::Exited(status) => format!("{kind} failed with exit status {status}"),
        Ending::Killed(signal) => format!("{kind} was killed by signal {signal}"),
        Ending::TimedOut => format!(
            "{kind} ran past its time-out of {} s",
            timeout.unwrap_or_default().as_secs_f64()
        ),
        Ending::Stopped => return Ok(super::stopped()),
    };
    let mut output: String =
        calls.iter().map(|call| format!("{}:\n{}\n", call.name, call.output)).collect();
    let unshown = shorten(last(5).filter(|line| !output.contains(line)));
    if calls.is_empty() {
        output = shorten(last(LINES));
    } else if !unshown.is_empty() {
        output += &format!("the {kind} step ended with:\n{unshown}");
    }
    let hint = hint(ending, &output);
    let error = Error::new(ErrorKind::Failed, message).with_output(output);
    Ok(hint.into_iter().fold(error, Error::with_hint))
}

/// The start of a compiler's diagnostics, from shortly before its first error.
pub fn excerpt(diagnostics: impl Read) -> Result<String> {
    let mut data = Vec::new();
    diagnostics.take(16 * TAIL_BYTES).read_to_end(&mut data)?;
    let text = String::from_utf8_lossy(&data);
    let first_error = text.lines().position(|line| line.contains("error")).unwrap_or(0);
    Ok(shorten(text.lines().skip(first_error.saturating_sub(8)).take(LINES)))
}

fn shorten<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let cut = |line: &str| match line.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => format!("{} [...]\n", &line[..end]),
        None => format!("{line}\n"),
    };
    lines.map(cut).collect()
}

fn hint(ending: Ending, output: &str) -> Option<&'static str> {
    const NETWORK: [&str; 5] = [
        "Could not resolve host",
        "Couldn't resolve host",
        "name resolution",
        "Network is unreachable",
        "unable to resolve host",
    ];
    let has = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    if ending == Ending::TimedOut {
        Some("raise the rule's `timeout`; compiles that finished are cached")
    } else if has(&["No space left on device", "Disk quota exceeded"]) {
        Some(FULL_DISK)
    } else if has(&NETWORK) {
        Some(
            "actions have no network: declare the download with `fetch` and pass it in as a source",
        )
    } else if ending == Ending::Killed(9) || has(&["killed by signal 9"]) {
        Some("the machine may have run out of memory: lower `-j`")
    } else if has(&["Read-only file system"]) {
        Some(
            "inputs are read-only: write to the output folder or /tmp, or edit sources with `patch`",
        )
    } else {
        None
    }
}
