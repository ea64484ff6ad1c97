//! Runs actions: the [`Executor`] trait, and the executor that runs them in sandboxes on this machine.
//!
//! Nothing here looks a result up or records one. That is the business of `hbuild-core`.

mod budget;
mod build_folder;
mod capture;
pub mod events;
mod executor;
mod follower;
pub mod gpu;
pub mod host;
mod inner_build;
mod interpreter;
mod launch;
mod live_folder;
mod local;
mod monitor;
pub mod observed;
mod process;
pub mod root;
mod sandbox_choice;
mod start_order;
pub mod threads;
mod uncacheable;

pub use budget::{Budget, Permit, Priority, Resources};
pub use build_folder::{BuildFolder, Layout, Unconfigured};
pub use executor::{
    Call, CallHandler, Declared, Execution, Executor, InPlaceCall, Outcome, Reply, Request, Work,
};
pub use launch::{Launch, PastStep, own_streams, shell_in};
pub use local::{ByHand, Console, LocalExecutor, LocalLimits};
pub use sandbox_choice::SandboxChoice;
pub use start_order::StartOrder;
pub use uncacheable::Uncacheable;
