//! Finds the result of each of ctest's tests in the log of a check step.

use std::io::{self, BufRead};

use hbuild_core::text;

use crate::report::{InnerCase, TestStatus};

/// How many bytes of a failed test's output are kept.
const MOST_OUTPUT: usize = 64 * 1024;

pub fn cases(log: impl BufRead) -> io::Result<Vec<InnerCase>> {
    let mut cases = Vec::<InnerCase>::new();
    // What a test has printed follows its result, up to the next line of ctest's own.
    let mut is_in_output = false;
    for line in log.split(b'\n') {
        let line = text::from_bytes(&line?);
        if let Some(case) = result(&line) {
            is_in_output = case.status == TestStatus::Failed;
            cases.push(case);
        } else if line.trim_start().starts_with("Start ") || line.contains("% tests passed") {
            is_in_output = false;
        } else if let Some(case) =
            cases.last_mut().filter(|it| is_in_output && it.output.len() < MOST_OUTPUT)
        {
            case.output.extend([line.as_str(), "\n"]);
        }
    }
    Ok(cases)
}

/// Reads a line such as ` 2/12 Test  #2: name ......***Failed    0.01 sec`.
fn result(line: &str) -> Option<InnerCase> {
    let (position, rest) = line.split_once(" Test ")?;
    position.trim_start().split_once('/')?.1.trim_end().parse::<u32>().ok()?;
    let (_, rest) = rest.trim_start().strip_prefix('#')?.split_once(": ")?;
    let (rest, seconds) = rest.strip_suffix(" sec")?.rsplit_once(' ')?;
    let (name, verdict) =
        rest.rsplit_once("***").or(rest.trim_end().strip_suffix("Passed").zip(Some("")))?;
    let message = verdict.trim().to_owned();
    let status = match message.as_str() {
        "" => TestStatus::Passed,
        "Skipped" | "Not Run (Disabled)" => TestStatus::Skipped,
        _ => TestStatus::Failed,
    };
    Some(InnerCase {
        name: name.trim_end().trim_end_matches('.').trim_end().to_owned(),
        status,
        wall_ms: (seconds.parse::<f64>().ok()? * 1000.0) as u64,
        message,
        output: String::new(),
    })
}
