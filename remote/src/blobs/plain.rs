//! Moves blobs that are in no store, as an executor's are.

use std::io::{Read, Write};

use bytes::Bytes;
use hbuild_core::farm::Opener;
use hbuild_core::{Digest, Result};

use super::{Blobs, batch, distinct};

impl Blobs {
    /// Those of `blobs` that the server lacks, if it says.
    pub fn missing(&self, blobs: &[Digest]) -> Option<Vec<Digest>> {
        let mut blobs = distinct(blobs, self.connection.function());
        let asking = batch::find_missing(&self.connection, &blobs);
        let missing = self.connection.executor.wait(asking).ok()?;
        blobs.retain(|blob| missing.contains(blob));
        Some(blobs)
    }

    /// Gives the blobs that the server did not take. An error is one of `open`.
    pub fn send(&self, blobs: &[Digest], open: &Opener<'_>) -> Result<Vec<Digest>> {
        let (connection, capabilities) = (&self.connection, self.connection.capabilities());
        let (small, large): (Vec<_>, Vec<_>) = (distinct(blobs, connection.function()).into_iter())
            .partition(|&blob| batch::fits(blob, &capabilities));
        let read = |&blob: &Digest| {
            let mut data = Vec::with_capacity(blob.size as usize);
            open(blob)?.read_to_end(&mut data)?;
            Ok((blob, data))
        };
        let mut unsent = Vec::new();
        self.outgoing.pipeline(
            batch::group(small.into_iter(), |&blob| blob, &capabilities),
            |run| match run.iter().map(read).collect::<Result<Vec<_>>>() {
                Ok(content) => (Ok(run), batch::update(connection.clone(), content)),
                Err(error) => (Err(error), batch::update(connection.clone(), Vec::new())),
            },
            |run, taken| run.map(|run| unsent.extend(run.iter().filter(|it| !taken.contains(it)))),
        )?;
        for blob in large {
            let _turn = self.outgoing.turn();
            if !(self.is_within_limit(blob) && self.write_stream(blob, || Ok(open(blob)?))) {
                unsent.push(blob);
            }
        }
        Ok(unsent)
    }

    /// Tells whether as many bytes as the digest says were written. An error is the writer's.
    pub fn receive(&self, blob: Digest, writer: &mut dyn Write) -> Result<bool> {
        if !batch::fits(blob, &self.connection.capabilities()) {
            let _turn = self.incoming.turn();
            return Ok(self.read_stream(blob, writer)?);
        }
        let Some(data) = self.connection.executor.wait(self.small(blob)) else { return Ok(false) };
        Ok(writer.write_all(&data).map(|()| true)?)
    }

    /// A blob that fits a batch.
    pub async fn small(&self, blob: Digest) -> Option<Bytes> {
        let _room = self.incoming.reserve(blob.size).await;
        let answer = batch::read(self.connection.clone(), vec![blob]).await;
        self.unpack(answer, [blob].into_iter()).remove(&blob)
    }
}
