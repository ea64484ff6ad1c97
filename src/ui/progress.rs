//! Hears a build's events, keeps their record, and shows them: live on a terminal, as plain lines
//! elsewhere. Nothing is drawn before the first tick, so a quick build leaves only its summary.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use console::Term;
use hbuild_core::{Error, ErrorKind, Listener, Status, Step, TestResult, Usage};

use super::summary::traffic;
use super::{data, note, style, text};
use crate::junit;
use crate::report::{Action, Record, TestCase, Verdict};

/// How many running steps the live display names.
const ROWS: usize = 8;
/// How long plain output stays silent before it says what is running.
const SILENCE: Duration = Duration::from_secs(30);
/// A wait for uploads that ends within this time of the last line gets none of its own.
const BRIEF: Duration = Duration::from_secs(1);
/// Kinds that come by the hundred, and get a plain line only when they are slow.
const MINOR: [&str; 6] = ["bundle", "fetch", "probe", "scan", "unbundle", "unpack"];
const SLOW: Duration = Duration::from_secs(5);

pub struct Progress {
    state: Mutex<State>,
    /// Whether standard error can be redrawn.
    live: bool,
}

struct State {
    record: Record,
    expected: usize,
    running: BTreeMap<u64, (Step, Instant)>,
    /// How many results the finished build waits to have uploaded.
    uploading: usize,
    said_waiting: bool,
    warnings: BTreeSet<String>,
    last_line: Instant,
    failures: Vec<Error>,
    /// Whether the live display is on the screen.
    drawn: bool,
    /// Threads that were told to stop can still send events after the end.
    closed: bool,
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

