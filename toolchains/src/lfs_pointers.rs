//! Finds the Git LFS pointers in a stored tree.

use hbuild_core::lfs::{ATTRIBUTES, Pointer, is_tracked};
use hbuild_core::{Digest, Entry, Result, Store};

/// A pointer in a tree.
pub struct PointerFile {
    /// Where it is.
    pub path: String,
    /// What it says.
    pub pointer: Pointer,
    /// Whether the real file can be run.
    pub executable: bool,
}

/// The pointers in `tree` that stand for files of Git LFS.
pub fn find(store: &Store, tree: Digest) -> Result<Vec<PointerFile>> {
    let mut small = Vec::new();
    let mut has_attributes = false;
    store.walk(tree, &mut |path, entry| {
        has_attributes |= path.ends_with(ATTRIBUTES);
        if let Entry::File { digest, executable, .. } = *entry
            && Pointer::SIZES.contains(&digest.size)
        {
            small.push((path.to_owned(), digest, executable));
        }
        Ok(())
    })?;
    let mut pointers = Vec::new();
    for (path, digest, executable) in small.into_iter().filter(|_| has_attributes) {
        if let Some(pointer) = Pointer::parse(&store.read(digest)?)
            && is_tracked(&path, |file| read(store, tree, file))?
        {
            pointers.push(PointerFile { path, pointer, executable });
        }
    }
    Ok(pointers)
}

/// The content of the file at `path` in `tree`, if there is one.
pub fn read(store: &Store, tree: Digest, path: &str) -> Result<Option<Vec<u8>>> {
    match store.entry_at(tree, path)? {
        Some(Entry::File { digest, .. }) => store.read(digest).map(Some),
        _ => Ok(None),
    }
}
