//! The record of one invocation, and its JSON form. Numbers are integers.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{Error, Result, Status, Step, Usage};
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
    /// In the order in which they ended.
    pub actions: Vec<Action>,
}

/// A step that ended.
#[derive(Serialize)]
pub struct Action {
    #[serde(serialize_with = "as_text")]
    label: Arc<str>,
    pub kind: String,
    subject: String,
    pub gpu: Option<String>,
    #[serde(serialize_with = "as_word")]
    pub status: Status,
    wall_ms: u64,
    cpu_ms: u64,
    peak_rss_bytes: u64,
}

impl Action {
    pub fn new(step: &Step, status: Status, usage: Usage) -> Self {
        let Step { label, kind, gpu, subject, .. } = step.clone();
        let (wall_ms, cpu_ms) = (millis(usage.wall), millis(usage.cpu));
        Self { label, kind, subject, gpu, status, wall_ms, cpu_ms, peak_rss_bytes: usage.peak_rss }
    }
}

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

/// Where the report will go. It is opened first, so that a bad path does not cost a build, and so
/// that a killed build does not leave the report of an earlier one.
pub struct Destination(Box<dyn Write>);

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        if is_stdout(path) {
            return Ok(Self(Box::new(io::stdout())));
        }
        let file = fs_err::File::create(path).map_err(|cause| {
            Error::input(format!("cannot write the report: {cause}"))
                .with_hint("give `--report` a file in a folder that exists and can be written")
        })?;
        Ok(Self(Box::new(file)))
    }

    pub fn write(self, record: &Record, exit_status: u8, wall: Duration) -> Result<()> {
        let report = Report {
            version: VERSION,
            exit_status,
            wall_ms: millis(wall),
            cpu_ms: millis(crate::host::own_cpu()),
            peak_rss_bytes: crate::host::own_peak_rss(),
            record,
        };
        let mut writer = BufWriter::new(self.0);
        let written = serde_json::to_writer_pretty(&mut writer, &report).map_err(io::Error::from);
        match written.and_then(|()| writeln!(writer)).and_then(|()| writer.flush()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Error::host(format!("cannot write the report: {cause}")))
            }
            _ => Ok(()),
        }
    }
}

/// Whether a report to `path` takes standard output for itself.
pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout"].map(Path::new).contains(&path)
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn as_text<S: Serializer>(text: &Arc<str>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(text)
}

fn as_word<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(match status {
        Status::Ran => "ran",
        Status::Cached => "cached",
        Status::RemoteCached => "remote-cached",
        Status::Failed => "failed",
    })
}
