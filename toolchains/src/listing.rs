//! Lists a folder of a tree.

use hbuild_core::{Digest, Entry, Result, Store};

/// What is in the folder that `at` leads to, by name. Anything else counts as an empty folder.
pub fn listing(store: &Store, tree: Digest, at: &str) -> Result<Vec<(String, Entry)>> {
    let Some((_, Entry::Dir(folder))) = store.resolve(tree, at)?.found else {
        return Ok(Vec::new());
    };
    let entries = &store.directory(folder)?.entries;
    Ok(entries.iter().map(|(name, entry)| (name.clone(), entry.clone())).collect())
}
