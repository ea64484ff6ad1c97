//! Takes from a workspace all that one target needs of it, and nothing else.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use hbuild_core::{Ignore, IgnoreFiles, Op, Result, Store, import, text};
use hbuild_starlark_rules::{BuildOptions, Label, Services, analyze_one, prelude};
use hbuild_toolchains::{Fetcher, Lock};

use super::LOCK_FILE;
use crate::package::Packaging;
use crate::provenance::{Files, Recipe, Seen};

/// The recipe of `target` in the workspace at `root`. `offload` tells whether compiler calls are
/// split and cached.
pub fn capture(
    store: &Store,
    root: &Path,
    target: &Label,
    options: &BuildOptions,
    offload: bool,
) -> Result<Recipe> {
    let lock = Arc::new(Lock::load(&root.join(LOCK_FILE))?);
    // Nothing of this graph runs, so nothing is fetched.
    let fetcher = Fetcher::new(Default::default());
    let services = Services { fetcher, lock: lock.clone(), packager: &Packaging };
    let (analysis, footprint) =
        analyze_one(root, target, options, services, prelude(), Ignore::AsGit)?;
    let mut recipe = Recipe {
        target: target.to_string(),
        architecture: options.architecture.clone(),
        gfx: options.gfx.clone(),
        sm: options.sm.clone(),
        defines: options.defines.clone(),
        offload,
        revisions: analysis.revisions.clone(),
        ..Recipe::default()
    };
    recipe.defines.retain(|name, _| footprint.options.contains(name));
    footprint.paths.into_iter().for_each(|(at, seen)| recipe.files.note(root, &at, seen));

    let graph = &analysis.graph;
    let ignores = IgnoreFiles::default();
    for id in graph.needed_by(analysis.targets.iter().map(|(_, node)| *node)) {
        let Op::Source(source) = graph.op(id) else { continue };
        let label = graph.label(id);
        let is_override = options.overrides.keys().any(|other| other.to_string() == **label);
        let files: &mut Files = match is_override {
            true => recipe.overrides.entry(label.to_string()).or_default(),
            false => &mut recipe.files,
        };
        let entry =
            import::source(store, source, &ignores).map_err(|error| error.with_label(label))?.entry;
        files.add(store, &source.root, &text::encode(&source.path), &entry)?;
    }
    // A lock that is itself a source must stay whole.
    if !recipe.files.listing().any(|(at, _)| at == LOCK_FILE) {
        recipe.files.note(root, LOCK_FILE, Seen::Content(lock.excerpt(&analysis.requests).into()));
    }
    recipe.ignored = ignored_among(&recipe.files, &fs_err::canonicalize(root)?, &ignores)?;
    Ok(recipe)
}

/// Those of `files` and their folders that a source folder leaves out. A rebuild has no git index to
/// ask, and must leave out the same.
fn ignored_among(files: &Files, root: &Path, ignores: &IgnoreFiles) -> Result<BTreeSet<String>> {
    let paths: BTreeSet<_> = files.paths().flat_map(|at| Path::new(at).ancestors()).collect();
    let mut ignored = BTreeSet::new();
    for at in paths.into_iter().filter_map(Path::to_str).filter(|at| !at.is_empty()) {
        let path = root.join(text::decode(at));
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        let filter = ignores.filter(&Ignore::AsGit, root, path.parent().unwrap_or(root))?;
        if filter.leaves_out(&path, is_folder)? {
            ignored.insert(at.to_owned());
        }
    }
    Ok(ignored)
}
