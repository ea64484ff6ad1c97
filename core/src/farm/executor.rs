//! What a farm needs of a remote execution engine.

use std::io::{Read, Write};

use futures_util::future::BoxFuture;

use crate::{Digest, DigestFunction, Result};

/// Gives the content of a blob, as often as it is asked.
pub type Opener<'a> = dyn Fn(Digest) -> Result<Box<dyn Read + 'a>> + Sync + 'a;

/// An execution engine and its content store, in the terms of the Remote Execution API. Digests are
/// of the engine's own function.
///
/// An error means that the engine cannot be used, though the implementation has tried again and
/// waited for it. All calls but `execute` block their thread.
pub trait RemoteExecutor: Send + Sync {
    /// Names the engine and its instance, and holds no secret.
    fn name(&self) -> &str;

    /// The digest function that it speaks.
    fn function(&self) -> Result<DigestFunction>;

    /// Those of `blobs` that it lacks.
    fn missing(&self, blobs: &[Digest]) -> Result<Vec<Digest>>;

    /// Sends `blobs`, whether it has them or not.
    fn upload(&self, blobs: &[Digest], open: &Opener<'_>) -> Result<()>;

    /// Writes a blob to `writer`, and tells whether all of it came. The caller verifies it.
    fn download(&self, blob: Digest, writer: &mut dyn Write) -> Result<bool>;

    /// Has `action` run. `started` is called once it may have left the queue, with the worker's
    /// name if that is known. Dropping the future cancels the operation.
    fn execute<'a>(
        &'a self,
        action: Digest,
        started: &'a (dyn Fn(&str) + Sync),
    ) -> BoxFuture<'a, Result<Operation>>;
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
