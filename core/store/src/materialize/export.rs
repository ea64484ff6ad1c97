//! Copies outputs to the user's folders.

use std::path::Path;

use super::{Audience, write_tree};
use crate::files::{hides_writes, lock_folder};
use crate::stamps::FolderStamps;
use crate::{Digest, Entry, Result, Scratch, Store, text};

/// Whether the output `folder` is as [`export`] left it.
pub fn is_intact(store: &Store, folder: &Path, stamps: &FolderStamps) -> bool {
    store.leases.note_output(folder);
    stamps.hold(folder, store.function)
}

/// Makes `folder` a copy of `tree`, unless it still is one. Gives the stamps that show later
/// whether the copy is intact, where stamps can.
pub fn export(store: &Store, tree: Digest, folder: &Path) -> Result<Option<FolderStamps>> {
    store.leases.note_output(folder);
    if let Ok(found) = FolderStamps::of(folder, store.function)
        && store.index.stamped(store.function, folder, &found.stamps.hash)? == Some(tree)
    {
        if !hides_writes(folder) {
            return Ok(Some(found));
        } else if holds_files_of(store, folder, tree) {
            return Ok(None);
        }
    }
    let parent = folder.parent().unwrap_or(folder);
    if !parent.is_dir() {
        fs_err::create_dir_all(parent)?;
    }
    let _alone = lock_folder(parent)?;
    // No target has a colon in its name.
    let [new, old] = [".hbuild:new", ".hbuild:old"].map(|it| Scratch::reclaim(parent.join(it)));
    write_tree(store, &Entry::Dir(tree), new.path(), Audience::User)?;
    if folder.symlink_metadata().is_ok() {
        fs_err::rename(folder, old.path())?;
    }
    let found = FolderStamps::of_renamed(new.path(), folder, store.function)?;
    store.index.put_stamp(store.function, folder, &found.stamps.hash, tree)?;
    Ok(Some(found).filter(|_| !hides_writes(folder)))
}

/// Reads each file of `tree` in `folder`, and tells whether all have their content.
fn holds_files_of(store: &Store, folder: &Path, tree: Digest) -> bool {
    let mut are_equal = true;
    let compared = store.walk(tree, &mut |at, entry| {
        if are_equal && let Entry::File { digest, .. } = entry {
            let file = fs_err::File::open(folder.join(text::decode(at)))?;
            are_equal = store.function.hash_reader(file)? == *digest;
        }
        Ok(())
    });
    compared.is_ok() && are_equal
}
