//! The engine, through the crate's public interface. No test here needs a sandbox or the network.

mod fake;
mod gc;
mod incremental;
mod remote_cache;
mod runner;
mod stamps;
