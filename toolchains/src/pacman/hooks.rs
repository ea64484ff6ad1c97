//! Makes the files that Arch's hooks would: the loader's cache, and `/etc/os-release`.

use hbuild_core::{Digest, Entry, Result, Store, TreeEditor};

use crate::loader_cache::with_loader_cache;

/// `root` with those files.
pub fn run(store: &Store, root: Digest) -> Result<Digest> {
    let mut editor = TreeEditor::open(store, root);
    let exists = |at| store.resolve(root, at).map(|it| it.found.is_some());
    if exists("usr/lib/os-release")? && !exists("etc/os-release")? {
        editor.insert("etc/os-release", Entry::Symlink("../usr/lib/os-release".to_owned()))?;
    }
    with_loader_cache(store, editor.finish()?, &[])
}
