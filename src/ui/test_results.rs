//! The results of tests, for people: a line for each, and their count.

use std::collections::BTreeMap;
use std::time::Duration;

use super::text;
use crate::report::{TestCase, TestStatus};

pub fn test_line(label: &str, test: &TestCase) -> String {
    let time = text::duration(Duration::from_millis(test.wall_ms));
    let (word, remark) = match test.status {
        TestStatus::Passed if test.cached => ("PASS ", "cached".to_owned()),
        TestStatus::Passed => ("PASS ", time),
        TestStatus::Failed => ("FAIL ", time),
        TestStatus::Skipped => ("SKIP ", test.message.clone()),
        TestStatus::Error => ("ERROR", test.message.clone()),
    };
    let device = test.device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
    text::line(&format!("{word} {label} ({remark}){device}"))
}

/// Such as `3 passed, 1 skipped`.
pub(super) fn tally(tests: &BTreeMap<String, TestCase>) -> String {
    let words = [
        (TestStatus::Passed, "passed"),
        (TestStatus::Failed, "failed"),
        (TestStatus::Skipped, "skipped"),
        (TestStatus::Error, "not run"),
    ];
    let part = |(status, word)| {
        let count = tests.values().filter(|test| test.status == status).count();
        (count > 0).then(|| format!("{count} {word}"))
    };
    words.into_iter().filter_map(part).collect::<Vec<_>>().join(", ")
}
