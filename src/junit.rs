//! Reads events into the results of tests, and writes those as JUnit XML: a suite for each package,
//! and a case for each test. The file is well-formed whatever a test prints or is called.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use hbuild_core::{Error, Event, Listener, Result};
use hbuild_explain::text;

use crate::report::{TestCase, TestStatus};

/// The reader of events that keeps the result of each test.
#[derive(Default)]
pub struct Recorder {
    file: OnceLock<fs_err::File>,
    tests: Mutex<BTreeMap<String, TestCase>>,
}

impl Recorder {
    /// Creates the file before the tests run, so that a bad path does not cost a test run, and so that
    /// a run that ends early does not leave the results of an earlier one.
    pub fn open(&self, path: &Path) -> Result<()> {
        let file = fs_err::File::create(path).map_err(|cause| {
            Error::input(format!("cannot write the JUnit file: {cause}"))
                .with_hint("give `--junit` a file in a folder that exists and can be written")
        })?;
        self.file.get_or_init(|| file);
        Ok(())
    }

    /// Records a test, which counts as not run until it has a result.
    pub fn expect_test(&self, label: String) {
        let test = TestCase { message: "hbuild stopped first".to_owned(), ..TestCase::default() };
        self.tests().insert(label, test);
    }

    /// If the test `label` has no result, blames the first of `suspects` that is no failed test.
    pub fn explain_not_run<'a>(&self, label: &str, suspects: impl FnOnce() -> Vec<&'a Error>) {
        let mut tests = self.tests();
        let has = |label: &str, status| tests.get(label).is_some_and(|test| test.status == status);
        let is_test = |error: &Error| {
            error.label.as_ref().is_some_and(|label| has(label, TestStatus::Failed))
        };
        if has(label, TestStatus::Error)
            && let Some(cause) = suspects().into_iter().find(|error| !is_test(error))
        {
            tests.insert(label.to_owned(), TestCase::not_run(cause));
        }
    }

    /// The results, by label.
    pub fn take(&self) -> BTreeMap<String, TestCase> {
        std::mem::take(&mut self.tests())
    }

    /// Writes `tests` to the file, if one was opened.
    pub fn write(&self, tests: &BTreeMap<String, TestCase>) -> Result<()> {
        match self.file.get().map(|mut file| file.write_all(document(tests).as_bytes())) {
            Some(Err(cause)) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::host(format!("cannot write the JUnit file: {cause}")))
            }
            _ => Ok(()),
        }
    }

    fn tests(&self) -> MutexGuard<'_, BTreeMap<String, TestCase>> {
        self.tests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listener for Recorder {
    fn on(&self, event: Event<'_>) {
        if let Event::Tested { label, result } = event {
            self.tests().insert(label.to_owned(), TestCase::new(result));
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
