//! Runs steps on other machines, through an engine of the Remote Execution API.
//!
//! A farm is never given a step's own action. It is given one that starts hbuild's own binary as a
//! [worker](serve), with an [`Order`] and the trees that it names. So a step meets the same sandbox
//! there as here, and neither the farm's digest function nor its rules for trees reach a key.

mod dispatch;
mod executor;
mod freight;
mod order;
mod pack;
mod runner;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use executor::{Opener, Operation, RemoteExecutor};
pub(crate) use order::{Answer, Guess, Order, Work};
pub use worker::{WORKER_FLAG, serve};

use crate::engine::Budget;
use crate::sharing::Origin;

/// How to use a farm. Nothing here can change a key.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How many steps it is given at once.
    pub jobs: usize,
    /// The platform properties of every action. In a value, `{memory_kb}`, `{memory_mb}` and
    /// `{memory_gb}` stand for what the step needs.
    pub properties: BTreeMap<String, String>,
    /// The folder in which workers keep what they have unpacked, if not the usual one.
    pub worker_store: Option<String>,
    /// Whether its results count as this machine's own.
    pub is_trusted: bool,
    /// Whether a step that it fails to run runs here.
    pub falls_back: bool,
    /// For how long it may start none of the steps that it has been given.
    pub patience: Duration,
}

/// A remote execution engine, and what it has been sent. The engines of one store can share it.
pub struct Farm {
    pub(crate) settings: Settings,
    pub(crate) budget: Arc<Budget>,
    freight: Arc<freight::Freight>,
    health: dispatch::Health,
}

impl Farm {
    /// It makes no call until a step has to run.
    pub fn new(executor: Arc<dyn RemoteExecutor>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(settings.jobs.max(1), u64::MAX),
            freight: Arc::new(freight::Freight::new(executor)),
            health: dispatch::Health::default(),
            settings,
        })
    }

    /// That of a result of its workers.
    pub(crate) fn origin(&self) -> Origin {
        if self.settings.is_trusted { Origin::local() } else { Origin::executor() }
    }
}
