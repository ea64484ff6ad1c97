//! The life of one invocation: its runtime, its signals, its summary and its exit status.
//!
//! A command is a future that does its blocking work on other threads. So at any stage a signal
//! can drop it, which kills every sandbox and tells every task to stop.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hbuild_core::{Error, ErrorKind, Result, Store, lock};
use hbuild_explain::build_log::{BuildInfo, BuildLog, INTERRUPTED, PortableLog};
use hbuild_explain::{hints, timeline};

use crate::commands::{self, Args, Command, Outcome, run_program};
use crate::events::Readers;
use crate::settings::Flags;
use crate::ui::{self, Terminal};
use crate::{host, junit, logging, report, signals};

/// How long threads get to notice a stop and remove their scratch folders. What they leave is
/// removed by the next process that opens the store.
const GRACE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);

/// Runs a command to its end, and returns the exit status.
pub fn run(args: Args) -> u8 {
    let start = Instant::now();
    let caller = std::env::current_dir().unwrap_or_default();
    let (report, profile) = match enter(&args.flags) {
        Ok(files) => files,
        Err(error) => return conclude(&[error]),
    };
    let readers = Arc::new(Readers::default());
    readers.terminal.set_verbose(args.flags.verbose);
    let mut outcome = execute(&args, &readers).unwrap_or_else(Outcome::from);
    let mut failures = readers.terminal.close(&outcome.errors);
    let mut record = std::mem::take(&mut *readers.report.record());
    record.tests = std::mem::take(&mut lock(&readers.junit.tests));

    let status = exit_status(&outcome.errors);
    let info = readers.build_log.info.get();
    let mut log = readers.build_log.take(info.map(|info| info.function).unwrap_or_default());
    log.exit_status = status;
    if let Some(info) = info {
        record.journal = save_log(&log, info, report.is_some());
        readers.live_logs.end();
        let host_path = std::env::var_os("PATH").unwrap_or_default();
        for errors in [&mut outcome.errors, &mut failures] {
            let with_hints = |error| hints::add(error, &log, &info.workspace, &host_path);
            *errors = std::mem::take(errors).into_iter().map(with_hints).collect();
        }
    }
    let has_stdout = !args.flags.report.as_deref().is_some_and(report::is_stdout);
    let show = if has_stdout { ui::data } else { ui::note };
    record.tests.iter().for_each(|(label, test)| show(&ui::test_lines(label, test)));
    let builds = args.builds();
    let verifies = matches!(args.command, Command::Verify(_) | Command::Vendor(_));
    if (builds && status == 0) || ((builds || verifies) && !record.actions.is_empty()) {
        let status = status.max(outcome.differs.into());
        ui::note(&ui::summary(&record, builds, status, start.elapsed()));
    }
    if has_stdout {
        ui::paths(outcome.folders.iter().map(|it| it.strip_prefix(&caller).unwrap_or(it)));
    }
    // Errors come last, where no summary can push them off the screen.
    let mut errors = outcome.errors;
    if status == INTERRUPTED {
        conclude(&failures);
    }
    if let Some(file) = readers.junit.file.get() {
        errors.extend(ui::write(file, junit::document(&record.tests), "the JUnit file").err());
    }
    if let Some(mut file) = profile {
        let trace = timeline::trace(&log).to_string();
        errors.extend(file.write_all(trace.as_bytes()).err().map(Error::from));
    }
    let ran =
        outcome.program.and_then(|it| run_program(it).map_err(|error| errors.push(error)).ok());
    let status =
        ran.or(outcome.status).unwrap_or_else(|| exit_status(&errors).max(outcome.differs.into()));
    if let Some(file) = report {
        let json = report::json(&record, status, start.elapsed());
        errors.extend(ui::write(file, json, "the report").err());
    }
    if errors.is_empty() { status } else { conclude(&errors) }
}

