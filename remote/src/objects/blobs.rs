//! Moves blobs between the store and a cache of objects, one request each.
//!
//! Nothing enters the store unless it matches its digest, and memory does not grow with the size of a
//! blob or the number of callers.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use hbuild_core::{Digest, Incoming, Result, Store, lock};

use super::link::Link;
use super::storage::{Key, PIECE};
use crate::dedup::{Transfers, distinct};
use crate::limit::{InFlightLimit, Permit, has_space};
use crate::tasks::spawn;

/// How many blobs one caller has in flight.
const DEPTH: usize = 32;
/// Only a few blobs above this size move at once.
const LARGE: u64 = 2 << 20;

pub struct Blobs {
    pub link: Arc<Link>,
    /// Each direction has its own limit, so that uploads never hold up a build.
    pub incoming: InFlightLimit,
    pub outgoing: InFlightLimit,
    downloads: Transfers,
    uploads: Transfers,
    /// Empty until the cache serves a damaged blob. Damage seldom comes alone, and shows only in a
    /// download, so from then on no blob counts as there unless it has been sent since.
    since_damage: Mutex<HashMap<Digest, Seen>>,
}

/// What has last happened to a blob in the cache.
#[derive(Clone, Copy, PartialEq)]
enum Seen {
    Damaged,
    Sent,
}

impl Blobs {
    pub fn new(link: Arc<Link>) -> Arc<Self> {
        Arc::new(Self {
            link,
            incoming: InFlightLimit::new(),
            outgoing: InFlightLimit::new(),
            downloads: Transfers::default(),
            uploads: Transfers::default(),
            since_damage: Mutex::default(),
        })
    }

    /// Gives the blobs that the store still lacks.
    pub async fn download(
        self: Arc<Self>,
        store: Arc<Store>,
        blobs: Vec<Digest>,
    ) -> Result<Vec<Digest>> {
        let blobs = distinct(&blobs, store.function());
        let download = |blob| {
            let (this, store) = (self.clone(), store.clone());
            async move { this.downloads.once(blob, this.download_one(&store, blob)).await }
        };
        unmoved(blobs, download).await
    }

    /// Gives the blobs that the cache may still lack.
    pub async fn upload(self: Arc<Self>, store: Arc<Store>, blobs: Vec<Digest>) -> Vec<Digest> {
        let upload = |blob| {
            let (this, store) = (self.clone(), store.clone());
            async move {
                this.uploads.once(blob, async { Ok(this.upload_one(&store, blob).await) }).await
            }
        };
        unmoved(distinct(&blobs, store.function()), upload).await.unwrap_or(blobs)
    }

    /// Tells whether the blob is in the store now.
    async fn download_one(&self, store: &Store, blob: Digest) -> Result<bool> {
        let _permit = admit(&self.incoming, blob).await;
        let look = || (store.has(blob), blob.size > 0 && has_space(store, blob));
        let (is_here, can_come) = self.incoming.blocking(look).await;
        if is_here || !can_come || lock(&self.since_damage).get(&blob) == Some(&Seen::Damaged) {
            return Ok(is_here);
        }
        let mut reading = self.link.read(Key::blob(blob));
        let mut arrival = Arrival { store, blob, file: None, buffer: Vec::new() };
        let is_sound = loop {
            match reading.next().await {
                Err(()) => return Ok(false),
                Ok(_) if reading.position() > blob.size => break false,
                Ok(Some(piece)) => arrival.buffer.extend_from_slice(&piece),
                Ok(None) => break self.incoming.blocking(|| arrival.finish()).await?,
            }
            if arrival.buffer.len() as u64 >= PIECE {
                self.incoming.blocking(|| arrival.flush()).await?;
            }
        };
        if !is_sound {
            lock(&self.since_damage).insert(blob, Seen::Damaged);
            self.link.warnings.of_damage("blob", blob);
        }
        Ok(is_sound)
    }

    /// Tells whether the cache has the blob now.
    async fn upload_one(&self, store: &Store, blob: Digest) -> bool {
        let key = Key::blob(blob);
        let is_in_doubt = {
            let seen = lock(&self.since_damage);
            !seen.is_empty() && seen.get(&blob) != Some(&Seen::Sent)
        };
        if !is_in_doubt {
            let _permit = self.outgoing.lookup().await;
            match self.link.has(key, blob.size).await {
                Some(false) => {}
                answer => return answer.is_some(),
            }
        }
        let _permit = admit(&self.outgoing, blob).await;
        let open = || self.outgoing.blocking(|| store.reader(blob).ok());
        let is_sent = self.link.write(key, blob.size, open).await;
        let mut seen = lock(&self.since_damage);
        if is_sent && !seen.is_empty() {
            seen.insert(blob, Seen::Sent);
        }
        is_sent
    }
}

async fn admit(limit: &InFlightLimit, blob: Digest) -> Permit {
    if blob.size > LARGE { limit.large_blob().await } else { limit.reserve(blob.size).await }
}

/// Runs `transfer` for each blob in a task of its own, and gives those that were not moved.
async fn unmoved<F: Future<Output = Result<bool>> + Send + 'static>(
    mut blobs: Vec<Digest>,
    transfer: impl Fn(Digest) -> F,
) -> Result<Vec<Digest>> {
    // Small ones go first, and so find out cheaply if the cache refuses this client.
    blobs.sort_by_key(|blob| blob.size);
    let start = |blob| {
        let moving = transfer(blob);
        spawn(async move { moving.await.map(|is_moved| (!is_moved).then_some(blob)) })
    };
    let outcomes: Vec<_> =
        stream::iter(blobs).map(start).buffer_unordered(DEPTH).try_collect().await?;
    Ok(outcomes.into_iter().flatten().collect())
}

/// A blob on its way into the store. A small one touches the disk only once it is whole.
struct Arrival<'a> {
    store: &'a Store,
    blob: Digest,
    file: Option<Incoming>,
    buffer: Vec<u8>,
}

impl Arrival<'_> {
    fn flush(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.store.incoming(self.blob)?),
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    /// Stores the blob if it matches its digest, and tells whether it did.
    fn finish(&mut self) -> Result<bool> {
        self.flush()?;
        self.file.take().map_or(Ok(false), Incoming::finish)
    }
}
