//! The store, through the crate's public interface.

mod gitignore;
mod modes;
mod toolchains;
mod trees;
