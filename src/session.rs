//! The life of one invocation: its runtime, its signals, its last words and its exit status.
//!
//! A command is a future that does its blocking work on other threads. So at any stage a signal
//! can drop it, which kills every sandbox and tells every task to stop.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::{BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hbuild_core::{Error, ErrorKind, Result, Store};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{Args, Command, Flags};
use crate::commands::{self, Outcome};
use crate::journal::{Journal, Portable, Setting};
use crate::ui::{self, Progress};
use crate::{hidden, host, report, timeline};

/// How long threads get to notice a stop and remove their scratch folders. What they leave is
/// removed by the next process that opens the store.
const GRACE: Duration = Duration::from_secs(2);
/// The exit status after a signal.
pub const INTERRUPTED: u8 = 130;
const TICK: Duration = Duration::from_millis(100);

/// Runs a command to its end, and returns the exit status.
pub fn run(args: Args) -> u8 {
    let start = Instant::now();
    let caller = std::env::current_dir().unwrap_or_default();
    let (report, profile) = match enter(&args.flags) {
        Ok(files) => files,
        Err(error) => return conclude(&[error]),
    };
    let progress = Arc::new(Progress::new());
    let mut outcome = execute(&args, &progress).unwrap_or_else(Outcome::from);
    let (mut record, journal, setting) = progress.close();

    let status = exit_status(&outcome.errors);
    let (journal, mut failures) = (Journal { exit_status: status, ..journal }, progress.failures());
    if let Some(setting) = &setting {
        record.journal = shelve(&journal, setting, report.is_some());
        for errors in [&mut outcome.errors, &mut failures] {
            let explain = |error| hidden::explain(error, &journal, &setting.workspace);
            *errors = std::mem::take(errors).into_iter().map(explain).collect();
        }
    }
    let has_stdout = !args.flags.report.as_deref().is_some_and(report::is_stdout);
    let show = if has_stdout { ui::data } else { ui::note };
    record.tests.iter().for_each(|(label, test)| show(&ui::test_line(label, test)));
    let builds = !args.flags.dry_run
        && matches!(args.command, Command::Build { .. } | Command::Test { .. } | Command::Run(_));
    let verifies = matches!(args.command, Command::Verify(_) | Command::Vendor(_));
    if (builds && status == 0) || ((builds || verifies) && !record.actions.is_empty()) {
        ui::note(&ui::summary(
            &record,
            builds,
            status.max(outcome.differs.into()),
            start.elapsed(),
        ));
    }
    if has_stdout {
        ui::paths(outcome.folders.iter().map(|it| shorten(it, &caller)));
    }
    let _ = outcome.chore.map(JoinHandle::join);
    // Errors come last, where no summary can push them off the screen.
    let mut errors = outcome.errors;
    if status == INTERRUPTED {
        conclude(&failures);
    }
    errors.extend(record.junit.take().and_then(|junit| junit.write(&record.tests).err()));
    errors.extend(profile.and_then(|file| write_profile(file, &journal).err()));
    let ran = outcome.program.map(commands::attend).transpose();
    let own_status = ran.unwrap_or_else(|error| {
        errors.push(error);
        None
    });
    let status = own_status.unwrap_or_else(|| exit_status(&errors).max(outcome.differs.into()));
    errors.extend(report.and_then(|report| report.write(&record, status, start.elapsed()).err()));
    // Ending the process frees these at no cost.
    std::mem::forget((record, journal));
    if errors.is_empty() { status } else { conclude(&errors) }
}

/// Runs one step for a build on another machine, whose executor has started this process.
pub fn serve(words: impl Iterator<Item = OsString>) -> u8 {
    host::raise_open_file_limit();
    let words: Vec<_> = words.map(hbuild_core::text::encode).collect();
    let served = hbuild_core::farm::serve(
        &words,
        std::sync::Arc::new(hbuild_offload::Compilers { caches: true }),
    );
    conclude(served.err().as_slice())
}

/// `path` from within `folder`, if it lies there. With thousands of targets, comparing bytes is
/// worth its while.
fn shorten<'a>(path: &'a Path, folder: &Path) -> &'a Path {
    match path.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes()) {
        Some([b'/', rest @ ..]) if folder.has_root() => Path::new(OsStr::from_bytes(rest)),
        _ => path.strip_prefix(folder).unwrap_or(path),
    }
}

/// Leaves `journal` in the store, and gives its portable form if that is wanted. A build is no worse
/// for lacking them.
fn shelve(journal: &Journal, setting: &Setting, is_wanted: bool) -> Option<String> {
    if let Err(cause) = setting.shelf.add(journal).and_then(|()| setting.shelf.learn(journal)) {
        ui::note(&ui::line(&format!("note: `hbuild why` will not know of this build: {cause}")));
    }
    let store = is_wanted.then(|| Store::open(&setting.store, setting.function))?;
    Portable::export(journal, &store.ok()?)
}

fn write_profile(file: fs_err::File, journal: &Journal) -> Result<()> {
    let mut writer = BufWriter::new(file);
    serde_json::to_writer(&mut writer, &timeline::trace(journal)).map_err(std::io::Error::from)?;
    Ok(writer.flush()?)
}

/// Honours `-C`, and opens the report and the trace, so that a bad path does not cost a build.
fn enter(flags: &Flags) -> Result<(Option<report::Destination>, Option<fs_err::File>)> {
    if let Some(folder) = &flags.directory {
        std::env::set_current_dir(folder).map_err(|cause| {
            Error::input(format!("cannot enter {}: {cause}", folder.display()))
                .with_hint("give `-C` a folder in a workspace")
        })?;
    }
    let profile =
        flags.profile.as_ref().map(fs_err::File::create).transpose().map_err(|cause| {
            Error::input(format!("cannot write the trace: {cause}"))
                .with_hint("give `--profile` a file in a folder that exists and can be written")
        })?;
    Ok((flags.report.as_deref().map(report::Destination::open).transpose()?, profile))
}

fn execute(args: &Args, progress: &Arc<Progress>) -> Result<Outcome> {
    host::raise_open_file_limit();
    // Reading settings could block, and no signal is heard yet.
    let jobs = args.flags.jobs.unwrap_or_else(host::cores);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        // Workers only pass messages. Each running sandbox or waiting task holds a blocking thread.
        .worker_threads(host::cores().min(8))
        .max_blocking_threads(jobs.saturating_mul(32).max(4096))
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            // The handlers must be in place before any work starts.
            biased;
            heard = interruption() => heard.and(Err(Error::new(ErrorKind::Stopped, "interrupted"))),
            outcome = commands::run(args, progress) => outcome,
            never = tick(progress) => match never {},
        }
    });
    runtime.shutdown_timeout(GRACE);
    outcome
}

async fn interruption() -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup =
        (!host::ignores_hangups()).then(|| signal(SignalKind::hangup())).transpose()?;
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        Some(()) = async { hangup.as_mut()?.recv().await } => {}
    }
    Ok(())
}

async fn tick(progress: &Progress) -> Infallible {
    loop {
        tokio::time::sleep(TICK).await;
        progress.tick(Instant::now());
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
