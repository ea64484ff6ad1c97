//! Downloads the blobs of results that are so far known only by their digests.

use hbuild_exec::threads::on_disk;
use hbuild_store::completeness::{Completeness, Extent, LARGEST_MESSAGE, Walk};
use hbuild_store::{Digest, Entry, Result};

use super::{ActionCache, Remote};

impl ActionCache {
    /// Downloads what the store lacks of `entry`, and tells whether it is now all here.
    pub async fn fetch(&self, entry: &Entry) -> Result<bool> {
        self.fetch_all(vec![entry.clone()], Extent::Everything).await
    }

    /// Does the same for that `extent` of several entries.
    pub(crate) async fn fetch_all(&self, entries: Vec<Entry>, extent: Extent) -> Result<bool> {
        let mut walk = Walk::new(entries, extent);
        loop {
            match (on_disk(|| walk.advance(&self.store)).await?, &self.remote) {
                (Completeness::Lacks(blobs), Some(remote)) => {
                    if !remote.client.download(&self.store, &blobs).await?.is_empty() {
                        return Ok(false);
                    }
                }
                (found, _) => return Ok(found == Completeness::Complete),
            }
        }
    }
}

impl Remote {
    /// Downloads those of `blobs` that the store lacks, unless they are too large to read into memory.
    /// Whoever reads one next finds out whether it arrived.
    pub(super) async fn fetch_messages(&self, blobs: &[Digest]) -> Result<()> {
        let is_wanted = |blob: &Digest| blob.size <= LARGEST_MESSAGE && !self.store.has(*blob);
        let wanted: Vec<_> = on_disk(|| blobs.iter().copied().filter(is_wanted).collect()).await;
        if !wanted.is_empty() {
            self.client.download(&self.store, &wanted).await?;
        }
        Ok(())
    }
}
