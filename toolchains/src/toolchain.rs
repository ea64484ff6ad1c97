//! The task that makes a root filesystem of layers.

use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Error, Result, Store, Task, TaskContext, TreeEditor, UploadPolicy,
};
use hbuild_sandbox::USER_ID;

/// A task that merges its inputs, which are trees, into a root for actions to run in. The first tree
/// loses the paths in `omit`, so that later ones can replace them.
pub fn toolchain(omit: Vec<String>) -> Arc<dyn Task> {
    Arc::new(Toolchain { omit })
}

struct Toolchain {
    omit: Vec<String>,
}

impl Task for Toolchain {
    fn kind(&self) -> &'static str {
        "toolchain"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(["v1".to_owned()].into_iter().chain(self.omit.clone()).collect())
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn run(&self, context: &TaskContext, layers: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let mut root = TreeEditor::new(store);
        for (number, layer) in (1..).zip(layers) {
            if !matches!(layer, Entry::Dir(_)) {
                let message =
                    format!("layer {number} of the toolchain is a {}, not a folder", layer.noun());
                return Err(Error::input(message));
            }
            root.merge("", layer)
                .map_err(|error| error.context(format_args!("layer {number} of the toolchain")))?;
            if number == 1 {
                self.omit.iter().try_for_each(|at| root.remove(at).map(drop))?;
            }
        }
        let merged = root.finish()?;
        let mut root = TreeEditor::open(store, merged);
        let etc =
            store.resolve(merged, "etc")?.found.map_or_else(|| "etc".to_owned(), |(real, _)| real);
        for (name, content) in [
            ("passwd", format!("builder:x:{USER_ID}:{USER_ID}:builder:/tmp:/bin/sh\n")),
            ("group", format!("builder:x:{USER_ID}:\n")),
            ("hosts", "127.0.0.1 localhost hbuild\n::1 localhost\n".to_owned()),
        ] {
            let at = path::join(&etc, name);
            if store.entry_at(merged, &at)?.is_none() {
                root.merge(&at, &Entry::file(store.put_bytes(content.as_bytes())?, false))?;
            }
        }
        with_relative_links(store, root.finish()?).map(Entry::Dir)
    }
}

/// `root` with each absolute symlink made relative. This must follow any merge, as only then is it
/// known which folder a link really lies in.
pub fn with_relative_links(store: &Store, root: Digest) -> Result<Digest> {
    let mut editor = TreeEditor::open(store, root);
    store.walk(root, &mut |at, entry| match entry {
        Entry::Symlink(target) if target.starts_with('/') => {
            // An inner `..` stays, since what comes before it may be a link.
            let target: Vec<_> =
                path::components(target).skip_while(|name| *name == "..").collect();
            let way = path::relative(path::split(at).0, &target.join("/"));
            editor.insert(at, Entry::Symlink(if way.is_empty() { ".".to_owned() } else { way }))
        }
        _ => Ok(()),
    })?;
    editor.finish()
}
