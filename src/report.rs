//! Reads events into the record of one invocation, which the summary, the JSON report and the JUnit
//! file show.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hbuild_core::{
    Digest, Error, Event, Listener, Status, Step, StepEvent, TestEnding, TestResult, Usage, lock,
    text,
};
use hbuild_explain::build_log::StepStatus;
use hbuild_explain::text::millis;
use serde::{Serialize, Serializer};

/// Raised when a field goes away or changes its meaning.
const VERSION: u32 = 1;

/// What has happened so far.
#[derive(Default, Serialize)]
pub struct Record {
    /// The digest of each target that was built.
    pub outputs: BTreeMap<String, String>,
    pub bytes_downloaded: u64,
    pub bytes_uploaded: u64,
    /// What confined the actions. It is not known if all were cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<&'static str>,
    /// In the order in which they ended.
    pub actions: Vec<Action>,
    /// The tests that were asked for, by label.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tests: BTreeMap<String, TestCase>,
    /// What the rules warn of, each after its target's label.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How many compiler calls were not split by GPU target, by the flag or file that caused it.
    #[serde(skip)]
    pub whole_calls: BTreeMap<String, usize>,
    /// How many warnings compilers gave about files that are not the user's, by label and list.
    #[serde(skip)]
    pub warnings_elsewhere: BTreeMap<String, BTreeMap<Digest, usize>>,
    /// What `hbuild why --against` reads. Its form is hbuild's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<String>,
    /// Of the steps that have not ended, by id.
    #[serde(skip)]
    pub places: BTreeMap<u64, Place>,
}

/// The reader of events that makes a [`Record`].
#[derive(Default)]
pub struct Recorder(Mutex<Record>);

impl Recorder {
    /// Records that the target `label` was built, with this BLAKE3 digest.
    pub fn built(&self, label: String, tree: Digest) {
        self.record().outputs.insert(label, format!("blake3:{tree}"));
    }

    pub fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.0)
    }
}

impl Listener for Recorder {
    fn on(&self, event: Event<'_>) {
        let record = &mut *self.record();
        match event {
            Event::Step(step, StepEvent::Finished(status, usage)) => {
                let place = record.places.remove(&step.id).unwrap_or_default();
                record.actions.push(Action::new(step, status, usage, place));
            }
            Event::Step(step, StepEvent::Worker(worker)) => {
                record.places.entry(step.id).or_default().worker = worker.map(str::to_owned);
            }
            Event::Step(step, StepEvent::FellBack(why)) => {
                record.places.entry(step.id).or_default().fell_back = Some(why.to_owned());
            }
            Event::Step(step, StepEvent::Uncached(why, culprit)) => {
                let place = record.places.entry(step.id).or_default();
                place.uncached = Some(why.to_string());
                place.culprit = culprit.map(str::to_owned);
            }
            Event::StayedWhole(cause) => {
                *record.whole_calls.entry(cause.to_owned()).or_default() += 1;
            }
            Event::WarningsElsewhere { label, list, count } => {
                record.warnings_elsewhere.entry(label.to_owned()).or_default().insert(list, count);
            }
            Event::Sandbox { mechanism, .. } => record.sandbox = Some(mechanism.name()),
            Event::Downloaded(bytes) => record.bytes_downloaded += bytes,
            Event::Uploaded(bytes) => record.bytes_uploaded += bytes,
            Event::RuleWarning(text) if !record.warnings.iter().any(|it| it == text) => {
                record.warnings.push(text.to_owned());
            }
            _ => {}
        }
    }
}

/// What has come of a test.
#[derive(Default, Serialize)]
pub struct TestCase {
    pub status: TestStatus,
    pub cached: bool,
    pub wall_ms: u64,
    /// Why it did not pass.
    pub message: String,
    pub device: Option<String>,
    /// The tests that ctest has run inside it, in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<InnerCase>,
    #[serde(skip)]
    pub output: String,
    /// The blob of all that it printed.
    #[serde(skip)]
    pub log: Option<Digest>,
}

