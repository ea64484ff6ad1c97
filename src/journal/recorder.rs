//! Gathers a build's events into its journal.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use hbuild_core::{DigestFunction, Entry, Status, Step, StepEvent, Usage, text};

use super::{Action, Fate, Journal, Name, Pin, Shelf, VERSION};

/// Where a build takes place. Only a build that has one leaves its journal in the store.
pub struct Setting {
    pub workspace: PathBuf,
    pub store: PathBuf,
    pub function: DigestFunction,
    pub shelf: Shelf,
    pub targets: Vec<String>,
    pub jobs: usize,
}

pub struct Recorder {
    start: Instant,
    sources: Vec<(String, Name)>,
    steps: Vec<Action>,
    /// Where each step is, by its id.
    positions: HashMap<u64, usize>,
}

impl Default for Recorder {
    fn default() -> Self {
        let (sources, steps, positions) = Default::default();
        Self { start: Instant::now(), sources, steps, positions }
    }
}

impl Recorder {
    pub fn expect(&mut self, count: usize) {
        self.steps.reserve(count);
        self.positions.reserve(count);
    }

    pub fn started(&mut self, step: &Step) {
        let now = self.now();
        let action = self.action(step);
        (action.fate, action.start_ms, action.wall_ms) = (Fate::Stopped, now, 0);
    }

    pub fn abandoned(&mut self, step: &Step) {
        let now = self.now();
        let action = self.action(step);
        action.wall_ms = (now - action.start_ms).max(1);
    }

    pub fn finished(&mut self, step: &Step, status: Status, usage: Usage) {
        let now = self.now();
        let action = self.action(step);
        (action.wall_ms, action.cpu_ms) = (millis(usage.wall), millis(usage.cpu));
        if action.fate != Fate::Stopped {
            action.start_ms = now.saturating_sub(action.wall_ms);
        }
        (action.fate, action.peak_rss_bytes) = (status.into(), usage.peak_rss);
    }

    pub fn yielded(&mut self, step: &Step, outputs: &BTreeMap<String, Entry>) {
        self.action(step).outputs = outputs.values().filter_map(Entry::digest).map(Name).collect();
    }

    pub fn noted(&mut self, step: &Step, note: StepEvent) {
        let action = self.action(step);
        match note {
            StepEvent::Key { key, toolchain } => {
                (action.key, action.toolchain) = (Some(Name(key)), toolchain.map(Name));
            }
            StepEvent::Needs(ids) => action.needs = ids.to_vec(),
            StepEvent::Pins(materials) => {
                let pins = materials.iter().cloned();
                action.pins = pins
                    .map(|it| Pin { name: it.name, version: it.version, hash: it.hash })
                    .collect();
            }
            StepEvent::Printed(log) => action.printed = Some(Name(log)),
            StepEvent::Failure { log, files } => {
                (action.log, action.files) = (Some(text::encode(log)), files.map(text::encode));
            }
            StepEvent::Worker(worker) => action.worker = worker.map(str::to_owned),
            StepEvent::Missed => action.fate = Fate::Missed,
            _ => {}
        }
    }

    pub fn sourced(&mut self, path: &Path, entry: &Entry) {
        self.sources.extend(entry.digest().map(|digest| (text::encode(path), Name(digest))));
    }

    /// The journal of all that has been heard.
    pub fn close(self, setting: Option<&Setting>) -> Journal {
        let wall_ms = self.now();
        let mut steps = self.steps;
        steps.retain(|step| step.fate != Fate::Waiting);
        steps.sort_unstable_by_key(|step| step.id);
        for step in steps.iter_mut().filter(|step| step.fate == Fate::Stopped && step.wall_ms == 0)
        {
            step.wall_ms = wall_ms - step.start_ms;
        }
        Journal {
            version: VERSION,
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            wall_ms,
            exit_status: 0,
            jobs: setting.map_or(0, |setting| setting.jobs),
            is_sha256: setting.is_some_and(|setting| setting.function == DigestFunction::Sha256),
            targets: setting.map(|setting| setting.targets.clone()).unwrap_or_default(),
            sources: self.sources.into_iter().collect(),
            steps,
        }
    }

    fn action(&mut self, step: &Step) -> &mut Action {
        let count = self.steps.len();
        // A hit's events come in a row.
        let position = match self.steps.last() {
            Some(last) if last.id == step.id => count - 1,
            _ => *self.positions.entry(step.id).or_insert(count),
        };
        self.steps.extend((position == count).then(|| Action {
            id: step.id,
            parent: step.parent,
            label: step.label.to_string(),
            kind: step.kind.clone(),
            subject: step.subject.clone(),
            gpu: step.gpu.clone(),
            ..Action::default()
        }));
        &mut self.steps[position]
    }

    fn now(&self) -> u64 {
        millis(self.start.elapsed())
    }
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
