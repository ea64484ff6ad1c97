//! How the analysis cache holds a task: as [`Task::saved`] gives it, which for most tasks is not at all.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use hbuild_store::{Entry, Error, Result};

use crate::task::{Task, TaskContext};

pub fn serialize<S: Serializer>(task: &Arc<dyn Task>, serializer: S) -> Result<S::Ok, S::Error> {
    Placeholder { saved: task.saved(), edits_first_input: task.edits_first_input() }
        .serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<dyn Task>, D::Error> {
    Ok(Arc::new(Placeholder::deserialize(deserializer)?))
}

/// Takes the place of each task in a graph that was deserialized.
#[derive(Deserialize, Serialize)]
struct Placeholder {
    saved: Option<String>,
    edits_first_input: bool,
}

impl Task for Placeholder {
    fn kind(&self) -> &'static str {
        "unknown"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Err(Error::host("a bug in hbuild: a task from the analysis cache cannot be looked up"))
    }

    fn saved(&self) -> Option<String> {
        self.saved.clone()
    }

    fn edits_first_input(&self) -> bool {
        self.edits_first_input
    }

    fn run(&self, _: &TaskContext, _: &[Entry]) -> Result<Entry> {
        Err(Error::host("a bug in hbuild: a task from the analysis cache cannot run"))
    }
}
