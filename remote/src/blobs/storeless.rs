//! Moves blobs that are in no store, such as the inputs and the output of a remote execution.

use std::io::{Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use hbuild_core::remote_api::Opener;
use hbuild_core::{Digest, Result};

use super::Blobs;
use super::batch::{self, Blob};
use crate::dedup::distinct;
use crate::tasks::spawn;

impl Blobs {
    /// Those of `blobs` that the server lacks, or `None` if it does not say.
    pub async fn missing(self: Arc<Self>, blobs: Vec<Digest>) -> Option<Vec<Digest>> {
        let mut blobs = distinct(&blobs, self.connection.function());
        let _permit = self.outgoing.lookup().await;
        let wanted = self.find_wanted(&blobs).await.ok()?;
        blobs.retain(|blob| wanted.contains(blob));
        Some(blobs)
    }

    /// Gives the blobs that the server did not take. An error comes from `open`.
    pub async fn send(self: Arc<Self>, blobs: Vec<Digest>, open: Opener) -> Result<Vec<Digest>> {
        let mut blobs = distinct(&blobs, self.connection.function());
        let large = self.take_large(&mut blobs, |&digest| digest);
        let batches = batch::group(blobs, |&digest| digest, self.connection.capabilities());
        let send = |blobs| self.clone().send_batch(blobs, open.clone());
        let mut unsent = self.outgoing.run(stream::iter(batches), send).try_concat().await?;
        for blob in large {
            let _permit = self.outgoing.large_blob().await;
            if !(self.is_within_limit(blob) && self.write_stream(blob, || Ok(open(blob)?)).await) {
                unsent.push(blob);
            }
        }
        Ok(unsent)
    }

    async fn send_batch(
        self: Arc<Self>,
        mut blobs: Vec<Digest>,
        open: Opener,
    ) -> Result<Vec<Digest>> {
        let read = |digest: Digest| {
            let mut data = Vec::with_capacity(digest.size as usize);
            open(digest)?.read_to_end(&mut data)?;
            Ok(Blob { digest, data })
        };
        let read_all = || blobs.iter().copied().map(read).collect::<Result<_>>();
        let taken = self.write_batch(self.outgoing.blocking(read_all).await?).await;
        blobs.retain(|blob| !taken.contains(blob));
        Ok(blobs)
    }

    /// Tells whether as many bytes as the digest says were written. An error is the writer's.
    ///
    /// The writer is borrowed, so unlike the other requests this one runs in the caller's task.
    pub async fn receive(
        self: &Arc<Self>,
        blob: Digest,
        writer: &mut (dyn Write + Send),
    ) -> Result<bool> {
        if !batch::fits(blob, &self.connection.capabilities()) {
            let _permit = self.incoming.large_blob().await;
            return Ok(self.read_stream(blob, writer).await?);
        }
        let Some(data) = spawn(self.clone().read_small(blob)).await else { return Ok(false) };
        self.incoming.blocking(|| writer.write_all(&data)).await?;
        Ok(true)
    }

    /// The content of a blob that fits a batch.
    pub async fn read_small(self: Arc<Self>, blob: Digest) -> Option<Bytes> {
        let _permit = self.incoming.reserve(blob.size).await;
        let answer = self.read_batch(&[blob]).await;
        self.incoming.blocking(|| self.unpack(answer, &[blob])).await.remove(&blob)
    }
}
