//! A task that can stand in a graph, and fails as soon as a build needs it.

use hbuild_core::{Entry, Error, Result, Task, TaskContext};

pub struct Unbuildable {
    pub kind: &'static str,
    pub subject: String,
    pub error: Error,
}

impl Task for Unbuildable {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn subject(&self) -> String {
        self.subject.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        Err(self.error.clone())
    }

    fn run(&self, _: &TaskContext, _: &[Entry]) -> Result<Entry> {
        Err(self.error.clone())
    }
}
