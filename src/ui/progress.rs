//! Hears a build's events, keeps their record, and shows them. Nothing is drawn before the first
//! tick, so a quick build leaves only its summary.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::Term;
use hbuild_core::{
    DigestFunction, Entry, Error, ErrorKind, Event, Listener, Status, Step, StepEvent, TestResult,
    Usage,
};

use super::screen::{State, describe};
use super::{data, note, style, text};
use crate::journal::{Estimate, Journal, Setting};
use crate::junit;
use crate::report::{Action, Record, TestCase, Verdict};

/// Kinds that come by the hundred, and get a plain line only when they are slow.
const MINOR: [&str; 6] = ["bundle", "fetch", "probe", "scan", "unbundle", "unpack"];
const SLOW: Duration = Duration::from_secs(5);

pub struct Progress {
    state: Mutex<State>,
    /// Whether standard error can be redrawn.
    live: bool,
}

impl Progress {
    pub fn new() -> Self {
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { state: Mutex::new(State::new()), live: Term::stderr().is_term() && !dumb }
    }

    /// Shows a message on standard error.
    pub fn say(&self, message: &str) {
        self.state().write(note, &text::block(message));
    }

    /// Shows a line on standard output.
    pub fn print(&self, line: &str) {
        self.state().write(data, line);
    }

    /// Records the digest of a target.
    pub fn built(&self, label: String, digest: String) {
        self.state().record.outputs.insert(label, digest);
    }

    /// Records where the build takes place, so that it leaves a journal.
    pub fn begin(&self, setting: Setting, estimate: Estimate) {
        let mut state = self.state();
        (state.setting, state.estimate) = (Some(setting), estimate);
    }

    /// The journal so far of a build that leaves none, and whose keys were made with `function`.
    pub fn take_journal(&self, function: DigestFunction) -> Journal {
        let journal = std::mem::take(&mut self.state().recorder).close(None);
        Journal { is_sha256: function == DigestFunction::Sha256, ..journal }
    }

    /// Records where the results of tests are to go.
    pub fn write_junit_to(&self, destination: junit::Destination) {
        self.state().record.junit = Some(destination);
    }

    /// Records a test, which counts as not run until it has a result.
    pub fn expect_test(&self, label: String) {
        let test = TestCase { message: "hbuild stopped first".to_owned(), ..TestCase::default() };
        self.state().record.tests.insert(label, test);
    }

    /// If the test `label` has no result, blames the first of `suspects` that is no failed test.
    pub fn explain_untried<'a>(&self, label: &str, suspects: impl FnOnce() -> Vec<&'a Error>) {
        let tests = &mut self.state().record.tests;
        let has = |label: &str, status| tests.get(label).is_some_and(|test| test.status == status);
        let is_test =
            |error: &Error| error.label.as_ref().is_some_and(|label| has(label, Verdict::Failed));
        if has(label, Verdict::Error)
            && let Some(cause) = suspects().into_iter().find(|error| !is_test(error))
        {
            tests.insert(label.to_owned(), TestCase::untried(cause));
        }
    }

    /// Redraws the display, or breaks a long silence.
    pub fn tick(&self, now: Instant) {
        let mut state = self.state();
        if !self.live {
            if let Some(line) = state.reminder(now) {
                state.said_waiting = state.uploading > 0;
                state.write(note, &line);
            }
        } else if state.expected > 0 || state.record.bytes_downloaded > 0 {
            let (height, width) = Term::stderr().size();
            let frame = state.frame(now, width.into(), height.into());
            state.draw(&frame);
        }
    }

    /// Takes the display away, and hands over what was recorded.
    pub fn close(&self) -> (Record, Journal, Option<Setting>) {
        let mut state = self.state();
        state.closed = true;
        state.erase();
        let journal = std::mem::take(&mut state.recorder).close(state.setting.as_ref());
        (std::mem::take(&mut state.record), journal, state.setting.take())
    }

    /// What has failed so far. An interrupted build returns no errors of its own.
    pub fn failures(&self) -> Vec<Error> {
        self.state().failures.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listener for Progress {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Expected(count) => self.expect(count),
            Event::Step(step, StepEvent::Started) => self.started(step),
            Event::Step(step, StepEvent::Abandoned) => self.abandoned(step),
            Event::Step(step, StepEvent::Finished(status, usage)) => {
                self.finished(step, status, usage)
            }
            Event::Step(step, StepEvent::Outputs { outputs, .. }) => {
                self.state().recorder.yielded(step, outputs)
            }
            Event::Step(step, event) => self.noted(step, event),
            Event::SourceRead { path, entry } => self.sourced(path, entry),
            Event::Tested { label, result } => self.tested(label, result),
            Event::Failed(error) => self.failed(error),
            Event::Downloaded(bytes) => self.downloaded(bytes),
            Event::Uploaded(bytes) => self.uploaded(bytes),
            Event::UploadsPending(results) => self.uploading(results),
            Event::Warning(message) => self.warn(message),
            Event::RuleWarning(message) => self.warn_in_summary(message),
        }
    }
}

