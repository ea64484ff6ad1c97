//! The messages that describe an action, kept in the row of its result.
//!
//! A small action has a dozen that no other shares, and a file for each would cost more than its
//! lookup. They become blobs when its key is first read, as `why` does.

use std::sync::Arc;

use prost::Message;

use super::{Store, lock};
use crate::{Digest, Directory, Entry, Result};

/// Larger messages are mostly a toolchain's folders, which actions share.
const MOST_PACKED: usize = 8 << 10;

/// Messages that are not in the store yet. Each comes after those that it names.
#[derive(Default)]
pub struct Draft(Vec<(Digest, Vec<u8>)>);

/// The end of a row. No `ActionResult` has this field, so a row is still one.
#[derive(Message)]
struct Packed {
    #[prost(bytes, repeated, tag = "1000")]
    messages: Vec<Vec<u8>>,
}

/// Lets a draft's folders be read, until dropped. Unless its action [has a result](Self::filed) by
/// then, it is written out, so that the failure can be explained.
pub struct Shown {
    store: Arc<Store>,
    draft: Arc<Draft>,
    is_filed: bool,
}

impl Draft {
    /// That of an action whose messages are blobs.
    pub const NONE: Self = Self(Vec::new());

    pub fn add(&mut self, store: &Store, message: Vec<u8>) -> Digest {
        let digest = store.function.hash(&message);
        self.0.push((digest, message));
        digest
    }

    pub fn write_out(&self, store: &Store) -> Result<()> {
        self.0.iter().try_for_each(|(_, message)| store.put_bytes(message).map(drop))
    }

    /// The row for `result`. A draft that is too large for it is written out.
    pub fn pack(&self, store: &Store, result: &[u8]) -> Result<Vec<u8>> {
        let messages = self.0.iter().map(|(_, message)| message);
        if messages.clone().map(Vec::len).sum::<usize>() > MOST_PACKED {
            return self.write_out(store).map(|()| result.to_vec());
        }
        Ok([result, &Packed { messages: messages.cloned().collect() }.encode_to_vec()].concat())
    }
}

impl Shown {
    pub fn new(store: Arc<Store>, draft: Arc<Draft>) -> Self {
        lock(&store.drafts).push(draft.clone());
        Self { store, draft, is_filed: false }
    }

    pub fn filed(mut self) {
        self.is_filed = true;
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        if !self.is_filed {
            // Without them, `why` names only the action.
            let _ = self.draft.write_out(&self.store);
        }
        lock(&self.store.drafts).retain(|draft| !Arc::ptr_eq(draft, &self.draft));
    }
}

impl Store {
    /// A message of a draft that is shown.
    pub(crate) fn shown(&self, digest: Digest) -> Option<Vec<u8>> {
        let drafts = lock(&self.drafts);
        let mut messages = drafts.iter().flat_map(|draft| &draft.0);
        messages.find(|(own, _)| *own == digest).map(|(_, message)| message.clone())
    }

    /// Makes blobs of the messages in the row of the action `key`, if there are any.
    pub(super) fn unpack(&self, key: Digest) -> Result<()> {
        let Some((row, _)) = self.index.row(self.function, key)? else { return Ok(()) };
        split(&row).1.iter().try_for_each(|message| self.put_bytes(message).map(drop))
    }
}

/// The result in a row, and the messages after it.
pub(super) fn split(row: &[u8]) -> (&[u8], Vec<Vec<u8>>) {
    let packed = Packed::decode(row).unwrap_or_default();
    (&row[..row.len().saturating_sub(packed.encoded_len())], packed.messages)
}

/// The folders that the messages in a row name.
pub(super) fn folders_named(row: &[u8]) -> Vec<Digest> {
    let folders = split(row).1.into_iter().filter_map(|message| Directory::decode(&message));
    let entries = folders.flat_map(|folder| folder.entries.into_values());
    entries.filter(|entry| matches!(entry, Entry::Dir(_))).filter_map(|it| it.digest()).collect()
}
