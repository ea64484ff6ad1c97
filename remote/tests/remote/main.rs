//! The clients against a server that misbehaves on request.

mod addresses;
#[path = "../common/mod.rs"]
mod common;
mod execution;
mod fake;
mod hostile;
mod outages;
mod tasks;
mod transfers;
