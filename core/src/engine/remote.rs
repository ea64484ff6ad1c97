//! Which actions go to a farm whole: those that call no compiler that hbuild would have to serve.

use std::sync::Arc;

use super::Engine;
use super::prepare::Prepared;
use crate::farm::{Farm, Order, Work};
use crate::{Result, Run};

impl Engine {
    /// Makes steps run on `farm` where they can.
    pub fn use_farm(&self, farm: Arc<Farm>) {
        // Each call that waits for a worker keeps a shell, a driver and the shim alive.
        self.watch.allow_processes(4 * farm.settings.jobs);
        // Without this core, make could not start a second job beside one that waits.
        self.job_cores.add_permits(usize::from(self.options.jobs <= 1));
        self.farm.get_or_init(|| farm);
    }

    /// The farm and the order for `action`, which leaves the folder `output`, if it can run there.
    pub(super) async fn order(
        &self,
        run: &Run,
        action: &Prepared,
        output: &str,
    ) -> Result<Option<(&Farm, Order)>> {
        let Some((farm, toolchain)) = self.farm.get().zip(action.toolchain) else {
            return Ok(None);
        };
        if let Some(finder) = self.interceptor.clone().filter(|_| run.offload.is_some())
            && !self.on_disk(move |store| finder.programs(store, toolchain)).await?.is_empty()
        {
            return Ok(None);
        }
        let (command, writable) = (action.command.clone(), action.writable.clone());
        let work = Work::Whole(output.to_owned());
        Ok(Some((farm, Order { command, toolchain, root: action.root, writable, work })))
    }
}
