//! Reads a build's events into its log.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use hbuild_core::{DigestFunction, Entry, Event, Listener, Material, Step, StepEvent, lock, text};

use super::{BuildLog, LogStore, LoggedDigest, LoggedStep, Pin, StepStatus, VERSION};
use crate::text::millis;

/// What a log says of a build that no event does, and where the log goes.
pub struct BuildInfo {
    /// The root of the workspace.
    pub workspace: PathBuf,
    /// The folder of the store.
    pub store: PathBuf,
    /// What the build's keys are made with.
    pub function: DigestFunction,
    /// Where the log is to be kept.
    pub log_store: LogStore,
    /// The targets that were asked for.
    pub targets: Vec<String>,
    /// How many actions run at once.
    pub jobs: usize,
}

/// The reader of events that makes a [`BuildLog`].
#[derive(Default)]
pub struct Recorder {
    /// Which build the events are of. Commands that leave no log in the store do not set it.
    pub info: OnceLock<BuildInfo>,
    recording: Mutex<Recording>,
}

struct Recording {
    start: Instant,
    sources: BTreeMap<String, LoggedDigest>,
    /// By id.
    steps: BTreeMap<u64, LoggedStep>,
}

impl Recorder {
    /// The log of all events so far, whose keys were made with `function`. The recorder then starts afresh.
    pub fn take(&self, function: DigestFunction) -> BuildLog {
        let Recording { start, sources, steps } = std::mem::take(&mut *lock(&self.recording));
        let wall_ms = millis(start.elapsed());
        let mut steps = Vec::from_iter(steps.into_values());
        steps.retain(|step| step.status != StepStatus::Waiting);
        for step in &mut steps {
            if step.status == StepStatus::Stopped && step.wall_ms == 0 {
                step.wall_ms = wall_ms - step.start_ms;
            }
        }
        BuildLog {
            version: VERSION,
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            wall_ms,
            exit_status: 0,
            jobs: self.info.get().map_or(0, |info| info.jobs),
            is_sha256: function == DigestFunction::Sha256,
            targets: self.info.get().map(|info| info.targets.clone()).unwrap_or_default(),
            sources,
            steps,
        }
    }
}

impl Listener for Recorder {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Step(step, event) => lock(&self.recording).add(step, event),
            Event::SourceRead { path, entry } => {
                let source = entry.digest().map(|it| (text::encode(path), LoggedDigest(it)));
                lock(&self.recording).sources.extend(source);
            }
            _ => {}
        }
    }
}

impl Default for Recording {
    fn default() -> Self {
        Self { start: Instant::now(), sources: BTreeMap::new(), steps: BTreeMap::new() }
    }
}

impl Recording {
    fn add(&mut self, step: &Step, event: StepEvent) {
        let now = millis(self.start.elapsed());
        let logged = self.steps.entry(step.id).or_insert_with(|| step.into());
        match event {
            StepEvent::Started => {
                logged.status = StepStatus::Stopped;
                logged.start_ms = now;
                logged.wall_ms = 0;
            }
            StepEvent::Abandoned => logged.wall_ms = (now - logged.start_ms).max(1),
            StepEvent::Finished(status, usage) => {
                logged.wall_ms = millis(usage.wall);
                logged.cpu_ms = millis(usage.cpu);
                logged.peak_rss_bytes = usage.peak_rss;
                // A hit was never `Started`.
                if logged.status != StepStatus::Stopped {
                    logged.start_ms = now.saturating_sub(logged.wall_ms);
                }
                logged.status = status.into();
                // An attempt that gave way for lack of memory has left these.
                if logged.status != StepStatus::Failed {
                    logged.log = None;
                    logged.files = None;
                }
            }
            StepEvent::Outputs { outputs, .. } => {
                let digests = outputs.values().filter_map(Entry::digest);
                logged.outputs = digests.map(LoggedDigest).collect();
            }
            StepEvent::Key { key, toolchain } => {
                logged.key = Some(LoggedDigest(key));
                logged.toolchain = toolchain.map(LoggedDigest);
            }
            StepEvent::Read(list) => logged.read = Some(LoggedDigest(list)),
            StepEvent::Needs(ids) => logged.needs = ids.to_vec(),
            StepEvent::Pins(materials) => {
                let pin = |Material { name, version, hash, .. }| Pin { name, version, hash };
                logged.pins = materials.iter().cloned().map(pin).collect();
            }
            StepEvent::Printed(blob) => logged.printed = Some(LoggedDigest(blob)),
            StepEvent::Failure { log, files } => {
                logged.log = Some(text::encode(log));
                logged.files = files.map(text::encode);
            }
            StepEvent::Worker(worker) => logged.worker = worker.map(str::to_owned),
            StepEvent::Missed => logged.status = StepStatus::Missed,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use hbuild_core::{Status, Usage};

    use super::*;

    #[test]
    fn a_step_is_stored_the_same_whether_its_key_comes_before_or_after_its_end() {
        let step = Step { id: 7, ..Step::new("//:x".into(), "genrule", "x") };
        let digest = DigestFunction::Blake3.hash(b"");
        let key = StepEvent::Key { key: digest, toolchain: None };
        let end = StepEvent::Finished(Status::RemoteCached, Usage::default());
        for events in [[key, end], [end, key]] {
            let recorder = Recorder::default();
            events.into_iter().for_each(|event| recorder.step(&step, event));
            let logged =
                LoggedStep { start_ms: 0, ..recorder.take(DigestFunction::Blake3).steps.remove(0) };
            let expected = format!(
                r#"{{"id":7,"label":"//:x","kind":"genrule","subject":"x","fate":"remote-cached","start_ms":0,"key":"{digest}/0","toolchain":null,"needs":[],"outputs":[]}}"#
            );
            assert_eq!(serde_json::to_string(&logged).unwrap(), expected);
        }
    }
}
