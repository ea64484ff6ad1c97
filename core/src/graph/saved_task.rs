//! How the analysis cache holds a task: as [`Task::saved`] gives it, which for most tasks is not at all.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use hbuild_store::{Entry, Error, Result};

use crate::task::{Task, TaskContext};

pub fn serialize<S: Serializer>(task: &Arc<dyn Task>, serializer: S) -> Result<S::Ok, S::Error> {
    task.saved().serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<dyn Task>, D::Error> {
    Ok(Arc::new(Placeholder(Option::deserialize(deserializer)?)))
}

/// Takes the place of each task in a graph that was deserialized.
struct Placeholder(Option<String>);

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
        self.0.clone()
    }

    fn run(&self, _: &TaskContext, _: &[Entry]) -> Result<Entry> {
        Err(Error::host("a bug in hbuild: a task from the analysis cache cannot run"))
    }
}
