//! Gives a vendor's ROCm or CUDA its usual place in a toolchain, `/opt/rocm` or `/usr/local/cuda`,
//! where the rules look for it. An archive has no place of its own, and an image may have only a
//! folder with a version in its name.

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Result, Store, TreeEditor};

use crate::listing::listing;
use crate::loader_cache::with_loader_cache;

/// A vendor's tools.
struct Kit {
    home: &'static str,
    /// What marks a folder as an installation of it.
    program: &'static str,
    /// A folder that it has too, and that no system has at its top.
    folder: &'static str,
}

const ROCM: Kit = Kit { home: "opt/rocm", program: "bin/hipcc", folder: "lib/llvm" };
const CUDA: Kit = Kit { home: "usr/local/cuda", program: "bin/nvcc", folder: "nvvm" };

/// CMake's modules that check `CMAKE_CUDA_ARCHITECTURES`, in its older and its newer versions.
const CMAKE_CHECKS: [&str; 2] =
    ["CMakeDetermineCUDACompiler.cmake", "Internal/CMakeCUDAArchitecturesValidate.cmake"];

/// Moves each layer that is itself an installation to its home. If there is CUDA, CMake is made to
/// accept all its targets. That is done in each layer, so that two with the same CMake still agree.
pub fn prepare_layers(store: &Store, layers: Vec<Digest>) -> Result<Vec<Digest>> {
    let layers = layers.into_iter().map(|layer| moved_home(store, layer));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    let mut has_cuda = false;
    for &layer in &layers {
        has_cuda |= exists(store, layer, "usr/bin/nvcc")?
            || exists(store, layer, "opt/cuda/bin/nvcc")?
            || exists(store, layer, &path::join(CUDA.home, CUDA.program))?
            || !versions(store, layer, &CUDA)?.is_empty();
    }
    if !has_cuda {
        return Ok(layers);
    }
    layers.into_iter().map(|layer| with_family_targets(store, layer)).collect()
}

/// Does what a vendor's installer would: it adds the links whose names are free, and runs ldconfig.
pub fn add_usual_names(store: &Store, mut root: Digest) -> Result<Digest> {
    for kit in [ROCM, CUDA] {
        // Between several versions, the user must choose.
        if let [version] = &versions(store, root, &kit)?[..] {
            root = with_link(store, root, kit.home, version)?;
        }
    }
    // Debian's ROCm is in /usr, where all is found anyway.
    let libraries = store.resolve(root, "opt/rocm/lib")?.found;
    if !libraries.is_some_and(|(real, _)| real.trim_start_matches('/').starts_with("opt/")) {
        return Ok(root);
    }
    if exists(store, root, "opt/rocm/lib/llvm/bin")? {
        root = with_link(store, root, "opt/rocm/llvm", "lib/llvm")?;
    }
    // On `LD_LIBRARY_PATH`, ROCm's libraries would hide a project's own builds of them from its tests.
    with_loader_cache(store, root, &["/opt/rocm/lib"])
}

fn exists(store: &Store, tree: Digest, at: &str) -> Result<bool> {
    Ok(store.resolve(tree, at)?.found.is_some())
}

fn moved_home(store: &Store, layer: Digest) -> Result<Digest> {
    // A system's `bin` is a link, or holds a shell.
    let has = |at: &str| store.entry_at(layer, at).map(|entry| entry.is_some());
    for kit in [ROCM, CUDA] {
        if has(kit.program)? && has(kit.folder)? && !has("bin/sh")? {
            let mut rest = TreeEditor::open(store, layer);
            let mut moved = TreeEditor::new(store);
            // These are other layers' files, if several have been merged into this one.
            for name in ["opt", "usr"] {
                rest.remove(name)?.map(|folder| moved.insert(name, folder)).transpose()?;
            }
            moved.merge(kit.home, &Entry::Dir(rest.finish()?))?;
            return moved.finish();
        }
    }
    Ok(layer)
}

/// The names of the installations beside the kit's home, such as `rocm-7.1.1`.
fn versions(store: &Store, root: Digest, kit: &Kit) -> Result<Vec<String>> {
    let (parent, name) = path::split(kit.home);
    let start = format!("{name}-");
    let mut found = Vec::new();
    for (name, entry) in listing(store, root, parent)? {
        if let Entry::Dir(folder) = entry
            && name.starts_with(&start)
            && store.entry_at(folder, kit.program)?.is_some()
        {
            found.push(name);
        }
    }
    Ok(found)
}

fn with_link(store: &Store, root: Digest, at: &str, target: &str) -> Result<Digest> {
    let (folder, name) = path::split(at);
    let mut editor = TreeEditor::open(store, root);
    if let Some((folder, Entry::Dir(_))) = store.resolve(root, folder)?.found {
        let at = path::join(&folder, name);
        if editor.get(&at)?.is_none() {
            editor.insert(&at, Entry::Symlink(target.to_owned()))?;
        }
    }
    editor.finish()
}

/// CMake passes each CUDA target on to nvcc as it is. But its older versions first check them against a
/// pattern that lacks the `f` of families such as `100f`. CMake 4 is no way out, as it refuses old projects.
fn with_family_targets(store: &Store, layer: Digest) -> Result<Digest> {
    let mut editor = TreeEditor::open(store, layer);
    let shared = listing(store, layer, "usr/share")?;
    for (cmake, _) in shared.iter().filter(|(name, _)| name.starts_with("cmake")) {
        for module in CMAKE_CHECKS {
            let found = store.resolve(layer, &format!("usr/share/{cmake}/Modules/{module}"))?.found;
            let Some((at, Entry::File { digest, executable, .. })) = found else { continue };
            let Ok(old) = String::from_utf8(store.read(digest)?) else { continue };
            let new = ["[0-9]+a?(-real", "[0-9]+(-real"]
                .iter()
                .fold(old.clone(), |text, pattern| text.replace(pattern, "[0-9]+[af]?(-real"));
            if new != old {
                editor.insert(&at, Entry::file(store.put_bytes(new.as_bytes())?, executable))?;
            }
        }
    }
    editor.finish()
}
