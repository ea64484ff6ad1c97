//! Downloading: which way each blob comes.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Mutex, OnceLock};

use bytes::Bytes;
use hbuild_core::{Digest, Result, Store};

use super::claims::{self, Claim, Outcome};
use super::{Blobs, batch, distinct, gather, room};
use crate::blocking::lock;

impl Blobs {
    /// Gives the blobs that the store still lacks.
    pub fn download(&self, store: &Store, blobs: &[Digest]) -> Result<Vec<Digest>> {
        let capabilities = self.connection.capabilities();
        let (small, large): (Vec<_>, Vec<_>) = (distinct(blobs, store.function()).into_iter())
            .partition(|&digest| batch::fits(digest, &capabilities));
        // A blob is claimed only as its turn comes, so no other thread waits for this one's queue.
        let outcomes = Mutex::new(Vec::new());
        let claim = |digest| self.claim_absent(store, digest, &outcomes);
        let digests = |claims: &[Claim]| claims.iter().map(|it| it.digest).collect::<Vec<_>>();
        if gather::fit(&small, &capabilities) {
            let claims: Vec<_> = small.into_iter().filter_map(claim).collect();
            let arrived = self.read_together(digests(&claims));
            keep(store, claims, &arrived)?;
        } else {
            self.incoming.pipeline(
                batch::group(small.into_iter().filter_map(claim), |it| it.digest, &capabilities),
                |claims| {
                    let request = batch::read(self.connection.clone(), digests(&claims));
                    (claims, request)
                },
                |claims, answer| {
                    let arrived = self.unpack(answer, claims.iter().map(|claim| claim.digest));
                    keep(store, claims, &arrived)
                },
            )?;
        }
        let error = OnceLock::new();
        room::in_parallel(large, |digest| {
            if error.get().is_none()
                && let Some(claim) = claim(digest)
            {
                match self.download_large(store, digest) {
                    Ok(stored) => claim.settle(stored),
                    Err(cause) => _ = error.set(cause),
                }
            }
        });
        let outcomes = std::mem::take(&mut *lock(&outcomes));
        error.into_inner().map_or_else(|| Ok(claims::failed(outcomes)), Err)
    }

    /// The duty to fetch a blob, unless it is here or another thread is at it.
    fn claim_absent(
        &self,
        store: &Store,
        digest: Digest,
        outcomes: &Mutex<Vec<(Digest, Outcome)>>,
    ) -> Option<Claim<'_>> {
        let (outcome, claim) = self.downloading.claim(digest);
        lock(outcomes).push((digest, outcome));
        let claim = claim?;
        if store.has(digest) {
            claim.settle(true);
            return None;
        }
        // No size can be negative, and only one blob is empty.
        (1..=i64::MAX as u64).contains(&digest.size).then_some(claim)
    }

    fn download_large(&self, store: &Store, digest: Digest) -> Result<bool> {
        let _turn = self.incoming.turn();
        if !self.connection.is_up() || !has_space(store, digest) {
            return Ok(false);
        }
        if let Some(chunking) = self.connection.capabilities().split
            && self.is_worth_chunking(digest, chunking)
            && self.assemble(store, digest, chunking)?
        {
            return Ok(true);
        }
        let mut incoming = store.incoming(digest)?;
        if !self.read_stream(digest, &mut incoming)? {
            return Ok(false);
        }
        let stored = incoming.finish()?;
        if !stored {
            self.note_damaged(digest);
        }
        Ok(stored)
    }
}

/// Stores those of the claimed blobs that have arrived.
fn keep(store: &Store, claims: Vec<Claim>, arrived: &HashMap<Digest, Bytes>) -> Result<()> {
    for claim in claims {
        if let Some(data) = arrived.get(&claim.digest) {
            let mut incoming = store.incoming(claim.digest)?;
            incoming.write_all(data)?;
            claim.settle(incoming.finish()?);
        }
    }
    Ok(())
}

/// A size is only the word of a result. One that would fill the disk is not tried: if it is true,
/// the build that takes its place reports the full disk.
fn has_space(store: &Store, digest: Digest) -> bool {
    rustix::fs::statvfs(store.folder())
        .ok()
        .filter(|disk| disk.f_blocks > 0)
        .is_none_or(|disk| digest.size <= disk.f_bavail.saturating_mul(disk.f_frsize))
}
