//! Compares a package with the rebuild from its provenance.
//!
//! The provenance is a stranger's word. What is shown of it comes from the graph that is built.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{
    Engine, Entry, Error, ErrorKind, PublicKey, Result, Source, Store, TreeEditor, import,
    materialize, text,
};
use hbuild_starlark_rules::{BuildOptions, Label};
use hbuild_toolchains::Fetcher;

use super::{Show, documents, show_comparison};
use crate::diff;
use crate::provenance::{
    Attestation, Maker, Materials, Provenance, RebuildVerdict, Recipe, Resource,
};
use crate::rebuild::{Replay, Replayed, capture};

/// A package that is about to be rebuilt.
pub struct PackageCheck {
    /// What it is rebuilt from.
    pub provenance: Provenance,
    /// A copy, which cannot change during the rebuild.
    package: Entry,
    /// The bills of materials that came with it, and their paths.
    sboms: Vec<(PathBuf, Vec<u8>)>,
    materials: Materials,
    replay: Replay,
}

impl PackageCheck {
    /// Copies the package at `path` into `store`, which should be empty, and shows its inputs.
    pub fn new(
        store: &Arc<Store>,
        path: &Path,
        provenance_path: &Path,
        provenance: Provenance,
        fetcher: &Arc<Fetcher>,
        show: Show,
    ) -> Result<Self> {
        let Provenance { recipe, prelude, maker, .. } = &provenance;
        let not_rebuilt = |error| not_rebuilt(error, maker);
        let replay = Replay::new(store, recipe, prelude.clone(), maker.behaviour, fetcher, None)
            .map_err(not_rebuilt)?;
        let materials = Materials::of(&replay.graph, replay.target).map_err(not_rebuilt)?;
        list_inputs(&provenance, &materials, show);

        let real = fs_err::canonicalize(path)?;
        let source =
            Source::whole(real.parent().unwrap_or(&real), real.file_name().unwrap_or_default());
        let package = import::source(store, &source, &Default::default())?.entry;
        let sboms = documents::read_sboms(path, provenance_path)?;
        Ok(Self { provenance, package, sboms, materials, replay })
    }

    /// Rebuilds it with an engine over its store.
    pub async fn build(&self, engine: Arc<Engine>) -> Result<Replayed, Vec<Error>> {
        let not_rebuilt = |error| not_rebuilt(error, &self.provenance.maker);
        let built = self.replay.build(engine).await;
        built.map_err(|errors| errors.into_iter().map(not_rebuilt).collect())
    }

    /// Compares it with the rebuild, and shows what differs. The verdict does not yet say who vouches
    /// for the provenance.
    pub fn compare(&self, replayed: &Replayed, show: Show) -> Result<RebuildVerdict> {
        let store = &*self.replay.store;
        let name = self.provenance.package();
        let Some(entry) = store.directory(replayed.packages)?.entries.get(name).cloned() else {
            let error =
                Error::new(ErrorKind::Failed, format!("the recipe makes no package {name}"));
            return Err(self.provenance.maker.mismatch().unwrap_or(error));
        };
        let given = Resource::subjects(store, name, &self.package)?;
        let rebuilt = Resource::subjects(store, name, &entry)?;
        let is_described = given == self.provenance.subjects;
        if !is_described {
            show("The package is not the one that its provenance describes.");
        }
        let mut are_documents_true =
            documents::check_pins(&self.provenance.pins, &self.materials, show);
        if given == rebuilt {
            // A bill of materials names the package's hash, so it is sure to differ if the package does.
            let sbom = self.replay.sbom(name, &entry, &rebuilt)?.unwrap_or_default();
            are_documents_true &= documents::check_sboms(&self.sboms, &sbom, show);
        } else {
            let steps = self.replay.steps(replayed)?;
            let mut pairs = steps.iter().zip(&self.provenance.steps);
            if let Some((step, _)) = pairs.find(|(ours, theirs)| ours.digest != theirs.digest) {
                show(&format!("The first step that differs: {}", step.name));
            }
            show("From the package to the rebuild:");
            show_comparison(&compare(store, name, [&self.package, &entry])?, show);
        }
        let is_identical = is_described && are_documents_true && given == rebuilt;
        // An hbuild of another behaviour version may give other bytes for an honest package.
        if let Some(error) = self.provenance.maker.mismatch().filter(|_| !is_identical) {
            return Err(error.context("the rebuild differs"));
        }
        Ok(RebuildVerdict { given, identical: is_identical, rebuilt, ..Default::default() })
    }
}

