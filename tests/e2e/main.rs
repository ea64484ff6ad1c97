//! End-to-end tests: each runs the real binary in a workspace of its own. See `harness`.

mod arch;
mod caching;
mod command_line;
mod cuda;
mod diff;
mod errors;
mod files;
mod harness;
mod hosts;
mod incremental;
mod offload;
mod outputs;
mod packages;
mod recipes;
mod remote;
mod report;
mod sandbox;
mod scheduling;
mod signals;
mod sources;
mod testing;
mod toolchains;
mod verify;
