//! Packages from pacman repositories: resolving them for the lock, and installing them into a tree.

mod database;
mod packages;
mod request;
mod solve;
mod version;

pub use packages::pacman_packages;
pub use request::PacmanRequest;
pub use solve::resolve;
