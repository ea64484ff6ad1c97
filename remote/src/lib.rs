//! The clients of remote caches and of remote execution.
//!
//! [`connect`] gives a remote cache: a server of the Remote Execution API, or plain objects in a
//! folder, on an HTTP server or in S3. [`ExecutionClient`] is a remote execution service. They trust
//! nothing that a server says: content is checked against its digest, every answer has a size
//! limit, and every wait ends once the server stops answering.
//!
//! All run on the caller's tokio runtime, which must be multi-threaded. Any number of tasks may
//! call at once, and any of their futures may be dropped at any point.

mod address;
mod attempts;
mod aws;
mod backoff;
mod blobs;
mod client;
mod connection;
mod credentials;
mod dedup;
mod execution;
mod limit;
mod messages;
mod objects;
mod role;
mod settings;
mod stall;
mod tasks;
mod tls;
mod warnings;

use std::sync::Arc;

pub use address::{Address, Bucket, Server};
pub use aws::AwsLogin;
pub use credentials::Credentials;
pub use execution::ExecutionClient;
use hbuild_core::remote_api::RemoteCache;
use hbuild_core::{DigestFunction, Listener, Result};
pub use objects::{Trimmed, trim_folder};
pub use role::Role;
pub use settings::{IDLE_TIMEOUT, ProxyFor, Settings};
pub use tls::ClientCertificate;

/// The cache that `settings` name. Errs only for mistakes that need no server to be seen, such as an
/// unreadable CA file.
///
/// A gRPC server is asked for its digest function, which is `fallback` if it does not answer.
pub async fn connect(
    settings: Settings,
    fallback: DigestFunction,
    listener: Arc<dyn Listener>,
) -> Result<Arc<dyn RemoteCache>> {
    if let Address::Grpc(_) = settings.address {
        return Ok(Arc::new(client::Client::connect(settings, fallback, listener).await?));
    }
    Ok(Arc::new(tokio::task::block_in_place(|| objects::Client::new(&settings, listener))?))
}
