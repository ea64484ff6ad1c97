//! Reads the results of tests from the events, and writes them as JUnit XML: a suite for each package,
//! and a case for each test and each of ctest's. The file is well-formed whatever a test prints or is called.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use hbuild_core::{Event, Listener, lock};
use hbuild_explain::text;

use crate::report::{InnerCase, TestCase, TestStatus};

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

/// One `testcase` element.
struct Case<'a> {
    class: &'a str,
    name: &'a str,
    status: TestStatus,
    wall_ms: u64,
    message: &'a str,
    output: &'a str,
}

pub fn document(tests: &BTreeMap<String, TestCase>) -> String {
    let mut suites = BTreeMap::<_, Vec<_>>::new();
    for (label, TestCase { status, wall_ms, message, output, cases, .. }) in tests {
        let (package, name) = label.split_once(':').unwrap_or_default();
        // Its time counts once.
        let wall_ms = wall_ms.saturating_sub(cases.iter().map(|case| case.wall_ms).sum());
        let suite = suites.entry(package).or_default();
        suite.push(Case { class: package, name, status: *status, wall_ms, message, output });
        suite.extend(cases.iter().map(|InnerCase { name, status, wall_ms, message, output }| {
            Case { class: label, name, status: *status, wall_ms: *wall_ms, message, output }
        }));
    }
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml +=
        &format!("<testsuites name=\"hbuild\" {}>\n", totals(suites.values().flatten().collect()));
    for (package, cases) in &suites {
        let totals = totals(cases.iter().collect());
        xml += &format!("  <testsuite name=\"{}\" {totals}>\n", escape(package));
        xml.extend(cases.iter().map(element));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals(cases: Vec<&Case<'_>>) -> String {
    let [failures, errors, skipped] = [TestStatus::Failed, TestStatus::Error, TestStatus::Skipped]
        .map(|status| cases.iter().filter(|case| case.status == status).count());
    let count = cases.len();
    let time = seconds(cases.iter().map(|case| case.wall_ms).sum());
    format!(
        r#"tests="{count}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time}""#
    )
}

fn element(case: &Case<'_>) -> String {
    let time = seconds(case.wall_ms);
    let [class, name, message, output] =
        [case.class, case.name, case.message, case.output].map(escape);
    let inner = match case.status {
        TestStatus::Passed => format!("<system-out>{output}</system-out>"),
        TestStatus::Skipped => format!(r#"<skipped message="{message}"/>"#),
        TestStatus::Failed => format!(r#"<failure message="{message}">{output}</failure>"#),
        TestStatus::Error => format!(r#"<error message="{message}">{output}</error>"#),
    };
    format!(
        "    <testcase classname=\"{class}\" name=\"{name}\" time=\"{time}\">\n      {inner}\n    </testcase>\n"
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
