//! The clients against a server that misbehaves on request.

mod addresses;
mod busy;
#[path = "../common/mod.rs"]
mod common;
mod execution;
mod fake;
mod folders;
mod hostile;
mod http;
mod objects;
mod outages;
mod proxies;
mod tasks;
mod transfers;
mod web;
