//! The task that makes a root filesystem of layers.

use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Error, Result, Store, Task, TaskContext, TreeEditor, UploadPolicy,
};
use hbuild_sandbox::USER_ID;

use crate::gpu_layout;

/// A task that merges its inputs, which are trees, into a root for actions to run in. The first tree
/// loses the paths in `omit`, so that later ones can replace them.
pub fn toolchain(omit: Vec<String>) -> Arc<dyn Task> {
    Arc::new(Toolchain { omit, has_gpu_layout: false })
}

/// As [`toolchain`], and any ROCm or CUDA among the layers is given its usual place.
pub fn gpu_toolchain() -> Arc<dyn Task> {
    Arc::new(Toolchain { omit: Vec::new(), has_gpu_layout: true })
}

struct Toolchain {
    omit: Vec<String>,
    has_gpu_layout: bool,
}

impl Task for Toolchain {
    fn kind(&self) -> &'static str {
        "toolchain"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        let version = if self.has_gpu_layout { "gpu-v1" } else { "v1" };
        Ok([version.to_owned()].into_iter().chain(self.omit.clone()).collect())
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn run(&self, context: &TaskContext, layers: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let mut layers = folders(layers)?;
        if self.has_gpu_layout {
            layers = gpu_layout::prepare_layers(store, layers)?;
        }
        let mut root = TreeEditor::new(store);
        for (number, layer) in (1..).zip(layers) {
            root.merge("", &Entry::Dir(layer))
                .map_err(|error| error.context(format_args!("layer {number} of the toolchain")))?;
            if number == 1 {
                self.omit.iter().try_for_each(|at| root.remove(at).map(drop))?;
            }
        }
        let mut merged = root.finish()?;
        if self.has_gpu_layout {
            merged = gpu_layout::add_usual_names(store, merged)?;
        }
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

/// The trees of `layers`, each of which must be a folder.
pub fn folders(layers: &[Entry]) -> Result<Vec<Digest>> {
    let folder = |(number, layer): (usize, &Entry)| match layer {
        Entry::Dir(tree) => Ok(*tree),
        _ => Err(Error::input(format!(
            "layer {number} of the toolchain is a {}, not a folder",
            layer.noun()
        ))),
    };
    (1..).zip(layers).map(folder).collect()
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
