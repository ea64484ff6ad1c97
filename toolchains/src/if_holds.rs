//! The task that makes a check only for a toolchain with a certain file. Rules cannot read an image or
//! an archive, so they cannot tell whether it has a GPU compiler, and so owes GPU code.

use std::sync::Arc;

use hbuild_core::{Entry, Error, Result, Task, TaskContext, TaskCost};

/// A task that runs `check` on its other inputs if its first one has `file`, and else yields an empty folder.
pub fn if_holds(file: String, check: Arc<dyn Task>) -> Arc<dyn Task> {
    Arc::new(IfHolds { file, check })
}

struct IfHolds {
    file: String,
    check: Arc<dyn Task>,
}

impl Task for IfHolds {
    fn kind(&self) -> &'static str {
        "check"
    }

    fn subject(&self) -> String {
        self.file.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        let own = ["if-holds-v1", &self.file, self.check.kind()].map(str::to_owned);
        Ok(own.into_iter().chain(self.check.key()?).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let [Entry::Dir(toolchain), rest @ ..] = inputs else {
            return Err(Error::input("a toolchain must be a folder"));
        };
        match context.store().resolve(*toolchain, &self.file)?.found {
            Some(_) => context.run(self.check.clone(), rest.to_vec()),
            None => Ok(Entry::Dir(context.store().empty_tree())),
        }
    }
}