    /// Takes the display away, and hands over the record.
    pub fn close(&self) -> Record {
        let mut state = self.state();
        state.closed = true;
        state.erase();
        std::mem::take(&mut state.record)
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
    fn expect(&self, count: usize) {
        self.state().expected += count;
    }

    fn started(&self, step: &Step) {
        self.state().running.insert(step.id, (step.clone(), Instant::now()));
    }

    fn abandoned(&self, step: &Step) {
        self.state().running.remove(&step.id);
    }

    fn finished(&self, step: &Step, status: Status, usage: Usage) {
        let mut state = self.state();
        state.running.remove(&step.id);
        state.record.actions.push(Action::new(step, status, usage));
        let minor = MINOR.contains(&step.kind.as_str()) && usage.wall < SLOW;
        if !self.live && matches!(status, Status::Ran | Status::Failed) && !minor {
            let ending = if status == Status::Failed { "failed after " } else { "" };
            let time = text::duration(usage.wall);
            let line = format!("[{}] {} ({ending}{time})", state.fraction(), describe(step));
            state.write(note, &line);
        }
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

    fn warn(&self, message: &str) {
        let mut state = self.state();
        if state.warnings.insert(message.to_owned()) {
            let warning = style().yellow().bold().apply_to("warning:");
            state.write(note, &format!("{warning} {}", text::block(message)));
        }
    }
}

impl State {
    fn new() -> Self {
        Self {
            record: Record::default(),
            expected: 0,
            running: BTreeMap::new(),
            uploading: 0,
            said_waiting: false,
            warnings: BTreeSet::new(),
            last_line: Instant::now(),
            failures: Vec::new(),
            drawn: false,
            closed: false,
        }
    }

    fn write(&mut self, stream: fn(&str), line: &str) {
        self.last_line = Instant::now();
        if !self.closed {
            self.erase();
            stream(line);
        }
    }

    /// The cursor rests at the display's start, so erasing needs no count of lines, which an
    /// echoed `^C` or a resized window would make wrong.
    fn draw(&mut self, frame: &str) {
        let (rows, frame) = (frame.lines().count(), frame.replace('\n', "\x1b[K\n"));
        let _ = io::stderr().write_all(format!("\r{frame}\x1b[J\n\x1b[{rows}A").as_bytes());
        self.drawn = true;
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.drawn) {
            let _ = io::stderr().write_all(b"\r\x1b[J");
        }
    }

    fn fraction(&self) -> String {
        let done = self.record.actions.len();
        format!("{done}/{}", self.expected.max(done + self.running.len()))
    }

    /// The running steps with their times, the longest first.
    fn longest(&self, now: Instant) -> Vec<(&Step, Duration)> {
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_by_key(|(_, since)| *since);
        running
            .into_iter()
            .map(|(step, since)| (step, now.saturating_duration_since(*since)))
            .collect()
    }

    /// What to say once only uploads are left.
    fn waiting(&self) -> Option<String> {
        let line = |results| format!("Waiting to upload {results}{}", traffic(&self.record));
        (self.uploading > 0).then(|| line(text::count(self.uploading, "result")))
    }

    fn reminder(&self, now: Instant) -> Option<String> {
        let silence = now.saturating_duration_since(self.last_line);
        if let Some(line) = self.waiting() {
            return (silence >= if self.said_waiting { SILENCE } else { BRIEF }).then_some(line);
        }
        if silence < SILENCE || self.running.is_empty() {
            return None;
        }
        let line = |(step, time): (&Step, Duration)| {
            format!(
                "[{}] {} (running for {})",
                self.fraction(),
                describe(step),
                text::duration(time)
            )
        };
        Some(self.longest(now).into_iter().take(ROWS / 2).map(line).collect::<Vec<_>>().join("\n"))
    }

    /// The live display, cut to fit so that no line wraps or scrolls away.
    fn frame(&self, now: Instant, width: usize, height: usize) -> String {
        let mut heading =
            style().cyan().bold().apply_to(format!("[{}]", self.fraction())).to_string();
        let running = || format!("{} running{}", self.running.len(), traffic(&self.record));
        heading += &format!(" {}", self.waiting().unwrap_or_else(running));
        let rows = self.longest(now).into_iter().take(ROWS.min(height.saturating_sub(2))).map(
            |(step, time)| {
                format!(
                    "{}  {}",
                    style().dim().apply_to(format!("{:>11}", text::duration(time))),
                    describe(step)
                )
            },
        );
        let fit = |line: String| {
            console::truncate_str(&line, width.saturating_sub(1).max(4), "...").into_owned()
        };
        [heading].into_iter().chain(rows).map(fit).collect::<Vec<_>>().join("\n")
    }
}

pub fn describe(step: &Step) -> String {
    let parts = [&step.label, step.kind.as_str(), step.gpu.as_deref().unwrap_or(""), &step.subject];
    text::line(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A build with a device link that started 100 s before a host compile.
    fn two_steps() -> (State, Instant) {
        let mut state = State::new();
        let start = state.last_line;
        let host = Step::new("//:lib".into(), "host-compile", "a/very/long/path/to/a/source\n.cpp");
        let link =
            Step { gpu: Some("gfx90a".into()), ..Step::new("//:lib".into(), "device-link", "") };
        state.running.insert(host.id, (host, start + Duration::from_secs(100)));
        state.running.insert(link.id, (link, start));
        state.expected = 5;
        (state, start)
    }

    #[test]
    fn the_display_puts_the_longest_step_first_and_fits_the_terminal() {
        let (state, start) = two_steps();
        let frame =
            |height| text::block(&state.frame(start + Duration::from_secs(102), 50, height));
        let expected = "[0/5] 2 running
 1 min 42 s  //:lib device-link gfx90a
      2.0 s  //:lib host-compile a/very/long/p...";
        assert_eq!(frame(24), expected);
        assert_eq!(frame(3).lines().count(), 2);
    }

    #[test]
    fn a_wait_for_uploads_is_named_unless_it_is_brief() {
        let mut state = State { uploading: 3, ..State::new() };
        state.record.bytes_uploaded = 2048;
        let (start, line) = (state.last_line, "Waiting to upload 3 results, 2.0 KiB uploaded");
        assert_eq!(state.reminder(start + BRIEF / 2), None);
        assert_eq!(state.reminder(start + BRIEF).unwrap(), line);
        assert_eq!(text::block(&state.frame(start, 80, 24)), format!("[0/0] {line}"));
    }

    #[test]
    fn a_long_silence_is_broken_by_naming_what_runs() {
        let (state, start) = two_steps();
        assert_eq!(state.reminder(start + SILENCE / 2), None);
        let reminder = state.reminder(start + SILENCE).unwrap();
        assert!(reminder.starts_with("[0/5] //:lib device-link gfx90a (running for 30.0 s)\n"));
    }
}
