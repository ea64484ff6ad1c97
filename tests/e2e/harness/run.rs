//! One run of hbuild, while it lasts and after it has ended.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;

use super::wait_until;

/// A running hbuild. It is killed if the test ends first.
pub struct Running {
    pub(super) child: Child,
    pub(super) report: PathBuf,
    pub(super) stdout: PathBuf,
    pub(super) stderr: PathBuf,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    /// Waits for `condition`, which must come about before hbuild ends.
    #[track_caller]
    pub fn wait_for(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(|| {
            let ended = self.child.try_wait().unwrap().is_some();
            let met = condition(self);
            assert!(met || !ended, "hbuild ended too early:\n{}", self.stderr());
            met
        });
    }

    pub fn finish(mut self) -> Run {
        wait_until(|| self.child.try_wait().unwrap().is_some());
        let json = fs::read(&self.report).ok().filter(|json| !json.is_empty());
        Run {
            status: self.child.wait().unwrap().code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            report: json.map(|json| serde_json::from_slice(&json).unwrap()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Run {
    /// None if a signal killed it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    report: Option<Report>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    pub version: u32,
    pub exit_status: i32,
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_rss_bytes: u64,
    pub bytes_downloaded: u64,
    pub bytes_uploaded: u64,
    pub outputs: BTreeMap<String, String>,
    pub sandbox: Option<String>,
    pub actions: Vec<Action>,
    #[serde(default)]
    pub warnings: Vec<String>,
    pub journal: Option<String>,
    #[serde(default)]
    pub tests: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    pub label: String,
    pub kind: String,
    pub subject: String,
    pub gpu: Option<String>,
    pub status: String,
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_rss_bytes: u64,
    pub worker: Option<String>,
    pub fell_back: Option<String>,
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0, &[])
    }

    /// Expects this exit status, and each of `phrases` on standard error.
    #[track_caller]
    pub fn exits(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "`{phrase}` is not in:\n{}", self.stderr);
        }
        assert!(!self.stderr.contains("panicked at"), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn report(&self) -> &Report {
        self.report.as_ref().expect("hbuild wrote no report")
    }

    /// The digest of the output of `label`.
    #[track_caller]
    pub fn digest(&self, label: &str) -> &str {
        &self.report().outputs[label]
    }

    /// How many actions of `kind` ended with `status`, for `gpu` or for any target.
    pub fn count(&self, kind: &str, gpu: Option<&str>, status: &str) -> usize {
        assert!(["ran", "cached", "remote-cached", "remote-ran", "failed"].contains(&status));
        let actions = self.report().actions.iter();
        let on_gpu = actions.filter(|action| gpu.is_none() || action.gpu.as_deref() == gpu);
        on_gpu.filter(|action| action.kind == kind && action.status == status).count()
    }

    /// How many actions of `kind` ran.
    pub fn ran(&self, kind: &str) -> usize {
        self.count(kind, None, "ran")
    }

    /// The targets that have an action with `status`, sorted.
    pub fn labels(&self, status: &str) -> Vec<&str> {
        let actions = self.report().actions.iter().filter(|action| action.status == status);
        let mut labels: Vec<_> = actions.map(|action| action.label.as_str()).collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    }
}
