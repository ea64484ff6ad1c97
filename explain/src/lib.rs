//! Explains builds. [`build_log::Recorder`] reads a build's events into a log, and the other modules
//! tell from such logs why steps ran, where the time went and what a failed step lacked.
//!
//! Nothing here reads flags or the environment, or writes to the terminal.

pub mod build_log;
pub mod compile_commands;
mod estimate;
pub mod hints;
mod past_build;
pub mod text;
pub mod timeline;
pub mod why;

pub use estimate::Estimate;
pub use past_build::{PastBuild, matches};
