//! Reads and stores the folders of trees.

use std::collections::HashMap;
use std::sync::Arc;

use super::Store;
use crate::tree::{Resolution, path, resolve};
use crate::{Digest, Directory, Entry, Result, lock};

/// How many entries of decoded folders are kept in memory.
const CACHED_ENTRIES: usize = 200_000;

#[derive(Default)]
pub struct DirectoryCache {
    decoded: HashMap<Digest, Arc<Directory>>,
    entries: usize,
}

impl Store {
    /// Stores one folder of a tree.
    pub fn put_directory(&self, directory: &Directory) -> Result<Digest> {
        self.put_bytes(&directory.encode())
    }

    /// The tree with nothing in it, which every store holds.
    pub fn empty_tree(&self) -> Digest {
        self.function.hash(&[])
    }

    /// Reads one folder of a tree. One that is not here counts as damage.
    pub fn directory(&self, digest: Digest) -> Result<Arc<Directory>> {
        if let Some(directory) = lock(&self.directories).decoded.get(&digest) {
            return Ok(directory.clone());
        }
        let directory = Directory::decode(&self.read(digest)?);
        let directory = Arc::new(directory.ok_or_else(|| self.damaged(digest))?);
        let mut cache = lock(&self.directories);
        cache.entries += directory.entries.len() + 1;
        if cache.entries > CACHED_ENTRIES {
            *cache = DirectoryCache::default();
        }
        cache.decoded.insert(digest, directory.clone());
        Ok(directory)
    }

    /// Resolves `target` in `tree`, which stands for the root.
    pub fn resolve(&self, tree: Digest, target: &str) -> Result<Resolution> {
        resolve(Entry::Dir(tree), target, |folder, _, name| self.child(folder, name))
    }

    /// What is at `target` in `tree`, following no symlink.
    pub fn entry_at(&self, tree: Digest, target: &str) -> Result<Option<Entry>> {
        let mut entry = Entry::Dir(tree);
        for name in path::components(target) {
            let Some(next) = self.child(&entry, name)? else { return Ok(None) };
            entry = next;
        }
        Ok(Some(entry))
    }

    /// Visits everything in `tree` by relative path, in name order, each folder before its content.
    pub fn walk(
        &self,
        tree: Digest,
        visit: &mut dyn FnMut(&str, &Entry) -> Result<()>,
    ) -> Result<()> {
        self.walk_below("", tree, visit)
    }

    fn walk_below(
        &self,
        prefix: &str,
        tree: Digest,
        visit: &mut dyn FnMut(&str, &Entry) -> Result<()>,
    ) -> Result<()> {
        for (name, entry) in &self.directory(tree)?.entries {
            let here = format!("{prefix}{name}");
            visit(&here, entry)?;
            if let Entry::Dir(inner) = entry {
                self.walk_below(&(here + "/"), *inner, visit)?;
            }
        }
        Ok(())
    }

    /// What is called `name` in `folder`, if that is a folder.
    pub fn child(&self, folder: &Entry, name: &str) -> Result<Option<Entry>> {
        let Entry::Dir(digest) = folder else { return Ok(None) };
        Ok(self.directory(*digest)?.entries.get(name).cloned())
    }

    /// `entry`, where each file and folder has the mode of its namesake in `model`, if it has one.
    pub fn with_modes_of(&self, entry: &Entry, model: &Entry) -> Result<Entry> {
        Ok(match (entry, model) {
            (&Entry::File { digest, generation, .. }, &Entry::File { executable, mode, .. }) => {
                Entry::File { digest, executable, mode, generation }
            }
            (Entry::Dir(tree), Entry::Dir(model)) if tree != model => {
                let model = self.directory(*model)?;
                let mut folder = Directory::clone(&*self.directory(*tree)?);
                folder.mode = model.mode;
                for (name, child) in &mut folder.entries {
                    if let Some(namesake) = model.entries.get(name) {
                        *child = self.with_modes_of(child, namesake)?;
                    }
                }
                Entry::Dir(self.put_directory(&folder)?)
            }
            _ => entry.clone(),
        })
    }
}
