//! The pieces of unfinished uploads.
//!
//! Such a piece is tentative until anything else uses it. It goes when the last upload that holds
//! it has failed.

use std::collections::hash_map::{Entry as Slot, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tonic::Result;

use super::entry::Entry;
use super::{Piece, Store};
use crate::digest::Key;

/// How many uploads hold each piece.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<Key, u32>>);

impl Holds {
    fn lock(&self) -> MutexGuard<'_, HashMap<Key, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Stores a piece of an unfinished upload. If that succeeds, call [`Self::let_go`] in the end.
    pub fn hold(&self, piece: Piece) -> Result<()> {
        let key = piece.key;
        *self.holds.lock().entry(key).or_default() += 1;
        let put = || {
            // Keeping another upload's copy would count as a use of it.
            let row = match self.entry(&key)? {
                Some(entry) if entry.tentative => Some(self.row(piece)),
                _ => self.prepare(piece)?,
            };
            let Some((key, entry, bytes)) = row else { return Ok(()) };
            self.commit(vec![(key, Entry { tentative: true, ..entry }, bytes)])
        };
        put().inspect_err(|_| self.let_go(&key))
    }

    pub fn let_go(&self, key: &Key) {
        if let Slot::Occupied(mut count) = self.holds.lock().entry(*key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                // The failure is logged, and the piece left to eviction.
                _ = self.remove_if(key, |entry| entry.tentative);
            }
        }
    }
}
