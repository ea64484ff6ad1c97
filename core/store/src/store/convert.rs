//! Names the store's content by another function than its own.

use std::collections::HashMap;
use std::path::Path;

use super::Store;
use crate::{Digest, DigestFunction, Directory, Entry, Result};

const BLAKE3: DigestFunction = DigestFunction::Blake3;

impl Store {
    /// The digest that `tree`, which must be here, has under BLAKE3.
    pub fn blake3_of_tree(&self, tree: Digest) -> Result<Digest> {
        if self.function == BLAKE3 {
            return Ok(tree);
        }
        // It is remembered like a file that never changes. Real files have absolute paths.
        let name = format!("{}:{tree}", self.function.name());
        if let Some(known) = self.index.stamped(BLAKE3, Path::new(&name), b"")? {
            return Ok(known);
        }
        let converted = self.convert(tree, &mut HashMap::new())?;
        self.index.put_stamp(BLAKE3, Path::new(&name), b"", converted)?;
        Ok(converted)
    }

    /// The digest that the blob `digest` has under `function`. Only for another function than the
    /// store's must it be here.
    pub fn hash_with(&self, function: DigestFunction, digest: Digest) -> Result<Digest> {
        if self.function == function {
            return Ok(digest);
        }
        let mut hasher = function.hasher();
        self.copy_to(digest, &mut hasher)?;
        Ok(hasher.finish())
    }

    fn convert(&self, tree: Digest, done: &mut HashMap<Digest, Digest>) -> Result<Digest> {
        if let Some(converted) = done.get(&tree) {
            return Ok(*converted);
        }
        let mut folder = Directory::clone(&*self.directory(tree)?);
        for entry in folder.entries.values_mut() {
            match entry {
                Entry::Dir(inner) => *inner = self.convert(*inner, done)?,
                Entry::File { digest, .. } => *digest = self.hash_with(BLAKE3, *digest)?,
                Entry::Symlink(_) => {}
            }
        }
        Ok(*done.entry(tree).or_insert(BLAKE3.hash(&folder.encode())))
    }
}
