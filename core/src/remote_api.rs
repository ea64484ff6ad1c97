//! What the engine needs of a remote cache and of an execution service. `hbuild-remote` has the clients.

use std::io::{Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use hbuild_store::{Digest, DigestFunction, Result, Store};

/// A cache that machines share, in the terms of the Remote Execution API.
///
/// Nothing that the cache or the network does is an error here: the implementation warns the user,
/// and answers as a cache that holds nothing and takes nothing. Thousands of calls may come at once.
#[async_trait]
pub trait RemoteCache: Send + Sync {
    /// Names the cache and its instance, and holds no secret.
    fn name(&self) -> &str;

    /// The digest function that the store must use.
    fn function(&self) -> DigestFunction;

    /// Whether it is worth sending anything. This can turn false, as when a token is refused.
    fn is_writable(&self) -> bool;

    /// Waits until a cache that stopped answering may be back, for a second at most. Tells whether
    /// it is thought to answer now.
    async fn is_reachable(&self) -> bool;

    /// The encoded `ActionResult` of the action `key`.
    async fn result(&self, key: Digest) -> Option<Vec<u8>>;

    /// Sends encoded `ActionResult`s, and tells for each whether the cache took it.
    async fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool>;

    /// Puts in `store` those of `blobs` that the cache holds undamaged, and returns the others. An
    /// error is the store's own, such as a full disk.
    async fn download(&self, store: &Arc<Store>, blobs: &[Digest]) -> Result<Vec<Digest>>;

    /// Sends those of `blobs` that the cache lacks or has served damaged, and returns the ones
    /// that it may still lack.
    async fn upload(&self, store: &Arc<Store>, blobs: &[Digest]) -> Vec<Digest>;
}

/// Gives the content of a blob, as often as it is asked.
pub type Opener = Arc<dyn Fn(Digest) -> Result<Box<dyn Read + Send>> + Send + Sync>;

/// An execution engine and its content store, in the terms of the Remote Execution API. Digests are
/// of the engine's own function.
///
/// An error means that the engine cannot be used, though the implementation has tried again and
/// waited for it.
#[async_trait]
pub trait ExecutionService: Send + Sync {
    /// Names the engine and its instance, and holds no secret.
    fn name(&self) -> &str;

    /// The digest function that it speaks.
    async fn function(&self) -> Result<DigestFunction>;

    /// Those of `blobs` that it lacks.
    async fn missing(&self, blobs: &[Digest]) -> Result<Vec<Digest>>;

    /// Sends `blobs`, whether it has them or not.
    async fn upload(&self, blobs: &[Digest], open: Opener) -> Result<()>;

    /// Writes a blob to `writer`, and tells whether all of it came. The caller verifies it.
    async fn download(&self, blob: Digest, writer: &mut (dyn Write + Send)) -> Result<bool>;

    /// Has `action` run. `started` is called once it may have left the queue, with the worker's
    /// name if that is known. Dropping the future cancels the operation.
    async fn execute(
        &self,
        action: Digest,
        started: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<Operation>;

    /// Waits, for five seconds at most, until the operations that were dropped have been cancelled.
    async fn close(&self);
}

/// How an operation ended. Its texts are fit for a terminal.
#[derive(Clone, Debug)]
pub enum Operation {
    /// The command succeeded.
    Done {
        /// The machine that ran it. It may be empty.
        worker: String,
        /// Its only output file.
        output: Digest,
    },
    /// Anything else happened. Another attempt may do better, once its inputs are there again.
    Lost(String),
}
