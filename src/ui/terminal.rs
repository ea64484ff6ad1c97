//! The reader of events that shows progress. Nothing is drawn before the first tick, so a quick
//! build leaves only its summary.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use console::Term;
use hbuild_core::{Error, ErrorKind, Event, Listener, Status, Step, StepEvent, Usage, lock};
use hbuild_explain::Estimate;
use hbuild_sandbox::Mechanism;

use super::screen::{Screen, describe};
use super::{data, note, style, text};

/// Kinds that come by the hundred, and get a plain line only when they are slow.
const MINOR: [&str; 6] = ["bundle", "fetch", "probe", "scan", "unbundle", "unpack"];
const SLOW: Duration = Duration::from_secs(5);
const NO_LANDLOCK: &str =
    "this kernel has no Landlock, or too old a one, so actions run in namespaces alone";
const NO_NAMESPACES: &str =
    "this host refuses namespaces, so actions run under Landlock and seccomp";

pub struct Terminal {
    screen: Mutex<Screen>,
    /// Whether standard error can be redrawn.
    is_live: bool,
}

impl Default for Terminal {
    fn default() -> Self {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { screen: Mutex::default(), is_live: Term::stderr().is_term() && !is_dumb }
    }
}

impl Terminal {
    /// Shows a message on standard error.
    pub fn say(&self, message: &str) {
        lock(&self.screen).write(note, &text::block(message));
    }

    /// Shows a line on standard output.
    pub fn print(&self, line: &str) {
        lock(&self.screen).write(data, line);
    }

    /// Shows a line of `HBUILD_LOG`. It does not put off the reminder of what is running.
    pub fn log(&self, line: &str) {
        let mut screen = lock(&self.screen);
        screen.erase();
        note(&text::block(line));
    }

    pub fn set_estimate(&self, estimate: Estimate) {
        lock(&self.screen).estimate = estimate;
    }

    pub fn set_verbose(&self, is_verbose: bool) {
        lock(&self.screen).messages.is_verbose = is_verbose;
    }

    /// Leaves the terminal and its signals to a command of the user's, or takes them back. Meanwhile only
    /// hbuild's own warnings are shown.
    pub fn lend(&self, is_lent: bool) {
        let mut screen = lock(&self.screen);
        screen.erase();
        screen.is_lent = is_lent;
        screen.expected = screen.finished;
    }

    /// Shows a message while a command of the user's has the terminal.
    pub fn aside(&self, message: &str) {
        // In raw mode, a line break does not return to the margin.
        let end = if self.is_live { "\r" } else { "" };
        note(&format!("hbuild: {}{end}", text::block(message).replace('\n', &format!("{end}\n"))));
    }

    pub fn is_lent(&self) -> bool {
        lock(&self.screen).is_lent
    }

    /// Redraws the display, or breaks a long silence.
    pub fn tick(&self, now: Instant) {
        let mut screen = lock(&self.screen);
        if screen.is_lent {
            return;
        }
        for error in screen.messages.due(now) {
            screen.write(note, &error);
        }
        if !self.is_live {
            if let Some(line) = screen.reminder(now) {
                screen.said_waiting = screen.uploads_pending > 0;
                screen.write(note, &line);
            }
        } else if screen.expected > 0 || screen.bytes_downloaded > 0 {
            let (height, width) = Term::stderr().size();
            let frame = screen.frame(now, width.into(), height.into());
            screen.draw(&frame);
        }
    }

    /// Takes the display away, as the command has ended with `errors`. Gives what has failed so far, since
    /// an interrupted build returns no errors of its own.
    pub fn close(&self, errors: &[Error]) -> Vec<Error> {
        let mut screen = lock(&self.screen);
        // A build that has succeeded has got over its failed calls.
        if !errors.is_empty() {
            let shown = [errors, &screen.failures].concat();
            for error in screen.messages.not_among(&shown) {
                screen.write(note, &error);
            }
        }
        screen.closed = true;
        screen.erase();
        std::mem::take(&mut screen.failures)
    }

    fn finished(&self, screen: &mut Screen, step: &Step, status: Status, usage: Usage) {
        screen.remove(step);
        screen.finished += 1;
        screen.estimate.finished(step, usage.wall);
        let is_minor = MINOR.contains(&step.kind.as_str()) && usage.wall < SLOW;
        let has_run = matches!(status, Status::Ran | Status::RemoteRan | Status::Failed);
        if !self.is_live && has_run && !is_minor {
            let ending = if status == Status::Failed { "failed after " } else { "" };
            let time = text::duration(usage.wall);
            let worker = screen.on_worker(step);
            let line =
                format!("[{}] {} ({ending}{time}{worker})", screen.fraction(), describe(step));
            screen.write(note, &line);
        }
        screen.workers.remove(&step.id);
    }
}

impl Listener for Terminal {
    fn on(&self, event: Event<'_>) {
        let screen = &mut *lock(&self.screen);
        match event {
            Event::Warning(message)
                if screen.is_lent && screen.warnings.insert(message.to_owned()) =>
            {
                self.aside(message)
            }
            _ if screen.is_lent => {}
            Event::Expected(count) => screen.expected += count,
            Event::Step(step, StepEvent::Started) => {
                screen.running.insert(step.id, (step.clone(), Instant::now()));
                screen.estimate.started(step);
            }
            Event::Step(step, StepEvent::Abandoned) => screen.remove(step),
            Event::Step(step, StepEvent::Progress(progress))
                if screen.running.contains_key(&step.id) =>
            {
                screen.progress.insert(step.id, progress);
            }
            Event::Step(step, StepEvent::Output(data)) => {
                let lines = screen.messages.output(step, data);
                lines.iter().for_each(|lines| screen.write(note, lines));
            }
            Event::Step(step, StepEvent::CallFailed { name, output }) => {
                screen.messages.call_failed(step, name, output);
            }
            Event::CompilerWarning(warning) => {
                let warning = screen.messages.warning(warning);
                warning.iter().for_each(|warning| screen.write(note, warning));
            }
            Event::Step(step, StepEvent::Finished(status, usage)) => {
                self.finished(screen, step, status, usage)
            }
            Event::Step(step, StepEvent::Memory(bytes)) => _ = screen.memory.insert(step.id, bytes),
            Event::Step(step, StepEvent::Worker(Some(worker))) => {
                screen.workers.insert(step.id, worker.to_owned());
            }
            Event::Step(step, StepEvent::Worker(None)) => _ = screen.workers.remove(&step.id),
            Event::Failed(error)
                if !matches!(error.kind, ErrorKind::Damaged | ErrorKind::Stopped) =>
            {
                screen.failures.push(error.clone());
            }
            Event::Downloaded(bytes) => screen.bytes_downloaded += bytes,
            Event::Uploaded(bytes) => screen.bytes_uploaded += bytes,
            Event::UploadsPending(results) => screen.uploads_pending = results,
            Event::Warning(message) if screen.warnings.insert(message.to_owned()) => {
                let warning = style().yellow().bold().apply_to("warning:");
                screen.write(note, &format!("{warning} {}", text::block(message)));
            }
            Event::Sandbox { mechanism, was_asked_for: false } => {
                let message = match mechanism {
                    Mechanism::Namespaces => return,
                    Mechanism::NamespacesAlone => NO_LANDLOCK,
                    Mechanism::Translation => NO_NAMESPACES,
                };
                if screen.warnings.insert(message.to_owned()) {
                    screen.write(note, &format!("{} {message}", style().bold().apply_to("note:")));
                }
            }
            _ => {}
        }
    }
}
