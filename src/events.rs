//! Passes a build's one stream of events to each of its readers.

use std::sync::Arc;

use hbuild_core::{Event, Listener, Status, StepEvent};
use hbuild_explain::build_log;

use crate::ui::Terminal;
use crate::{junit, report};

/// The readers that every invocation has.
#[derive(Default)]
pub struct Readers {
    pub terminal: Terminal,
    pub report: report::Recorder,
    pub build_log: build_log::Recorder,
    pub live_logs: build_log::LiveLogs,
    pub junit: junit::Recorder,
}

impl Listener for Readers {
    fn on(&self, event: Event<'_>) {
        self.terminal.on(event);
        self.report.on(event);
        self.build_log.on(event);
        self.live_logs.on(event);
        self.junit.on(event);
    }
}

/// Sends each event to two listeners, for a command that has a reader of its own.
pub struct Both(pub Arc<dyn Listener>, pub Arc<dyn Listener>);

impl Listener for Both {
    fn on(&self, event: Event<'_>) {
        self.0.on(event);
        self.1.on(event);
    }
}

/// Leaves out cache hits, for a second build of a graph whose steps the first has counted.
pub struct WithoutHits(pub Arc<dyn Listener>);

impl Listener for WithoutHits {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Expected(_)
            | Event::Step(_, StepEvent::Finished(Status::Cached | Status::RemoteCached, _)) => {}
            Event::Step(_, StepEvent::Started) => {
                self.0.on(Event::Expected(1));
                self.0.on(event);
            }
            _ => self.0.on(event),
        }
    }
}
