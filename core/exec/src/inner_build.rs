//! Reads what an action prints, to learn how far the make or ninja inside it is, and whether that has
//! given up.
//!
//! After a failure both wait for every job that they have started, which under hbuild is a long queue
//! of compiler calls. But only the failure of the rule's own one is sure to fail the action: a hook or a
//! job can run another, and ignore how it ends. So the standard rules mark their own, as described at
//! each constant here.

use crate::events::Progress;

/// The rule's ninja prints `[3 of 10] ` where others print `[3/10] `.
const OWN_SEPARATOR: &str = " of ";
/// Each of its commands starts so. It prints the command after `FAILED: `, which a job's output cannot fake.
const OWN_COMMAND: &str = "unset NINJA_STATUS; ";
/// The rule prints these lines around its make.
const MAKE_STARTS: &str = "hbuild: running make";
const MAKE_HAS_ENDED: &str = "hbuild: make has ended";
/// A make that another has started has its level after its name.
const MAKE_GIVES_UP: &str = "make: *** Waiting for unfinished jobs";
/// No more of a line is looked at.
const LINE_START: usize = 200;

/// What has been learnt from an action's output so far.
#[derive(Default)]
pub struct InnerBuild {
    /// The start of the line that has not ended yet.
    line: Vec<u8>,
    before: Line,
    has_own_ninja: bool,
    is_in_make: bool,
    /// The latest, until it is taken.
    pub progress: Option<Progress>,
    /// Once the build has given up, the exit status that it is going to have.
    pub verdict: Option<u8>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Line {
    OwnStatus,
    FailedAfterOwnStatus,
    #[default]
    Other,
}

impl InnerBuild {
    pub fn read(&mut self, output: &[u8]) {
        for piece in output.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece.iter().take(LINE_START - self.line.len()));
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.read_line(String::from_utf8_lossy(&line).trim_end());
            }
        }
    }

    fn read_line(&mut self, line: &str) {
        let before = std::mem::take(&mut self.before);
        let status = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let status = status.map_or("", |(status, _)| status);
        if let Some(progress) = jobs(status, OWN_SEPARATOR) {
            self.has_own_ninja = true;
            self.before = Line::OwnStatus;
            self.progress = Some(progress);
        } else if let Some(progress) = jobs(status, "/").or_else(|| percent(status)) {
            self.progress = if self.has_own_ninja { self.progress } else { Some(progress) };
        } else if before == Line::OwnStatus && line.starts_with("FAILED: ") {
            self.before = Line::FailedAfterOwnStatus;
        } else if before == Line::FailedAfterOwnStatus && line.starts_with(OWN_COMMAND) {
            self.verdict = Some(1);
        } else if line == MAKE_STARTS || line.ends_with(MAKE_HAS_ENDED) {
            self.is_in_make = line == MAKE_STARTS;
        } else if self.is_in_make && line.starts_with(MAKE_GIVES_UP) {
            self.verdict = Some(2);
        }
    }
}

fn jobs(status: &str, separator: &str) -> Option<Progress> {
    let (done, total) = status.split_once(separator)?;
    let [done, total] = [done.parse::<u32>().ok()? as usize, total.parse::<u32>().ok()? as usize];
    (done <= total).then_some(Progress::Jobs { done, total })
}

fn percent(status: &str) -> Option<Progress> {
    let percent = status.strip_suffix('%')?.trim_start().parse().ok()?;
    (percent <= 100).then_some(Progress::Percent(percent))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(output: &str) -> InnerBuild {
        let mut build = InnerBuild::default();
        output.as_bytes().chunks(7).for_each(|piece| build.read(piece));
        build
    }

    #[test]
    fn only_the_rules_own_tool_gives_up() {
        let waits = "make: *** Waiting for unfinished jobs....\n";
        for (output, verdict) in [
            (
                "[1 of 9] Building a.o\nFAILED: a.o\nunset NINJA_STATUS; cc a.c\n".to_owned(),
                Some(1),
            ),
            ("[1 of 9] Testing\nFAILED: 0 tests\nall is well\n".to_owned(), None),
            ("[1 of 9] Trying\n[1/1] b.o\nFAILED: b.o\nunset NINJA_STATUS; cc\n".to_owned(), None),
            (format!("{MAKE_STARTS}\n{waits}"), Some(2)),
            (format!("{MAKE_STARTS}\n{}", waits.replace("make", "make[1]")), None),
            (format!("{waits}{MAKE_STARTS}\nno newline{MAKE_HAS_ENDED}\n{waits}"), None),
        ] {
            assert_eq!(after(&output).verdict, verdict, "{output}");
        }
    }

    #[test]
    fn progress_is_the_outermost_builds() {
        let jobs = |done, total| Some(Progress::Jobs { done, total });
        assert_eq!(after("[1/40] a\n[2/40] b\n[9/8] c\n").progress, jobs(2, 40));
        assert_eq!(after("[3 of 40] sub\n[1/2] b\n").progress, jobs(3, 40));
        assert_eq!(after("[  7%] Building\n").progress, Some(Progress::Percent(7)));
    }
}
