//! The task that checks a target's output for the GPU targets that were asked for.

use hbuild_core::{Entry, Error, Result, Task, TaskContext};
use serde::{Deserialize, Serialize};

use super::archive::Packer;
use super::{Checked, Gpus, gpus};

/// Yields an empty folder if its first input has the GPU code that it must have. Other inputs list
/// the compiler calls that made it, for the error.
#[derive(Deserialize, Serialize)]
pub struct GpuCheck {
    pub(super) gpus: Gpus,
    pub(super) checked: Checked,
}

impl GpuCheck {
    /// The reverse of [`Task::saved`].
    pub fn restore(saved: &str) -> Option<Self> {
        serde_json::from_str(saved).ok()
    }
}

impl Task for GpuCheck {
    fn kind(&self) -> &'static str {
        "gpu-check"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["v1".to_owned(), serde_json::to_string(self).map_err(std::io::Error::from)?])
    }

    fn saved(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let [Entry::Dir(tree), calls @ ..] = inputs else {
            return Err(Error::input("only a folder can be checked for GPU code"));
        };
        let store = context.store();
        let packer = Packer { store, check_stopped: &|| context.check_stopped() };
        let mut members = packer.members(*tree)?;
        if self.checked == Checked::Packages {
            for member in &mut members {
                member.path.drain(..member.path.find('/').map_or(0, |slash| slash + 1));
            }
        }
        gpus::require(&self.gpus, &packer, &members, calls, self.checked)
            .map_err(|error| error.context("the output fails its GPU check"))?;
        Ok(Entry::Dir(store.empty_tree()))
    }
}
