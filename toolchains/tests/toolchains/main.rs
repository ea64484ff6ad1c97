//! Tests through a real engine and store, against servers and repositories on this machine.

mod bench;
mod repository;
mod server;

mod apt;
mod debian;
mod download;
mod git;
mod lock;
mod patch;
mod signatures;
mod toolchain;
mod unpack;
