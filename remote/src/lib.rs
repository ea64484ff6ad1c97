//! The clients of the Remote Execution API.
//!
//! [`Client`] is a remote cache, and [`ExecutionClient`] a remote execution service. They trust
//! nothing that a server says: content is checked against its digest, every answer has a size
//! limit, and every wait ends once the server stops answering.
//!
//! Both run on the caller's tokio runtime, which must be multi-threaded. Any number of tasks may
//! call at once, and any of their futures may be dropped at any point.

mod address;
mod blobs;
mod client;
mod connection;
mod execution;
mod messages;
mod settings;
mod tasks;
mod token;
mod warnings;

pub use address::Address;
pub use client::Client;
pub use execution::ExecutionClient;
pub use settings::{IDLE_TIMEOUT, Settings};
pub use token::Token;
