//! Uploading: which blobs must go, and which way.

use std::convert::Infallible;

use hbuild_core::{Digest, Store};

use super::claims::{self, Claim};
use super::{Blobs, batch, distinct, room};
use crate::warnings::Topic;

impl Blobs {
    /// Gives the blobs that the server may still lack.
    pub fn upload(&self, store: &Store, blobs: &[Digest]) -> Vec<Digest> {
        let blobs = distinct(blobs, store.function());
        if !self.connection.is_writable() || !self.connection.is_up() {
            return blobs;
        }
        let (mut outcomes, mut claims) = (Vec::new(), Vec::new());
        for digest in blobs {
            let (outcome, claim) = self.uploading.claim(digest);
            outcomes.push((digest, outcome));
            claims.extend(claim.filter(|_| self.is_within_limit(digest)));
        }
        let capabilities = self.connection.capabilities();
        let (small, large): (Vec<_>, Vec<_>) = (self.keep_missing(claims).into_iter())
            .partition(|claim| batch::fits(claim.digest, &capabilities));
        let Ok(()) = self.outgoing.pipeline(
            batch::group(small.into_iter(), |claim| claim.digest, &capabilities),
            |claims| {
                let read = |claim: &Claim| Some((claim.digest, store.read(claim.digest).ok()?));
                let blobs = claims.iter().filter(|_| self.connection.is_up()).filter_map(read);
                let sending = batch::update(self.connection.clone(), blobs.collect());
                (claims, sending)
            },
            |claims, taken| {
                let taken = claims.into_iter().filter(|claim| taken.contains(&claim.digest));
                taken.for_each(|claim| self.settle_sent(claim));
                Ok::<_, Infallible>(())
            },
        );
        room::in_parallel(large, |claim| {
            if self.upload_large(store, claim.digest) {
                self.settle_sent(claim);
            }
        });
        claims::failed(outcomes)
    }

    pub(super) fn is_within_limit(&self, digest: Digest) -> bool {
        let (size, limit) = (digest.size, self.connection.capabilities().largest_blob);
        if size > limit {
            let predicate = format!(
                "takes no blob above {limit} bytes, so one of {size} bytes is not uploaded"
            );
            self.connection.warnings.once(Topic::TooLarge, &predicate);
        }
        size <= limit
    }

    /// Settles the claims of blobs that need not be sent, and gives the others.
    fn keep_missing<'a>(&self, mut claims: Vec<Claim<'a>>) -> Vec<Claim<'a>> {
        let digests: Vec<_> = claims.iter().map(|claim| claim.digest).collect();
        let asking = batch::find_missing(&self.connection, &digests);
        let Ok(missing) = self.connection.executor.wait(asking) else { return Vec::new() };
        claims
            .extract_if(.., |claim| {
                !missing.contains(&claim.digest) && !self.is_damaged(claim.digest)
            })
            .for_each(|claim| claim.settle(true));
        claims
    }

    fn upload_large(&self, store: &Store, digest: Digest) -> bool {
        let _turn = self.outgoing.turn();
        // A repair goes whole, as the server's chunks may be what is damaged.
        let chunking = (self.connection.capabilities().splice).filter(|&chunking| {
            self.is_worth_chunking(digest, chunking) && !self.is_damaged(digest)
        });
        self.connection.is_up()
            && (chunking.is_some_and(|chunking| self.splice(store, digest, chunking))
                || self.write_stream(digest, || Ok(store.reader(digest)?)))
    }

    fn settle_sent(&self, claim: Claim<'_>) {
        self.note_sent(claim.digest);
        claim.settle(true);
    }
}
