//! The client of the Remote Execution API.
//!
//! [`Client`] is a remote cache for the store, and [`ExecutionClient`] the engine of a farm. They
//! trust nothing that a server says: content is checked against its digest, every answer has a size
//! limit, and every wait ends once the server stops answering.

mod address;
mod blobs;
mod blocking;
mod client;
mod connection;
mod execution;
mod messages;
mod token;
mod warnings;

pub use address::Address;
pub use client::{Client, IDLE_TIMEOUT, Settings};
pub use execution::ExecutionClient;
pub use token::Token;
