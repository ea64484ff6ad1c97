//! Fetching, unpacking, patching, apt resolution and the lock file.
//!
//! Each function that gives a [`Task`](hbuild_core::Task) checks its arguments and does nothing
//! else, so describing a build costs no I/O.

mod apt;
mod archive;
mod date;
mod download;
mod git;
mod lock;
mod net;
mod patch;
mod toolchain;

pub use apt::{AptRequest, AptSource, apt_packages};
pub use archive::unpack;
pub use download::download;
pub use git::git;
pub use lock::{Lock, LockChange, LockOptions, update_lock};
pub use net::{Fetcher, Settings};
pub use patch::patch;
pub use toolchain::toolchain;
