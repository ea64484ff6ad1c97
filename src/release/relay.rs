//! Passes one of several builds on to the progress display, and keeps what its actions yield.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use hbuild_core::{Digest, Entry, Error, Listener, Note, Status, Step, Usage, Yield};

use crate::ui::Progress;

pub struct Yielded {
    pub step: Step,
    pub key: Digest,
    pub status: Status,
    pub is_nested: bool,
    pub outputs: BTreeMap<String, Entry>,
}

pub struct Relay {
    progress: Arc<Progress>,
    /// Set if an earlier build has shown this one's hits already.
    is_repeat: bool,
    yields: Mutex<Vec<Yielded>>,
    calls: Mutex<Calls>,
}

/// The arguments and the folder of each compiler call, by label.
pub type Calls = BTreeMap<Arc<str>, Vec<(Vec<String>, String)>>;

impl Relay {
    pub fn new(progress: &Arc<Progress>, is_repeat: bool) -> Arc<Self> {
        let (yields, calls) = Default::default();
        Arc::new(Self { progress: progress.clone(), is_repeat, yields, calls })
    }

    /// The calls of the targets that the engine was told to repeat.
    pub fn take_calls(&self) -> Calls {
        std::mem::take(&mut self.calls.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// What has been yielded, in that order.
    pub fn take(&self) -> Vec<Yielded> {
        std::mem::take(&mut self.yields.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Listener for Relay {
    fn expect(&self, count: usize) {
        self.progress.expect(if self.is_repeat { 0 } else { count });
    }

    fn started(&self, step: &Step) {
        self.progress.expect(self.is_repeat.into());
        self.progress.started(step);
    }

    fn abandoned(&self, step: &Step) {
        self.progress.abandoned(step);
    }

    fn finished(&self, step: &Step, status: Status, usage: Usage) {
        if !self.is_repeat || matches!(status, Status::Ran | Status::RemoteRan | Status::Failed) {
            self.progress.finished(step, status, usage);
        }
    }

    fn yielded(&self, step: &Step, what: Yield) {
        self.progress.yielded(step, what);
        let Yield { key, status, is_nested, outputs } = what;
        let yielded =
            Yielded { step: step.clone(), key, status, is_nested, outputs: outputs.clone() };
        self.yields.lock().unwrap_or_else(PoisonError::into_inner).push(yielded);
    }

    fn noted(&self, step: &Step, note: Note) {
        if let Note::Call(args, cwd) = note {
            let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
            calls.entry(step.label.clone()).or_default().push((args.to_vec(), cwd.to_owned()));
        }
        self.progress.noted(step, note);
    }

    fn sourced(&self, path: &Path, entry: &Entry) {
        self.progress.sourced(path, entry);
    }

    fn failed(&self, error: &Error) {
        self.progress.failed(error);
    }

    fn downloaded(&self, bytes: u64) {
        self.progress.downloaded(bytes);
    }

    fn uploaded(&self, bytes: u64) {
        self.progress.uploaded(bytes);
    }

    fn uploading(&self, results: usize) {
        self.progress.uploading(results);
    }

    fn warn(&self, message: &str) {
        self.progress.warn(message);
    }

    fn warn_in_summary(&self, message: &str) {
        self.progress.warn_in_summary(message);
    }
}
