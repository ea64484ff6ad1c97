//! Reads a build's events into its log.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use hbuild_core::{DigestFunction, Entry, Event, Listener, Step, StepEvent, text};

use super::{BuildLog, LogStore, LoggedDigest, LoggedStep, Pin, StepStatus, VERSION};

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
    info: OnceLock<BuildInfo>,
    recording: Mutex<Recording>,
}

struct Recording {
    start: Instant,
    sources: Vec<(String, LoggedDigest)>,
    steps: Vec<LoggedStep>,
    /// Where each step is in `steps`, by its id.
    positions: HashMap<u64, usize>,
}

impl Recorder {
    /// Says which build the events are of. Commands that leave no log in the store do not.
    pub fn begin(&self, info: BuildInfo) {
        self.info.get_or_init(|| info);
    }

    /// What [`Self::begin`] was given.
    pub fn info(&self) -> Option<&BuildInfo> {
        self.info.get()
    }

    /// The log of all events so far. The recorder then starts afresh.
    pub fn take(&self) -> BuildLog {
        self.take_with(self.info().map(|info| info.function).unwrap_or_default())
    }

    /// Does as [`Self::take`], for a build whose keys were made with `function`.
    pub fn take_with(&self, function: DigestFunction) -> BuildLog {
        let Recording { start, sources, mut steps, .. } = std::mem::take(&mut *self.recording());
        let wall_ms = millis(start.elapsed());
        steps.retain(|step| step.status != StepStatus::Waiting);
        steps.sort_unstable_by_key(|step| step.id);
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
            jobs: self.info().map_or(0, |info| info.jobs),
            is_sha256: function == DigestFunction::Sha256,
            targets: self.info().map(|info| info.targets.clone()).unwrap_or_default(),
            sources: sources.into_iter().collect(),
            steps,
        }
    }

    fn recording(&self) -> MutexGuard<'_, Recording> {
        self.recording.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listener for Recorder {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Expected(count) => {
                let mut recording = self.recording();
                recording.steps.reserve(count);
                recording.positions.reserve(count);
            }
            Event::Step(step, event) => self.recording().add(step, event),
            Event::SourceRead { path, entry } => {
                let source = entry.digest().map(|it| (text::encode(path), LoggedDigest(it)));
                self.recording().sources.extend(source);
            }
            _ => {}
        }
    }
}

impl Default for Recording {
    fn default() -> Self {
        let start = Instant::now();
        Self { start, sources: Vec::new(), steps: Vec::new(), positions: HashMap::new() }
    }
}

impl Recording {
    fn add(&mut self, step: &Step, event: StepEvent) {
        let start = self.start;
        let now = || millis(start.elapsed());
        let logged = self.logged(step);
        match event {
            StepEvent::Started => {
                logged.status = StepStatus::Stopped;
                logged.start_ms = now();
                logged.wall_ms = 0;
            }
            StepEvent::Abandoned => logged.wall_ms = (now() - logged.start_ms).max(1),
            StepEvent::Finished(status, usage) => {
                logged.wall_ms = millis(usage.wall);
                logged.cpu_ms = millis(usage.cpu);
                logged.peak_rss_bytes = usage.peak_rss;
                // A hit was never `Started`.
                if logged.status != StepStatus::Stopped {
                    logged.start_ms = now().saturating_sub(logged.wall_ms);
                }
                logged.status = status.into();
            }
            StepEvent::Outputs { outputs, .. } => {
                let digests = outputs.values().filter_map(Entry::digest);
                logged.outputs = digests.map(LoggedDigest).collect();
            }
            StepEvent::Key { key, toolchain } => {
                logged.key = Some(LoggedDigest(key));
                logged.toolchain = toolchain.map(LoggedDigest);
            }
            StepEvent::Needs(ids) => logged.needs = ids.to_vec(),
            StepEvent::Pins(materials) => {
                let pins = materials.iter().cloned();
                logged.pins = pins
                    .map(|it| Pin { name: it.name, version: it.version, hash: it.hash })
                    .collect();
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

    fn logged(&mut self, step: &Step) -> &mut LoggedStep {
        let count = self.steps.len();
        // A hit's events come in a row, so most need no hashing.
        let position = match self.steps.last() {
            Some(last) if last.id == step.id => count - 1,
            _ => *self.positions.entry(step.id).or_insert(count),
        };
        self.steps.extend((position == count).then(|| LoggedStep {
            id: step.id,
            parent: step.parent,
            label: step.label.to_string(),
            kind: step.kind.clone(),
            subject: step.subject.clone(),
            gpu: step.gpu.clone(),
            ..LoggedStep::default()
        }));
        &mut self.steps[position]
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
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
            let logged = LoggedStep { start_ms: 0, ..recorder.take().steps.remove(0) };
            let expected = format!(
                r#"{{"id":7,"label":"//:x","kind":"genrule","subject":"x","fate":"remote-cached","start_ms":0,"key":"{digest}/0","toolchain":null,"needs":[],"outputs":[]}}"#
            );
            assert_eq!(serde_json::to_string(&logged).unwrap(), expected);
        }
    }
}
