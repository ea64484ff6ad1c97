//! The results of tests as JUnit XML: a suite for each package, and a case for each test.
//!
//! The file is well-formed whatever a test prints or is called.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use hbuild_core::{Error, Result};

use crate::report::{TestCase, Verdict};
use crate::ui;

/// Where the XML will go. It is opened first, so that a bad path does not cost a test run, and so
/// that a run that ends early does not leave the results of an earlier one.
pub struct Destination(fs_err::File);

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        fs_err::File::create(path).map(Self).map_err(|cause| {
            Error::input(format!("cannot write the JUnit file: {cause}"))
                .with_hint("give `--junit` a file in a folder that exists and can be written")
        })
    }

    pub fn write(mut self, tests: &BTreeMap<String, TestCase>) -> Result<()> {
        match self.0.write_all(document(tests).as_bytes()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::host(format!("cannot write the JUnit file: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

fn document(tests: &BTreeMap<String, TestCase>) -> String {
    let mut suites = BTreeMap::<_, Vec<_>>::new();
    for (label, test) in tests {
        let (package, name) = label.split_once(':').unwrap_or_default();
        suites.entry(package).or_default().push((name, test));
    }
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    xml += &format!("<testsuites name=\"hbuild\" {}>\n", totals(tests.values().collect()));
    for (package, cases) in suites {
        let (package, totals) =
            (escape(package), totals(cases.iter().map(|case| case.1).collect()));
        xml += &format!("  <testsuite name=\"{package}\" {totals}>\n");
        xml.extend(cases.iter().map(|(name, test)| case(&package, &escape(name), test)));
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

fn totals(tests: Vec<&TestCase>) -> String {
    let [failures, errors, skipped] = [Verdict::Failed, Verdict::Error, Verdict::Skipped]
        .map(|verdict| tests.iter().filter(|test| test.status == verdict).count());
    let (count, time) = (tests.len(), seconds(tests.iter().map(|test| test.wall_ms).sum()));
    format!(
        r#"tests="{count}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time}""#
    )
}

fn case(package: &str, name: &str, test: &TestCase) -> String {
    let (time, message, output) =
        (seconds(test.wall_ms), escape(&test.message), escape(&test.output));
    let inner = match test.status {
        Verdict::Passed => format!("<system-out>{output}</system-out>"),
        Verdict::Skipped => format!(r#"<skipped message="{message}"/>"#),
        Verdict::Failed => format!(r#"<failure message="{message}">{output}</failure>"#),
        Verdict::Error => format!(r#"<error message="{message}">{output}</error>"#),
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
    for c in ui::plain(text).chars() {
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
