//! What the tests against the fake server and those against real ones share.

#![allow(dead_code, reason = "each test target uses a part")]

pub mod proxy;
pub mod runner;
