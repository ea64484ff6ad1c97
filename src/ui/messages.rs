//! What compilers and actions say during a build, on its way to the terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hbuild_core::{Error, ErrorKind, Step};

use super::{describe, heading, render, style, text};

/// How long a compiler's error is held back. Most builds end within that time, and then the error that
/// closes the build is enough.
const HOLD: Duration = Duration::from_secs(1);
/// How many warnings a build shows.
const MOST_WARNINGS: usize = 100;
/// A longer line of output is shown in pieces.
const LONGEST_LINE: usize = 1 << 16;

/// Each method gives the text to show, if there is any.
#[derive(Default)]
pub struct Messages {
    /// Whether all that actions print is shown.
    pub is_verbose: bool,
    /// By the id of its action, a line that has not ended yet.
    unended: BTreeMap<u64, Vec<u8>>,
    /// The action whose output came last.
    speaker: Option<u64>,
    errors: Vec<(Instant, Error)>,
    warnings: BTreeSet<String>,
}

impl Messages {
    /// The whole lines of what `step` has printed, under its name.
    pub fn output(&mut self, step: &Step, data: &[u8]) -> Option<String> {
        let unended = self.is_verbose.then(|| self.unended.entry(step.id).or_default())?;
        unended.extend(data);
        let lines = unended.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
        let end = lines.or((unended.len() > LONGEST_LINE).then_some(unended.len()))?;
        let lines = Vec::from_iter(unended.drain(..end));
        Some(self.quote(step, &lines))
    }

    /// The last line of a `step` that has ended.
    pub fn rest(&mut self, step: &Step) -> Option<String> {
        let rest = self.unended.remove(&step.id).filter(|rest| !rest.is_empty())?;
        Some(self.quote(step, &rest))
    }

    fn quote(&mut self, step: &Step, lines: &[u8]) -> String {
        let lines = text::block(&hbuild_core::text::from_bytes(lines));
        match self.speaker.replace(step.id) == Some(step.id) {
            true => lines,
            false => format!("{}\n{lines}", heading(&describe(step))),
        }
    }

    pub fn warning(&mut self, warning: &str) -> Option<String> {
        let is_new =
            self.warnings.len() <= MOST_WARNINGS && self.warnings.insert(warning.to_owned());
        is_new.then(|| match self.warnings.len() {
            ..=MOST_WARNINGS => text::block(warning),
            _ => format!("{} more warnings are in `hbuild log`", style().bold().apply_to("note:")),
        })
    }

    /// Holds the error of the call `name`, which has failed inside the action `step`.
    pub fn call_failed(&mut self, step: &Step, name: &str, output: &str) {
        let error = Error::new(ErrorKind::Failed, format!("{name} failed"));
        self.errors.push((Instant::now(), error.with_label(&step.label).with_output(output)));
    }

    /// The errors that have been held for long enough.
    pub fn due(&mut self, now: Instant) -> Vec<String> {
        let due = self.errors.extract_if(.., |(since, _)| now.duration_since(*since) >= HOLD);
        due.map(|(_, error)| render(&error)).collect()
    }

    /// The errors that are still held, and that none of `others` shows.
    pub fn not_among(&mut self, others: &[Error]) -> Vec<String> {
        let is_shown = |output: &String| {
            others.iter().filter_map(|other| other.output.as_ref()).any(|it| it.contains(output))
        };
        let held =
            self.errors.drain(..).filter(|(_, it)| !it.output.as_ref().is_some_and(is_shown));
        held.map(|(_, error)| render(&error)).collect()
    }
}
