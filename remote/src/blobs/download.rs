//! Downloads into the store, by the way that suits each blob's size.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};
use hbuild_core::{Digest, Result, Store};

use super::{Blobs, batch};
use crate::dedup::{self, Outcome, Transfer, distinct};
use crate::limit::{self, has_space};

impl Blobs {
    /// Gives the blobs that the store still lacks.
    pub async fn download(
        self: Arc<Self>,
        store: Arc<Store>,
        blobs: Vec<Digest>,
    ) -> Result<Vec<Digest>> {
        let mut blobs = distinct(&blobs, store.function());
        let mut failed = Vec::new();
        while !blobs.is_empty() {
            let large = self.take_large(&mut blobs, |&digest| digest);
            let batches = batch::group(blobs, |&digest| digest, self.connection.capabilities());
            let download = |blobs| self.clone().download_batch(store.clone(), blobs);
            let mut outcomes =
                self.incoming.run(stream::iter(batches), download).try_concat().await?;
            let download = |blob| self.clone().download_large(store.clone(), blob);
            outcomes.extend(limit::each_large(large, download).try_concat().await?);
            blobs = dedup::wait(outcomes, &mut failed).await;
        }
        Ok(failed)
    }

    async fn download_batch(
        self: Arc<Self>,
        store: Arc<Store>,
        blobs: Vec<Digest>,
    ) -> Result<Vec<Outcome>> {
        let (transfers, outcomes) = self.begin_absent(&store, blobs).await;
        let wanted = dedup::digests(&transfers);
        let answer = self.read_batch(&wanted).await;
        self.incoming.blocking(|| keep(&store, transfers, &self.unpack(answer, &wanted))).await?;
        Ok(outcomes)
    }

    async fn download_large(
        self: Arc<Self>,
        store: Arc<Store>,
        blob: Digest,
    ) -> Result<Vec<Outcome>> {
        let (mut transfers, outcomes) = self.begin_absent(&store, vec![blob]).await;
        if let Some(transfer) = transfers.pop() {
            transfer.finish(self.read_large(&store, blob).await?);
        }
        Ok(outcomes)
    }

    /// Begins the transfers of the blobs that the store lacks and nobody else is fetching.
    ///
    /// It is called batch by batch, so that a caller who needs one of the last of another's ten
    /// thousand blobs fetches it at once.
    async fn begin_absent(
        &self,
        store: &Store,
        blobs: Vec<Digest>,
    ) -> (Vec<Transfer>, Vec<Outcome>) {
        let begin = || {
            let (transfers, outcomes) = self.downloads.begin(blobs);
            let mut absent = Vec::new();
            for transfer in transfers {
                if store.has(transfer.digest) {
                    transfer.finish(true);
                } else if (1..=i64::MAX as u64).contains(&transfer.digest.size) {
                    absent.push(transfer);
                } else {
                    // The protocol's sizes are signed, and the one empty blob is never asked for.
                    transfer.finish(false);
                }
            }
            (absent, outcomes)
        };
        self.incoming.blocking(begin).await
    }

    /// Tells whether the blob is in the store now.
    async fn read_large(self: &Arc<Self>, store: &Arc<Store>, blob: Digest) -> Result<bool> {
        let _permit = self.incoming.large_blob().await;
        if !self.connection.is_up() || !self.incoming.blocking(|| has_space(store, blob)).await {
            return Ok(false);
        }
        if let Some(chunking) = self.connection.capabilities().split
            && self.is_worth_chunking(blob, chunking)
            && self.assemble(store, blob, chunking).await?
        {
            return Ok(true);
        }
        let mut file = self.incoming.blocking(|| store.incoming(blob)).await?;
        if !self.read_stream(blob, &mut file).await? {
            return Ok(false);
        }
        let stored = self.incoming.blocking(|| file.finish()).await?;
        if !stored {
            self.note_damaged(blob);
        }
        Ok(stored)
    }
}

/// Stores the blobs that have arrived, and finishes all `transfers`.
fn keep(
    store: &Arc<Store>,
    transfers: Vec<Transfer>,
    arrived: &HashMap<Digest, Bytes>,
) -> Result<()> {
    for transfer in transfers {
        let Some(data) = arrived.get(&transfer.digest) else {
            transfer.finish(false);
            continue;
        };
        let mut file = store.incoming(transfer.digest)?;
        file.write_all(data)?;
        transfer.finish(file.finish()?);
    }
    Ok(())
}