/// The one of `keys` that signed the provenance.
pub fn trusted_signer(provenance: &Attestation, keys: &[PublicKey]) -> Result<PublicKey> {
    provenance.signer(keys).ok_or_else(|| {
        let message = match provenance.is_signed() {
            true => "the provenance has no good signature by a trusted key",
            false => "the provenance has no signature",
        };
        Error::new(ErrorKind::Failed, message)
            .with_hint("it was edited, or someone else released it; get it again from its maker")
    })
}

/// The recipe that the checkout at `root` has for the target of `provenance`, if the two match.
/// `one_line` makes a stranger's text fit for a line of the error.
pub fn checkout_recipe(
    store: &Store,
    root: &Path,
    options: &BuildOptions,
    provenance: &Provenance,
    one_line: fn(&str) -> String,
) -> Result<Recipe> {
    let claimed = &provenance.recipe;
    let target = Label::parse(&claimed.target, "")?;
    let trusted = capture(store, root, &target, options, claimed.offload)?;
    let differences = claimed.differences(&trusted);
    if differences.is_empty() {
        return Ok(trusted);
    }
    let lines: String =
        differences.iter().take(50).map(|it| format!("\n  {}", one_line(it))).collect();
    let message = format!("the package's recipe is not that of {}:{lines}", root.display());
    // An hbuild of another behaviour version may take other files from the same checkout.
    if let Some(other) = provenance.maker.mismatch() {
        return Err(Error::host(message).with_hint(other.message.as_str()));
    }
    Err(Error::new(ErrorKind::Failed, message).with_hint(
        "check out the revision that was released, and pass the -D options that you accept",
    ))
}

fn compare(store: &Store, name: &str, packages: [&Entry; 2]) -> Result<diff::Comparison> {
    let scratch = store.scratch()?;
    let folders = ["given", "rebuilt"].map(|name| scratch.path().join(name));
    for (package, folder) in packages.into_iter().zip(&folders) {
        let mut tree = TreeEditor::new(store);
        tree.insert(name, package.clone())?;
        materialize::export(store, tree.finish()?, folder)?;
    }
    let [given, rebuilt] = folders.map(|folder| folder.join(text::decode(name)));
    diff::compare(&given, &rebuilt)
}

fn list_inputs(provenance: &Provenance, materials: &Materials, show: Show) {
    let Recipe { target, gfx, sm, defines, files, overrides, .. } = &provenance.recipe;
    let lists = [("gfx", gfx), ("sm", sm)].into_iter().filter(|(_, list)| !list.is_empty());
    let lists = lists.map(|(flag, list)| format!(" --{flag} {}", list.join(",")));
    let options = defines.iter().map(|(name, value)| format!(" -D {name}={value}"));
    show(&format!("Target: {target}{}", lists.chain(options).collect::<String>()));
    show(&format!("Pins: {}", materials.all().count()));
    for pin in materials.all().map(Resource::from) {
        let name = &pin.name;
        pin.digest.iter().for_each(|(function, hash)| show(&format!("  {name} {function}:{hash}")));
    }
    show("Embedded files:");
    files.listing().for_each(|(at, about)| show(&format!("  {at}: {about}")));
    for (label, files) in overrides {
        files.listing().for_each(|(at, about)| show(&format!("  {label}/{at}: {about}")));
    }
    let standard = hbuild_starlark_rules::prelude();
    for file in provenance.prelude.iter().filter(|file| !standard.contains(file)) {
        let size = file.source.len();
        show(&format!("  the prelude's {}: {size} bytes of text, NOT this hbuild's", file.name));
    }
}

/// A rebuild that fails says nothing of the package, so it must not get the exit status of a difference.
fn not_rebuilt(error: Error, maker: &Maker) -> Error {
    if error.kind == ErrorKind::Stopped {
        return error;
    }
    let what = match maker.mismatch() {
        Some(_) => {
            format!("cannot rebuild the package, for which hbuild {} may be needed", maker.version)
        }
        None => "cannot rebuild the package".to_owned(),
    };
    error.with_kind(ErrorKind::Host).context(what)
}
