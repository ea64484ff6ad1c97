//! Shares the lists of paths that nested commands have used.
//!
//! They are only guesses at an input tree, so they need no signature: a wrong one costs a lookup.

use prost::Message;

use super::{RemoteCache, note_on};
use crate::action::Command;
use crate::store::HINTS;
use crate::{Digest, Result, Store, reapi};

/// The action whose result names the lists of `family`, the latest first.
pub fn place(family: Digest) -> Command {
    note_on(family, &["paths"])
}

impl Store {
    /// The lists of paths that the remote cache knows for `family`. It downloads them.
    pub(crate) fn remote_hints(&self, family: Digest) -> Result<Vec<Digest>> {
        let Some(remote) = &self.remote else { return Ok(Vec::new()) };
        let lists = read(self, &*remote.cache, family);
        // One that did not arrive cannot be read, and is passed over then.
        self.fetch_messages(&lists)?;
        Ok(lists)
    }
}

/// The result that adds `new` to the cache's lists for `family`, unless it has them.
pub fn extended(
    store: &Store,
    cache: &dyn RemoteCache,
    family: Digest,
    new: &[Digest],
) -> Option<Vec<u8>> {
    let old = read(store, cache, family);
    let mut lists: Vec<_> = new.iter().filter(|list| !old.contains(list)).collect();
    lists.sort();
    lists.dedup();
    if lists.is_empty() {
        return None;
    }
    let file = |(number, list): (usize, &Digest)| reapi::OutputFile {
        path: format!("{number:02}"),
        digest: Some((*list).into()),
        ..Default::default()
    };
    let output_files = lists.into_iter().chain(&old).take(HINTS).enumerate().map(file).collect();
    Some(reapi::ActionResult { output_files, ..Default::default() }.encode_to_vec())
}

fn read(store: &Store, cache: &dyn RemoteCache, family: Digest) -> Vec<Digest> {
    let message = cache.result(place(family).key(store, store.empty_tree())).unwrap_or_default();
    let files = reapi::ActionResult::decode(&message[..]).unwrap_or_default().output_files;
    files.into_iter().filter_map(|file| reapi::digest(file.digest)).take(HINTS).collect()
}
