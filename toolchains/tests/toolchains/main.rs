//! Tests through a real engine and store, against servers and repositories on this machine.

mod archives;
mod bench;
mod clock;
mod repository;
mod server;

mod apt;
mod conda;
mod download;
mod file_lists;
mod git;
mod lfs;
mod lock;
mod oci;
mod patch;
mod retries;
mod signatures;
mod tls;
mod toolchain;
mod unpack;
