//! What is known of a running build, and how it looks: live on a terminal, as plain lines elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use hbuild_core::{Error, Progress, Step};
use hbuild_explain::Estimate;

use super::messages::Messages;
use super::summary::traffic;
use super::{note, style, text};

/// How many running steps the live display names.
const ROWS: usize = 8;
/// How long plain output stays silent before it says what is running.
const SILENCE: Duration = Duration::from_secs(30);
/// How long plain output stays silent before it says that it waits for uploads.
const BRIEF: Duration = Duration::from_secs(1);
/// A step that has run this long is shown with its memory.
const LONG: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Screen {
    pub estimate: Estimate,
    /// The bytes that running steps hold, by id.
    pub memory: BTreeMap<u64, u64>,
    /// The remote workers that steps run on, by id.
    pub workers: BTreeMap<u64, String>,
    /// How far the builds inside running steps are, by id.
    pub progress: BTreeMap<u64, Progress>,
    pub messages: Messages,
    pub expected: usize,
    pub finished: usize,
    pub bytes_downloaded: u64,
    pub bytes_uploaded: u64,
    pub running: BTreeMap<u64, (Step, Instant)>,
    /// How many results the finished build waits to have uploaded.
    pub uploads_pending: usize,
    pub said_waiting: bool,
    pub warnings: BTreeSet<String>,
    pub last_line: LastLine,
    pub failures: Vec<Error>,
    /// Whether the live display is on the screen.
    pub drawn: bool,
    /// Threads that were told to stop can still send events after the end.
    pub closed: bool,
    /// Whether a command of the user's has the terminal.
    pub is_lent: bool,
}

/// When the last line was written, or else when hbuild started.
pub struct LastLine(Instant);

impl Default for LastLine {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Screen {
    pub fn write(&mut self, stream: fn(&str), line: &str) {
        self.last_line = LastLine::default();
        if !self.closed {
            self.erase();
            stream(line);
        }
    }

    /// The cursor rests at the display's start, so erasing needs no count of lines, which an
    /// echoed `^C` or a resized window would make wrong.
    pub fn draw(&mut self, frame: &str) {
        let rows = frame.lines().count();
        let frame = frame.replace('\n', "\x1b[K\n");
        let _ = io::stderr().write_all(format!("\r{frame}\x1b[J\n\x1b[{rows}A").as_bytes());
        self.drawn = true;
    }

    pub fn erase(&mut self) {
        if std::mem::take(&mut self.drawn) {
            let _ = io::stderr().write_all(b"\r\x1b[J");
        }
    }

    pub fn fraction(&self) -> String {
        // Each job of an inner build is taken for one step, until its call shows how many it has.
        let to_come = self.running.len().max(self.inner_jobs());
        format!("{}/{}", self.finished, self.expected.max(self.finished + to_come))
    }

    /// How many jobs the builds inside the running steps have left.
    fn inner_jobs(&self) -> usize {
        let left = |progress: &Progress| match progress {
            Progress::Jobs { done, total } => total - done,
            Progress::Percent(_) => 0,
        };
        self.progress.values().map(left).sum()
    }

    /// Forgets a step that no longer runs.
    pub fn remove(&mut self, step: &Step) {
        self.running.remove(&step.id);
        self.memory.remove(&step.id);
        self.progress.remove(&step.id);
        if let Some(rest) = self.messages.rest(step) {
            self.write(note, &rest);
        }
    }

    /// The name of a running step, and how far it is.
    fn name(&self, step: &Step) -> String {
        match self.progress.get(&step.id) {
            Some(Progress::Jobs { done, total }) => {
                format!("{}, {done} of {total} jobs", describe(step))
            }
            Some(Progress::Percent(percent)) => format!("{}, {percent}%", describe(step)),
            None => describe(step),
        }
    }

    /// The running steps with their times, the longest first.
    fn longest(&self, now: Instant) -> Vec<(&Step, Duration)> {
        let mut running: Vec<_> = self.running.values().collect();
        running.sort_by_key(|(_, since)| *since);
        running.into_iter().map(|(step, since)| (step, now.duration_since(*since))).collect()
    }

    /// The memory of a step that has run for `time`, as its line shows it.
    fn held(&self, step: &Step, time: Duration) -> Option<String> {
        self.memory.get(&step.id).filter(|_| time >= LONG).map(|bytes| text::bytes(*bytes))
    }

    /// The words for the worker that `step` runs on, if there is one.
    pub fn on_worker(&self, step: &Step) -> String {
        let worker = self.workers.get(&step.id);
        worker.map(|worker| format!(" on {}", text::line(worker))).unwrap_or_default()
    }

    /// The estimate, rounded up so that it does not look exact.
    fn time_left(&self, now: Instant) -> Option<String> {
        let running = self.longest(now).into_iter().map(|(step, time)| (step.id, time));
        Some(match self.estimate.left(running, self.inner_jobs())?.as_secs() {
            seconds @ ..55 => format!("about {} s left", seconds.next_multiple_of(5)),
            seconds @ ..3540 => format!("about {} min left", seconds.div_ceil(60)),
            seconds => format!("about {:.1} h left", seconds as f64 / 3600.0),
        })
    }

    /// What to say once only uploads are left.
    fn waiting(&self) -> Option<String> {
        let results = text::count(self.uploads_pending, "result");
        let traffic = traffic(self.bytes_downloaded, self.bytes_uploaded);
        (self.uploads_pending > 0).then(|| format!("Waiting to upload {results}{traffic}"))
    }

