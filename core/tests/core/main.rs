//! The store and the engine, through the crate's public interface.

mod memory;
mod memos;
mod sharing;
mod store;
mod upkeep;
