//! Who is moving which blob, so that racing threads do not move it twice.
//!
//! A thread waits for another's claim only when it holds none itself.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, OnceLock};

use hbuild_core::Digest;

use crate::blocking::lock;

/// Whether a blob was moved, once that is known.
pub type Outcome = Arc<OnceLock<bool>>;

#[derive(Default)]
pub struct Claims(Mutex<HashMap<Digest, Outcome>>);

impl Claims {
    /// The outcome of moving a blob, and the duty to do it unless another thread has that.
    pub fn claim(&self, digest: Digest) -> (Outcome, Option<Claim<'_>>) {
        match lock(&self.0).entry(digest) {
            Entry::Occupied(entry) => (entry.get().clone(), None),
            Entry::Vacant(entry) => {
                let outcome = entry.insert(Outcome::default()).clone();
                (outcome, Some(Claim { claims: self, digest, moved: false }))
            }
        }
    }
}

/// The duty to move a blob. Dropping it reports a failure.
pub struct Claim<'a> {
    claims: &'a Claims,
    pub digest: Digest,
    moved: bool,
}

impl Claim<'_> {
    pub fn settle(mut self, moved: bool) {
        self.moved = moved;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(outcome) = lock(&self.claims.0).remove(&self.digest) {
            outcome.get_or_init(|| self.moved);
        }
    }
}

/// Waits for all outcomes, and gives the blobs that were not moved.
pub fn failed(outcomes: Vec<(Digest, Outcome)>) -> Vec<Digest> {
    outcomes.into_iter().filter(|(_, outcome)| !outcome.wait()).map(|(digest, _)| digest).collect()
}
