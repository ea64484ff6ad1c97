//! The store and the engine, through the crate's public interface.

mod gitignore;
mod memory;
mod memos;
mod modes;
mod sharing;
mod store;
mod upkeep;