impl Progress {
    fn expect(&self, count: usize) {
        let mut state = self.state();
        state.expected += count;
        state.recorder.expect(count);
        state.record.actions.reserve(count);
    }

    fn started(&self, step: &Step) {
        let mut state = self.state();
        state.running.insert(step.id, (step.clone(), Instant::now()));
        state.recorder.started(step);
        state.estimate.started(step);
    }

    fn abandoned(&self, step: &Step) {
        let mut state = self.state();
        state.running.remove(&step.id);
        state.memory.remove(&step.id);
        state.recorder.abandoned(step);
    }

    fn finished(&self, step: &Step, status: Status, usage: Usage) {
        let mut state = self.state();
        state.running.remove(&step.id);
        state.memory.remove(&step.id);
        state.recorder.finished(step, status, usage);
        state.estimate.finished(step, usage.wall);
        let (on, mut action) = (state.on(step), Action::new(step, status, usage));
        action.place = state.places.remove(&step.id).unwrap_or_default();
        state.record.actions.push(action);
        let minor = MINOR.contains(&step.kind.as_str()) && usage.wall < SLOW;
        if !self.live
            && matches!(status, Status::Ran | Status::RemoteRan | Status::Failed)
            && !minor
        {
            let ending = if status == Status::Failed { "failed after " } else { "" };
            let time = text::duration(usage.wall);
            let line = format!("[{}] {} ({ending}{time}{on})", state.fraction(), describe(step));
            state.write(note, &line);
        }
    }

    fn noted(&self, step: &Step, note: StepEvent) {
        let mut state = self.state();
        match note {
            StepEvent::Memory(bytes) => {
                state.memory.insert(step.id, bytes);
                return;
            }
            StepEvent::Worker(worker) => {
                state.places.entry(step.id).or_default().worker = worker.map(str::to_owned);
            }
            StepEvent::FellBack(why) => {
                state.places.entry(step.id).or_default().fell_back = Some(why.to_owned());
            }
            StepEvent::Uncached(why) => {
                state.places.entry(step.id).or_default().uncached = Some(why.to_string());
            }
            _ => {}
        }
        state.recorder.noted(step, note);
    }

    fn sourced(&self, path: &Path, entry: &Entry) {
        self.state().recorder.sourced(path, entry);
    }

    fn tested(&self, label: &str, result: &TestResult) {
        self.state().record.tests.insert(label.to_owned(), TestCase::new(result));
    }

    fn failed(&self, error: &Error) {
        if !matches!(error.kind, ErrorKind::Damaged | ErrorKind::Stopped) {
            self.state().failures.push(error.clone());
        }
    }

    fn downloaded(&self, bytes: u64) {
        self.state().record.bytes_downloaded += bytes;
    }

    fn uploaded(&self, bytes: u64) {
        self.state().record.bytes_uploaded += bytes;
    }

    fn uploading(&self, results: usize) {
        self.state().uploading = results;
    }

    fn warn_in_summary(&self, message: &str) {
        let mut state = self.state();
        if state.warnings.insert(message.to_owned()) {
            state.record.warnings.push(message.to_owned());
        }
    }

    fn warn(&self, message: &str) {
        let mut state = self.state();
        if state.warnings.insert(message.to_owned()) {
            let warning = style().yellow().bold().apply_to("warning:");
            state.write(note, &format!("{warning} {}", text::block(message)));
        }
    }
}
