//! Puts the layers of an image on top of each other, as an overlay filesystem would.

use std::sync::Arc;

use hbuild_core::{Digest, DigestFunction, Directory, Entry, Error, Result, Store, TaskContext};

use super::manifest::altered;
use crate::archive::{Members, Unpack, damaged, decompress, read_tar};
use crate::toolchain::with_relative_links;

/// A file called this and then a name removes that name from the layers below.
const WHITEOUT: &str = ".wh.";
/// A file called this removes all that they have in its folder.
const OPAQUE: &str = ".wh..wh..opq";

/// The root that `layers` come to. Each is its sha256 and its file, and the lowest comes first.
pub fn stack(
    context: &TaskContext,
    layers: impl Iterator<Item = ([u8; 32], Entry)>,
) -> Result<Entry> {
    let mut root = Entry::Dir(context.store().empty_tree());
    for (sha256, file) in layers {
        // Images with one base share these steps.
        let name = format!("layer {}", const_hex::encode(&sha256[..6]));
        let key = vec!["layer-v1".to_owned(), const_hex::encode(sha256)];
        let task = Unpack::new(name, key, move |context, inputs| apply(context, inputs, sha256));
        root = context.run(Arc::new(task), vec![root, file])?;
    }
    match root {
        Entry::Dir(root) => with_relative_links(context.store(), root).map(Entry::Dir),
        other => Err(Error::host(format!("the layers of an image came to a {}", other.noun()))),
    }
}

/// The first of `inputs`, a tree, with the changes of the second, a layer with this `sha256`.
fn apply(context: &TaskContext, inputs: &[Entry], sha256: [u8; 32]) -> Result<Entry> {
    let &[Entry::Dir(lower), Entry::File { digest, .. }] = inputs else {
        return Err(Error::input("it is not a single file"));
    };
    let store = context.store();
    if store.hash_with(DigestFunction::Sha256, digest)?.hash != sha256 {
        return Err(altered(sha256));
    }
    let mut members = Members::of_layer(context, digest.size, lower);
    read_tar(decompress(store.open_file(digest)?).map_err(damaged)?, &mut members)?;
    overlay(store, Some(lower), members.finish()?).map(Entry::Dir)
}

/// Whiteouts hide only what is below, wherever they came in their archive.
fn overlay(store: &Store, lower: Option<Digest>, upper: Digest) -> Result<Digest> {
    let changes = &store.directory(upper)?.entries;
    let mut entries = match lower.filter(|_| !changes.contains_key(OPAQUE)) {
        Some(lower) => store.directory(lower)?.entries.clone(),
        None => Default::default(),
    };
    for hidden in changes.keys().filter_map(|name| name.strip_prefix(WHITEOUT)) {
        entries.remove(hidden);
    }
    for (name, entry) in changes.iter().filter(|(name, _)| !name.starts_with(WHITEOUT)) {
        let entry = match (entries.get(name), entry) {
            (Some(Entry::Dir(below)), Entry::Dir(above)) => {
                Entry::Dir(overlay(store, Some(*below), *above)?)
            }
            (_, Entry::Dir(above)) => Entry::Dir(overlay(store, None, *above)?),
            (_, other) => other.clone(),
        };
        entries.insert(name.clone(), entry);
    }
    store.put_directory(&Directory::new(entries))
}
