//! The inputs that an action leaves in its output folder without having read them.
//!
//! A project is configured in a copy of its source, which is part of the output. Most
//! files in it are only passed on. They are left out of the result that is kept under the observed key,
//! and each hit takes them from its own inputs, so an edit to one of them does not configure again.

use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, TreeEditor};

use super::input_tree::is_placeholder;
use crate::root::output_parts;

/// Such files and folders, by their paths below the output folder.
pub struct Untouched(Vec<(String, Entry)>);

impl Untouched {
    /// Those in the folder `output` of the input tree `declared`, for an action that has seen the tree `observed`.
    pub fn find(
        store: &Store,
        declared: Digest,
        writable: &[String],
        observed: Digest,
        output: &str,
    ) -> Result<Self> {
        let mut untouched = Vec::new();
        let mut pending = Vec::new();
        for (at, folder) in output_parts(output, writable) {
            if let Some(given) = store.entry_at(declared, folder)? {
                pending.push((at.to_owned(), given, store.entry_at(observed, folder)?));
            }
        }
        while let Some((at, given, seen)) = pending.pop() {
            match (&given, &seen) {
                (_, Some(seen)) if *seen == given => {}
                (Entry::Dir(folder), Some(seen @ Entry::Dir(_))) => {
                    for (name, entry) in &store.directory(*folder)?.entries {
                        pending.push((
                            path::join(&at, name),
                            entry.clone(),
                            store.child(seen, name)?,
                        ));
                    }
                }
                (_, Some(seen)) if !is_placeholder(seen) => {}
                _ => untouched.push((at, given)),
            }
        }
        Ok(Self(untouched))
    }

    /// Their entries.
    pub fn entries(&self) -> Vec<Entry> {
        self.0.iter().map(|(_, entry)| entry.clone()).collect()
    }

    /// The output `tree` without them.
    pub fn take_from(&self, store: &Store, tree: Digest) -> Result<Digest> {
        let mut tree = TreeEditor::open(store, tree);
        self.0.iter().try_for_each(|(at, _)| tree.remove(at).map(drop))?;
        tree.finish()
    }

    /// The reverse of [`Self::take_from`].
    pub fn add_to(&self, store: &Store, tree: Digest) -> Result<Digest> {
        let mut tree = TreeEditor::open(store, tree);
        self.0.iter().try_for_each(|(at, entry)| tree.insert(at, as_output(store, entry)?))?;
        tree.finish()
    }
}

/// `entry` as it would be read back from disk, where no file has a generation.
fn as_output(store: &Store, entry: &Entry) -> Result<Entry> {
    Ok(match *entry {
        Entry::File { digest, executable, mode, .. } => {
            Entry::File { digest, executable, mode, generation: 0 }
        }
        Entry::Dir(folder) => {
            let mut folder = (*store.directory(folder)?).clone();
            for inner in folder.entries.values_mut() {
                *inner = as_output(store, inner)?;
            }
            Entry::Dir(store.put_directory(&folder)?)
        }
        Entry::Symlink(_) => entry.clone(),
    })
}
