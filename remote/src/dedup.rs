//! Moves a blob once when several callers want it: the first transfers it, and the others wait.
//!
//! A caller waits for others only after its own transfers have ended, so two never wait for each
//! other.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use hbuild_core::{Digest, DigestFunction, Result, lock};
use tokio::sync::watch;

/// The transfers that are under way in one direction.
#[derive(Clone, Default)]
pub struct Transfers(Arc<Mutex<HashMap<Digest, Outcome>>>);

/// The duty to move a blob. If it is dropped unfinished, as when its caller is cancelled, one of
/// those who wait for the blob takes over.
pub struct Transfer {
    pub digest: Digest,
    moved: watch::Sender<Option<bool>>,
    all: Transfers,
}

/// Tells whether a blob was moved, once that is known.
#[derive(Clone)]
pub struct Outcome {
    digest: Digest,
    moved: watch::Receiver<Option<bool>>,
}

impl Transfers {
    /// Gives a transfer for each blob that nobody is moving yet, and an outcome for every blob.
    pub fn begin(&self, blobs: Vec<Digest>) -> (Vec<Transfer>, Vec<Outcome>) {
        let mut transfers = Vec::new();
        let mut outcomes = Vec::new();
        let mut under_way = lock(&self.0);
        for digest in blobs {
            let outcome = under_way.entry(digest).or_insert_with(|| {
                let (sender, moved) = watch::channel(None);
                transfers.push(Transfer { digest, moved: sender, all: self.clone() });
                Outcome { digest, moved }
            });
            outcomes.push(outcome.clone());
        }
        (transfers, outcomes)
    }

    /// Moves `blob` by `work`, or waits for whoever is moving it. Tells whether it was moved.
    pub async fn once(
        &self,
        blob: Digest,
        work: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        loop {
            let (mut transfers, outcomes) = self.begin(vec![blob]);
            if let Some(transfer) = transfers.pop() {
                let moved = work.await?;
                transfer.finish(moved);
                return Ok(moved);
            }
            let mut failed = Vec::new();
            if wait(outcomes, &mut failed).await.is_empty() {
                return Ok(failed.is_empty());
            }
        }
    }
}

impl Transfer {
    pub fn finish(self, moved: bool) {
        self.moved.send_replace(Some(moved));
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        lock(&self.all.0).remove(&self.digest);
    }
}

/// `blobs` in order, without repeats or the empty blob.
pub fn distinct(blobs: &[Digest], function: DigestFunction) -> Vec<Digest> {
    let mut seen = HashSet::from([function.hash(&[])]);
    blobs.iter().copied().filter(|&digest| seen.insert(digest)).collect()
}

pub fn digests(transfers: &[Transfer]) -> Vec<Digest> {
    transfers.iter().map(|transfer| transfer.digest).collect()
}

/// Waits for `outcomes`, and adds the blobs that could not be moved to `failed`. Gives those whose
/// transfers were dropped, which the caller must begin again.
pub async fn wait(outcomes: Vec<Outcome>, failed: &mut Vec<Digest>) -> Vec<Digest> {
    let mut dropped = Vec::new();
    for Outcome { digest, mut moved } in outcomes {
        match moved.wait_for(Option::is_some).await.as_deref() {
            Ok(Some(true)) => {}
            Ok(_) => failed.push(digest),
            Err(_) => dropped.push(digest),
        }
    }
    dropped
}
