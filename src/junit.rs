//! Reads the results of tests from the events, and writes them as JUnit XML: a suite for each package,
//! and a case for each test. The file is well-formed whatever a test prints or is called.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use hbuild_core::{Event, Listener, lock};
use hbuild_explain::text;

use crate::report::{TestCase, TestStatus};

#[derive(Default)]
pub struct Recorder {
    /// Where the XML goes, once `hbuild test` has opened it.
    pub file: OnceLock<fs_err::File>,
    /// The tests that were asked for, by label.
    pub tests: Mutex<BTreeMap<String, TestCase>>,
}

impl Listener for Recorder {
    fn on(&self, event: Event<'_>) {
        if let Event::Tested { label, result } = event {
            lock(&self.tests).insert(label.to_owned(), TestCase::new(result));
        }
    }
}

pub fn document(tests: &BTreeMap<String, TestCase>) -> String {
    let mut suites = BTreeMap::<_, Vec<_>>::new();
    for (label, test) in tests {
        let (package, name) = label.split_once(':').unwrap_or_default();
        suites.entry(package).or_default().push((name, test));
    }
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml += &format!("<testsuites name=\"hbuild\" {}>\n", totals(tests.values().collect()));
    for (package, cases) in suites {
        let package = escape(package);
        let totals = totals(cases.iter().map(|case| case.1).collect());
        xml += &format!("  <testsuite name=\"{package}\" {totals}>\n");
        xml.extend(cases.iter().map(|(name, test)| case(&package, &escape(name), test)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals(tests: Vec<&TestCase>) -> String {
    let [failures, errors, skipped] = [TestStatus::Failed, TestStatus::Error, TestStatus::Skipped]
        .map(|status| tests.iter().filter(|test| test.status == status).count());
    let count = tests.len();
    let time = seconds(tests.iter().map(|test| test.wall_ms).sum());
    format!(
        r#"tests="{count}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time}""#
    )
}

fn case(package: &str, name: &str, test: &TestCase) -> String {
    let time = seconds(test.wall_ms);
    let message = escape(&test.message);
    let output = escape(&test.output);
    let inner = match test.status {
        TestStatus::Passed => format!("<system-out>{output}</system-out>"),
        TestStatus::Skipped => format!(r#"<skipped message="{message}"/>"#),
        TestStatus::Failed => format!(r#"<failure message="{message}">{output}</failure>"#),
        TestStatus::Error => format!(r#"<error message="{message}">{output}</error>"#),
    };
    format!(
        "    <testcase classname=\"{package}\" name=\"{name}\" time=\"{time}\">\n      {inner}\n    </testcase>\n"
    )
}

fn seconds(millis: u64) -> String {
    format!("{}.{:03}", millis / 1000, millis % 1000)
}

/// XML has no way to hold most control characters, so they are spelt out as on a terminal.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text::block(text).chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\u{fffe}' | '\u{ffff}' => escaped.extend(c.escape_default()),
            _ => escaped.push(c),
        }
    }
    escaped
}
