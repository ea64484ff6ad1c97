//! A plain-data spec in, a confined process out.
//!
//! [`run_with`] starts a command that inherits nothing from its caller, and returns once every process
//! that the command started has ended. Confinement never weakens on its own: what the host refuses
//! is an [`Error`] that names the fix.

#![allow(unsafe_code, reason = "this crate holds all of the project's unsafe code")]

mod call;
mod embedded;
mod errno;
mod error;
mod file_calls;
mod file_ids;
mod filter;
mod grants;
mod intercept;
mod listener;
mod memory;
mod mounts;
mod observer;
mod probe;
mod proc_file;
#[path = "../guest/protocol.rs"]
mod protocol;
mod ptrace;
mod restart;
mod ruleset;
mod setup;
mod spawn;
mod spec;
mod stats;
mod supervise;
mod top_layer;
mod trace;
mod tracer;
mod translate;
mod variation;

pub use call::{Call, Reply};
pub use error::{Error, Facility};
pub use file_calls::{has_no_writer, is_sole_opening, lock_byte, write_back};
pub use file_ids::FILE_IDS;
pub use grants::{Grants, Group};
pub use observer::{Observer, Start};
pub use probe::{Feature, Mode, choose, probe, with_namespaces};
pub use proc_file::{program_of, umask_of};
pub use ruleset::landlock_abi;
pub use spawn::wait_for_spawns;
pub use spec::{Bind, Confinement, EPOCH, Mechanism, Root, SHIM_LINK, Spec, Streams, USER_ID};
pub use stats::ProcessStats;
pub use supervise::{Ending, Outcome, run_with};
pub use trace::{Access, Inherited};
pub use translate::MOST_INTERPRETERS;
pub use variation::HostVariation;
