//! Says why an action failed, in terms of its own output.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use hbuild_sandbox::Ending;

use hbuild_exec::events::StepEvent;
use hbuild_exec::{Execution, Request};
use hbuild_store::{Digest, Error, ErrorKind, Result, text};

use crate::excerpt::{LINES, shorten};
use crate::graph::SourceMap;
use crate::nested::{FailedCall, is_error};

const FULL_DISK: &str =
    "the disk that holds the store is full: free some space, or move the store with `--store DIR`";
const TAIL_BYTES: u64 = 64 * 1024;

/// Writes all that the action `key` printed to its log file, and opens that.
pub fn write_log(request: &Request, key: Digest, execution: &Execution) -> Result<File> {
    let store = &request.store;
    let path = request.store.log_path(key)?;
    let printed = execution.result.stdout.unwrap_or(store.empty_tree());
    store.copy_to(printed, &mut fs_err::File::create(&path)?)?;
    Ok(File::open(path)?)
}

/// The error for the failed action `key`, whose `log` has been written. Its files are kept for a shell,
/// unless they are on a worker or are what filled the disk.
pub fn failure(
    request: &Request,
    key: Digest,
    execution: &Execution,
    log: File,
    calls: &[FailedCall],
    sources: &SourceMap,
) -> Result<Error> {
    let Request { store, listener, step, command, .. } = request;
    let tail = sources.rewrite(&tail(log)?, &command.cwd);
    let error = explain(&step.kind, execution.ending, command.timeout, &tail, calls);
    let log = store.log_path(key)?;
    let folder = store.failure_folder(&step.lasting_name());
    let is_kept = error.hint.as_deref() != Some(FULL_DISK)
        && execution.files.as_ref().is_some_and(|files| files.keep(store, key, &folder));
    listener.step(step, StepEvent::Failure { log: &log, files: is_kept.then_some(&folder) });
    Ok(error.with_log(log))
}

fn tail(mut log: File) -> Result<String> {
    let mut tail = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    log.read_to_end(&mut tail)?;
    Ok(text::from_bytes(&tail))
}

/// The error for an action of `kind` that ended badly, and whose log ends with `tail`.
fn explain(
    kind: &str,
    ending: Ending,
    timeout: Option<Duration>,
    tail: &str,
    calls: &[FailedCall],
) -> Error {
    let last = |count: usize| tail.lines().skip(tail.lines().count().saturating_sub(count));

    let message = match ending {
        Ending::Exited(status) => format!("{kind} failed with exit status {status}"),
        Ending::Killed(signal) => format!("{kind} was killed by signal {signal}"),
        Ending::TimedOut => format!(
            "{kind} ran past its time-out of {} s",
            timeout.unwrap_or_default().as_secs_f64()
        ),
        Ending::Stopped => return Error::stopped(),
    };
    let mut output: String =
        calls.iter().map(|call| format!("{}:\n{}\n", call.name, call.output)).collect();
    // The log's relative paths can start from any folder, so an error is known by its file's name.
    let is_shown = |line: &str| {
        let without_folder = line.split_once("error").and_then(|(place, _)| place.rfind('/'));
        output.contains(&line[without_folder.filter(|_| is_error(line)).unwrap_or(0)..])
    };
    let unshown = shorten(last(5).filter(|line| !is_shown(line)));
    if calls.is_empty() {
        output = shorten(last(LINES));
    } else if !unshown.is_empty() {
        output += &format!("the {kind} step ended with:\n{unshown}");
    }
    let hint = hint(ending, &output);
    let error = Error::new(ErrorKind::Failed, message).with_output(output);
    hint.into_iter().fold(error, Error::with_hint)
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
