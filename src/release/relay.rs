//! Passes one of several builds on to the progress display, and keeps what its actions yield.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use hbuild_core::{Digest, Entry, Event, Listener, Status, Step, StepEvent};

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
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Expected(_)
            | Event::Step(_, StepEvent::Finished(Status::Cached | Status::RemoteCached, _))
                if self.is_repeat =>
            {
                return;
            }
            Event::Step(_, StepEvent::Started) if self.is_repeat => {
                self.progress.on(Event::Expected(1))
            }
            Event::Step(step, StepEvent::Outputs { key, status, is_nested, outputs }) => {
                let yielded = Yielded {
                    step: step.clone(),
                    key,
                    status,
                    is_nested,
                    outputs: outputs.clone(),
                };
                self.yields.lock().unwrap_or_else(PoisonError::into_inner).push(yielded);
            }
            Event::Step(step, StepEvent::Call { args, cwd }) => {
                let mut calls = self.calls.lock().unwrap_or_else(PoisonError::into_inner);
                calls.entry(step.label.clone()).or_default().push((args.to_vec(), cwd.to_owned()));
            }
            _ => {}
        }
        self.progress.on(event);
    }
}