/// What has come of one of ctest's tests.
#[derive(Serialize)]
pub struct InnerCase {
    pub name: String,
    pub status: TestStatus,
    pub wall_ms: u64,
    /// Why it did not pass.
    pub message: String,
    #[serde(skip)]
    pub output: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TestStatus {
    Passed,
    Failed,
    Skipped,
    /// It did not get to run.
    #[default]
    Error,
}

impl TestCase {
    pub fn new(result: &TestResult) -> Self {
        let (status, message) = match &result.ending {
            TestEnding::Passed(_) => (TestStatus::Passed, String::new()),
            TestEnding::Failed(error) => (TestStatus::Failed, error.message.clone()),
            TestEnding::Skipped(reason) => (TestStatus::Skipped, reason.clone()),
        };
        Self {
            status,
            cached: matches!(result.ending, TestEnding::Passed(status) if status != Status::Ran),
            wall_ms: millis(result.wall),
            message,
            device: result.device.clone(),
            cases: Vec::new(),
            output: text::from_bytes(&result.output),
            log: result.log,
        }
    }

    /// A test that `cause` kept from running.
    pub fn not_run(cause: &Error) -> Self {
        let label = cause.label.as_ref().map(|label| format!("{label}: ")).unwrap_or_default();
        let output = cause.output.clone().unwrap_or_default();
        Self { message: format!("{label}{cause}"), output, ..Self::default() }
    }
}

/// A step that ended.
#[derive(Serialize)]
pub struct Action {
    label: Arc<str>,
    pub kind: String,
    subject: String,
    pub gpu: Option<String>,
    #[serde(serialize_with = "as_word")]
    pub status: Status,
    wall_ms: u64,
    cpu_ms: u64,
    peak_rss_bytes: u64,
    #[serde(flatten)]
    pub place: Place,
}

/// Where a step ran, if not in a sandbox of its own on this machine.
#[derive(Default, Serialize)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// Why it ran here instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fell_back: Option<String>,
    /// Why a compiler call ran inside its outer action, uncached.
    #[serde(skip)]
    pub uncached: Option<String>,
    /// The file that caused that.
    #[serde(skip)]
    pub culprit: Option<String>,
}

impl Action {
    pub fn new(step: &Step, status: Status, usage: Usage, place: Place) -> Self {
        let Step { label, kind, gpu, subject, .. } = step.clone();
        let wall_ms = millis(usage.wall);
        let cpu_ms = millis(usage.cpu);
        let peak_rss_bytes = usage.peak_rss;
        Self { label, kind, subject, gpu, status, wall_ms, cpu_ms, peak_rss_bytes, place }
    }
}

/// The text of the JSON report.
pub fn json(record: &Record, exit_status: u8, wall: Duration) -> String {
    #[derive(Serialize)]
    struct Report<'a> {
        version: u32,
        exit_status: u8,
        wall_ms: u64,
        cpu_ms: u64,
        peak_rss_bytes: u64,
        #[serde(flatten)]
        record: &'a Record,
    }
    let wall_ms = millis(wall);
    let cpu_ms = millis(crate::host::own_cpu());
    let peak_rss_bytes = crate::host::own_peak_rss();
    let report = Report { version: VERSION, exit_status, wall_ms, cpu_ms, peak_rss_bytes, record };
    serde_json::to_string_pretty(&report).expect("every key is text") + "\n"
}

/// Whether a report to `path` takes standard output for itself.
pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"].map(Path::new).contains(&path)
}

/// Fails if the report goes to standard output, which belongs to the user's `owner`, such as their program.
pub fn refuse_stdout(report: Option<&Path>, owner: &str) -> hbuild_core::Result<()> {
    if report.is_some_and(is_stdout) {
        let message = format!("standard output is the {owner}'s, and cannot take the report");
        return Err(hbuild_core::Error::input(message).with_hint("give `--report` a file"));
    }
    Ok(())
}

fn as_word<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match status {
        Status::RemoteRan => "remote-ran",
        _ => StepStatus::from(*status).word(),
    })
}
