//! Which sandbox this host gives. That is found by a trial, which a build that runs nothing is spared.

use std::sync::OnceLock;

use hbuild_sandbox::{Mechanism, Mode};
use hbuild_store::{Result, Store};

use crate::events::{Event, Listener};

/// What the user has asked for, and what came of it.
pub struct SandboxChoice {
    mode: Mode,
    chosen: OnceLock<Result<Mechanism>>,
}

impl SandboxChoice {
    /// One that has not been tried yet.
    pub fn new(mode: Mode) -> Self {
        Self { mode, chosen: OnceLock::new() }
    }

    /// The mechanism for actions whose files are in `store`. The first call blocks, and tells `listener`.
    pub fn mechanism(&self, store: &Store, listener: &dyn Listener) -> Result<Mechanism> {
        let choose = || {
            hbuild_store::files::refuse_network_disk(store.folder())?;
            let mechanism = hbuild_sandbox::choose(self.mode, store.scratch()?.path())?;
            listener.on(Event::Sandbox { mechanism, was_asked_for: self.mode == Mode::Landlock });
            Ok(mechanism)
        };
        self.chosen.get_or_init(choose).clone()
    }

    /// The same, once it is known.
    pub fn known(&self) -> Option<Result<Mechanism>> {
        self.chosen.get().cloned()
    }
}