/// Runs one step for a build on another machine, whose executor has started this process.
pub fn serve(words: impl Iterator<Item = OsString>) -> u8 {
    host::raise_open_file_limit();
    let words: Vec<_> = words.map(hbuild_core::text::encode).collect();
    let served = hbuild_core::remote_exec::serve(&words, Arc::new(hbuild_offload::Compilers));
    conclude(served.err().as_slice())
}

/// Leaves `log` in the store, and gives its portable form if that is wanted. A build is no worse for
/// lacking them.
fn save_log(log: &BuildLog, info: &BuildInfo, is_wanted: bool) -> Option<String> {
    if let Err(cause) = info.log_store.add(log).and_then(|()| info.log_store.remember_timings(log))
    {
        ui::note(&ui::line(&format!("note: `hbuild why` will not know of this build: {cause}")));
    }
    let store = is_wanted.then(|| Store::open(&info.store, info.function))?;
    PortableLog::export(log, &store.ok()?)
}

type Report = Box<dyn Write>;

/// Honours `-C`, and opens the report and the trace.
fn enter(flags: &Flags) -> Result<(Option<Report>, Option<fs_err::File>)> {
    if let Some(folder) = &flags.directory {
        std::env::set_current_dir(folder).map_err(|cause| {
            Error::input(format!("cannot enter {}: {cause}", folder.display()))
                .with_hint("give `-C` a folder in a workspace")
        })?;
    }
    let profile =
        flags.profile.as_ref().map(|it| ui::create(it, "the trace", "--profile")).transpose()?;
    let report: Report = match &flags.report {
        None => return Ok((None, profile)),
        Some(path) if report::is_stdout(path) => Box::new(io::stdout()),
        Some(path) => Box::new(ui::create(path, "the report", "--report")?),
    };
    Ok((Some(report), profile))
}

fn execute(args: &Args, readers: &Arc<Readers>) -> Result<Outcome> {
    logging::start(readers)?;
    host::raise_open_file_limit();
    // Only the flag counts here: reading a settings file could block, and signals are not handled yet.
    let jobs = args.flags.jobs.unwrap_or_else(host::cores);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Workers only pass messages. Each running sandbox or waiting task holds a blocking thread.
        .worker_threads(host::cores().min(8))
        .max_blocking_threads(jobs.saturating_mul(32).max(4096))
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let remote_executor = Arc::new(OnceLock::new());
        let outcome = tokio::select! {
            // The handlers must be in place before any work starts.
            biased;
            interrupted = signals::interruption(|| !readers.terminal.is_lent()) => Err(interrupted),
            outcome = commands::run(args, readers, remote_executor.clone()) => outcome,
            never = tick(&readers.terminal) => match never {},
        };
        if let Some(executor) = remote_executor.get() {
            executor.close().await;
        }
        outcome
    });
    runtime.shutdown_timeout(GRACE);
    outcome
}

async fn tick(terminal: &Terminal) -> Infallible {
    loop {
        tokio::time::sleep(TICK).await;
        terminal.tick(Instant::now());
    }
}

/// Shows `errors`, and returns the exit status.
fn conclude(errors: &[Error]) -> u8 {
    causes(errors).into_iter().for_each(|error| ui::note(&ui::render(error)));
    exit_status(errors)
}

fn exit_status(errors: &[Error]) -> u8 {
    causes(errors).first().map_or(0, |error| match error.kind {
        ErrorKind::Failed => 1,
        ErrorKind::Input => 2,
        ErrorKind::Host | ErrorKind::Damaged => 3,
        ErrorKind::Stopped => INTERRUPTED,
    })
}

/// The errors that say something new. A step that was stopped because another failed does not,
/// and an unfit host fails every action with the same words.
fn causes(errors: &[Error]) -> Vec<&Error> {
    let mut causes: Vec<_> =
        errors.iter().filter(|error| error.kind != ErrorKind::Stopped).collect();
    if causes.is_empty() {
        causes.extend(errors.first());
    }
    causes.dedup_by(|a, b| a.kind == ErrorKind::Host && a.message == b.message);
    causes
}