    pub fn reminder(&self, now: Instant) -> Option<String> {
        let silence = now.saturating_duration_since(self.last_line.0);
        if let Some(line) = self.waiting() {
            return (silence >= if self.said_waiting { SILENCE } else { BRIEF }).then_some(line);
        }
        if silence < SILENCE || self.running.is_empty() {
            return None;
        }
        let fraction = self.fraction();
        let line = |(step, time): (&Step, Duration)| {
            let held = self.held(step, time).map(|held| format!(", {held}")).unwrap_or_default();
            let time = text::duration(time);
            let worker = self.on_worker(step);
            format!("[{fraction}] {} (running for {time}{held}{worker})", self.name(step))
        };
        let left = self.time_left(now).map(|left| format!("[{fraction}] {left}"));
        let lines = self.longest(now).into_iter().take(ROWS / 2).map(line).chain(left);
        Some(lines.collect::<Vec<_>>().join("\n"))
    }

    /// The live display, cut to fit so that no line wraps or scrolls away.
    pub fn frame(&self, now: Instant, width: usize, height: usize) -> String {
        let fraction = style().cyan().bold().apply_to(format!("[{}]", self.fraction()));
        let left = self.time_left(now).map(|left| format!(", {left}")).unwrap_or_default();
        let traffic = traffic(self.bytes_downloaded, self.bytes_uploaded);
        let running = format!("{} running{left}{traffic}", self.running.len());
        let mut lines = vec![format!("{fraction} {}", self.waiting().unwrap_or(running))];
        for (step, time) in self.longest(now).into_iter().take(ROWS.min(height.saturating_sub(2))) {
            let held = self.held(step, time).unwrap_or_default();
            let figures =
                style().dim().apply_to(format!("{:>11} {held:>10}", text::duration(time)));
            let line =
                |step: &Step| format!("{figures}  {}{}", self.name(step), self.on_worker(step));
            // The end of a path tells most.
            let shorter =
                step.folder.match_indices('/').map(|(at, _)| format!("...{}", &step.folder[at..]));
            let shorter = shorter.map(|folder| line(&Step { folder, ..step.clone() }));
            let forms = Vec::from_iter([line(step)].into_iter().chain(shorter));
            let fitting = forms.iter().find(|it| console::measure_text_width(it) < width);
            lines.extend(fitting.or(forms.last()).cloned());
        }
        let width = width.saturating_sub(1).max(4);
        Vec::from_iter(lines.iter().map(|line| console::truncate_str(line, width, "...")))
            .join("\n")
    }
}

pub fn describe(step: &Step) -> String {
    let parts = [&step.label, step.kind.as_str(), step.gpu.as_deref().unwrap_or(""), &step.path()];
    text::line(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A build with a device link that started 100 s before a host compile.
    fn two_steps() -> (Screen, Instant) {
        let mut screen = Screen::default();
        let start = screen.last_line.0;
        let host = Step::new("//:lib".into(), "host-compile", "a/very/long/path/to/a/source\n.cpp");
        let link =
            Step { gpu: Some("gfx90a".into()), ..Step::new("//:lib".into(), "device-link", "") };
        screen.running.insert(host.id, (host, start + Duration::from_secs(100)));
        screen.memory.insert(link.id, 3 << 30);
        screen.running.insert(link.id, (link, start));
        screen.expected = 5;
        (screen, start)
    }

    #[test]
    fn the_display_puts_the_longest_step_first_and_fits_the_terminal() {
        let (screen, start) = two_steps();
        let frame =
            |height| text::block(&screen.frame(start + Duration::from_secs(102), 61, height));
        let expected = "[0/5] 2 running
 1 min 42 s    3.0 GiB  //:lib device-link gfx90a
      2.0 s             //:lib host-compile a/very/long/p...";
        assert_eq!(frame(24), expected);
        assert_eq!(frame(3).lines().count(), 2);
    }

    #[test]
    fn an_inner_build_gives_the_total_and_a_path_keeps_its_end() {
        let (mut screen, start) = two_steps();
        let (link, _) = screen.running.values().find(|(it, _)| it.gpu.is_some()).unwrap().clone();
        screen.progress.insert(link.id, Progress::Jobs { done: 20, total: 4500 });
        let (host, _) = screen.running.values_mut().find(|(it, _)| it.gpu.is_none()).unwrap();
        host.folder = "examples/a/long/way/to/saxpy".to_owned();
        host.subject = "main.hip".to_owned();
        let expected = "[0/4480] 2 running
 1 min 42 s    3.0 GiB  //:lib device-link gfx90a, 20 of 4500 jobs
      2.0 s             //:lib host-compile .../way/to/saxpy/main.hip";
        assert_eq!(text::block(&screen.frame(start + Duration::from_secs(102), 72, 24)), expected);
    }

    #[test]
    fn a_wait_for_uploads_is_named_unless_it_is_brief() {
        let screen = Screen { uploads_pending: 3, bytes_uploaded: 2048, ..Screen::default() };
        let start = screen.last_line.0;
        let line = "Waiting to upload 3 results, 2.0 KiB uploaded";
        assert_eq!(screen.reminder(start + BRIEF / 2), None);
        assert_eq!(screen.reminder(start + BRIEF).unwrap(), line);
        assert_eq!(text::block(&screen.frame(start, 80, 24)), format!("[0/0] {line}"));
    }

    #[test]
    fn a_long_silence_is_broken_by_naming_what_runs() {
        let (screen, start) = two_steps();
        assert_eq!(screen.reminder(start + SILENCE / 2), None);
        let reminder = screen.reminder(start + SILENCE).unwrap();
        assert!(
            reminder.starts_with("[0/5] //:lib device-link gfx90a (running for 30.0 s, 3.0 GiB)\n")
        );
    }
}
