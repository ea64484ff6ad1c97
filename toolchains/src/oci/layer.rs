//! Puts the layers of an image on top of each other, as an overlay filesystem would.

use std::sync::Arc;

use hbuild_core::{
    Digest, DigestFunction, Directory, Entry, Error, Result, Store, Task, TaskContext, UploadPolicy,
};

use super::manifest::altered;
use crate::archive::{Members, damaged, decompress, read_tar};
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
        root = context.run(Arc::new(Apply { sha256 }), vec![root, file])?;
    }
    match root {
        Entry::Dir(root) => with_relative_links(context.store(), root).map(Entry::Dir),
        other => Err(Error::host(format!("the layers of an image came to a {}", other.noun()))),
    }
}

/// Yields its first input, a tree, with the changes of its second. Images with one base share
/// these steps.
struct Apply {
    sha256: [u8; 32],
}

impl Task for Apply {
    fn kind(&self) -> &'static str {
        "unpack"
    }

    fn subject(&self) -> String {
        format!("layer {}", const_hex::encode(&self.sha256[..6]))
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["layer-v1".to_owned(), const_hex::encode(self.sha256)])
    }

    /// The remote cache gets the layer itself, which is smaller than its files.
    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Never
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        self.apply(context, inputs)
            .map_err(|error| error.context(format_args!("cannot unpack {}", self.subject())))
    }
}

impl Apply {
    fn apply(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let &[Entry::Dir(lower), Entry::File { digest, .. }] = inputs else {
            return Err(Error::input("it is not a single file"));
        };
        let store = context.store();
        let mut hasher = DigestFunction::Sha256.hasher();
        store.copy_to(digest, &mut hasher)?;
        if hasher.finish().hash != self.sha256 {
            return Err(altered(self.sha256));
        }
        let mut members = Members::of_layer(context, digest.size, lower);
        read_tar(decompress(store.open_file(digest)?).map_err(damaged)?, &mut members)?;
        overlay(store, Some(lower), members.finish()?).map(Entry::Dir)
    }
}

/// Whiteouts hide only what is below, wherever they came in their archive.
fn overlay(store: &Store, lower: Option<Digest>, upper: Digest) -> Result<Digest> {
    let changes = &store.directory(upper)?.entries;
    let mut entries = match lower.filter(|_| !changes.contains_key(OPAQUE)) {
        Some(lower) => store.directory(lower)?.entries.clone(),
        None => Default::default(),
    };
    changes
        .keys()
        .filter_map(|name| name.strip_prefix(WHITEOUT))
        .for_each(|name| _ = entries.remove(name));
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
