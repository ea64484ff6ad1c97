//! Uploads from the store what the server lacks, by the way that suits each blob's size.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use hbuild_core::{Digest, Store};

use super::Blobs;
use super::batch::{self, Blob};
use crate::dedup::{self, Transfer, distinct};
use crate::limit;
use crate::warnings::Topic;

impl Blobs {
    /// Gives the blobs that the server may still lack.
    pub async fn upload(self: Arc<Self>, store: Arc<Store>, blobs: Vec<Digest>) -> Vec<Digest> {
        let mut blobs = distinct(&blobs, store.function());
        let mut failed = Vec::new();
        while !blobs.is_empty() && self.connection.is_writable() && self.connection.is_up() {
            let (transfers, outcomes) = self.uploads.begin(blobs);
            let mut transfers = self.keep_missing(transfers).await;
            let large = self.take_large(&mut transfers, |it| it.digest);
            let batches = batch::group(transfers, |it| it.digest, self.connection.capabilities());
            let upload = |transfers| self.clone().upload_batch(store.clone(), transfers);
            self.outgoing.run(stream::iter(batches), upload).collect::<()>().await;
            let upload = |transfer| self.clone().upload_large(store.clone(), transfer);
            limit::each_large(large, upload).collect::<()>().await;
            blobs = dedup::wait(outcomes, &mut failed).await;
        }
        [failed, blobs].concat()
    }

    pub(super) fn is_within_limit(&self, digest: Digest) -> bool {
        let size = digest.size;
        let limit = self.connection.capabilities().largest_blob;
        if size > limit {
            let predicate = format!(
                "takes no blob above {limit} bytes, so one of {size} bytes is not uploaded"
            );
            self.connection.warnings.once(Topic::TooLarge, &predicate);
        }
        size <= limit
    }

    /// Finishes the transfers of blobs that need not or cannot be sent, and gives the others.
    async fn keep_missing(&self, mut transfers: Vec<Transfer>) -> Vec<Transfer> {
        (transfers.extract_if(.., |it| !self.is_within_limit(it.digest)))
            .for_each(|too_large| too_large.finish(false));
        let _permit = self.outgoing.lookup().await;
        let Ok(wanted) = self.find_wanted(&dedup::digests(&transfers)).await else {
            transfers.into_iter().for_each(|transfer| transfer.finish(false));
            return Vec::new();
        };
        (transfers.extract_if(.., |it| !wanted.contains(&it.digest)))
            .for_each(|present| present.finish(true));
        transfers
    }

    async fn upload_batch(self: Arc<Self>, store: Arc<Store>, transfers: Vec<Transfer>) {
        let read_all = || {
            let digests = dedup::digests(&transfers).into_iter();
            let read = |digest| Some(Blob { digest, data: store.read(digest).ok()? });
            digests.filter(|_| self.connection.is_up()).filter_map(read).collect()
        };
        let taken = self.write_batch(self.outgoing.blocking(read_all).await).await;
        for transfer in transfers {
            let is_taken = taken.contains(&transfer.digest);
            transfer.finish(is_taken);
        }
    }

    async fn upload_large(self: Arc<Self>, store: Arc<Store>, transfer: Transfer) {
        let _permit = self.outgoing.large_blob().await;
        let blob = transfer.digest;
        let is_up = self.connection.is_up();
        // A blob that the server has damaged goes whole, as the damage may be in its chunks.
        if let Some(chunking) = self.connection.capabilities().splice
            && is_up
            && self.is_worth_chunking(blob, chunking)
            && !self.is_damaged(blob)
            && self.splice(&store, blob, chunking).await
        {
            return transfer.finish(true);
        }
        transfer.finish(is_up && self.write_stream(blob, || Ok(store.reader(blob)?)).await);
    }
}
