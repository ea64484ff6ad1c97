//! Packages from pacman repositories: resolving them for the lock, and installing them into a tree.

mod database;
mod hooks;
mod keys;
mod packages;
mod request;
mod signatures;
mod solve;
mod version;

pub use keys::ArchKeys;
pub use packages::pacman_packages;
pub use request::PacmanRequest;
pub use solve::{pacman_offers, resolve};
