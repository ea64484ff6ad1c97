//! Reference counts for the pieces of unfinished uploads.
//!
//! Such a piece is tentative until anything else uses it. It is removed when the last upload that
//! pins it has failed.

use std::collections::hash_map::{Entry as Slot, HashMap};
use std::sync::Mutex;

use tonic::Result;

use super::{Piece, Store};
use crate::digest::Key;
use crate::sync::lock;

/// How many uploads pin each piece.
pub type Pins = Mutex<HashMap<Key, u32>>;

impl Store {
    /// Stores a piece of an unfinished upload. If that succeeds, call [`Self::unpin`] in the end.
    pub fn put_pinned(&self, piece: Piece) -> Result<()> {
        let key = piece.key;
        *lock(&self.pins).entry(key).or_default() += 1;
        let put = || {
            // Keeping another upload's copy would count as a use of it.
            let row = match self.entry(&key)? {
                Some(entry) if entry.tentative => Some(self.row(piece)),
                _ => self.prepare(piece)?,
            };
            let Some(mut row) = row else { return Ok(()) };
            row.entry.tentative = true;
            self.commit(vec![row])
        };
        put().inspect_err(|_| self.unpin(&key))
    }

    pub fn unpin(&self, key: &Key) {
        if let Slot::Occupied(mut count) = lock(&self.pins).entry(*key) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
                // The failure is logged, and the piece left to eviction.
                _ = self.remove_if(key, |entry| entry.tentative);
            }
        }
    }
}
