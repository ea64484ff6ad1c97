//! Rebuilds a package from its provenance, in an empty store with no remote cache.
//!
//! The provenance is a stranger's word. What is shown of it comes from the graph that is built.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{
    Digest, Entry, Error, ErrorKind, Listener, PublicKey, Result, SecretKey, Source, Store, text,
};
use hbuild_release::diff;
use hbuild_release::provenance::{
    self, Maker, Materials, Provenance, RebuildVerdict, Recipe, Resource, Sealed,
};
use hbuild_starlark_rules::Label;
use hbuild_toolchains::{Fetcher, Stock, Vendor};

use super::{Args, Fresh, papers, show_comparison, verdict};
use crate::args::{Flags, Sandbox};
use crate::commands::{Outcome, blocking, build, vendor};
use crate::release::{self, Replay};
use crate::settings::{self, Settings, sharing};
use crate::ui::{self, Progress};
use crate::workspace::Workspace;

/// A package that is about to be rebuilt.
struct Case {
    args: Args,
    /// A copy, which cannot change during the rebuild.
    package: Entry,
    /// The bills of materials that came with it, and their paths.
    sboms: Vec<(PathBuf, Vec<u8>)>,
    provenance: Provenance,
    materials: Materials,
    statement: String,
    signer: Option<PublicKey>,
    key: Option<SecretKey>,
    replay: Replay,
    fresh: Fresh,
    _outer: Arc<Store>,
}

pub async fn run(
    flags: Flags,
    args: Args,
    path: PathBuf,
    progress: Arc<Progress>,
) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let case = blocking(move || Case::open(&own_flags, args, &path, &listener)).await?;
    let no_offload = !case.provenance.recipe.offload;
    let flags = Flags { no_offload, sandbox: Sandbox::Namespaces, ..flags };
    let engine = build::engine(&flags, case.fresh.store.clone(), progress.clone());
    match case.replay.build(engine).await {
        Ok((packages, steps)) => blocking(move || case.judge(packages, &steps, &progress)).await,
        Err(errors) => {
            let errors = errors.into_iter().map(|error| not_rebuilt(error, &case.provenance.maker));
            Ok(Outcome { errors: errors.collect(), ..Outcome::default() })
        }
    }
}

impl Case {
    fn open(flags: &Flags, args: Args, path: &Path, progress: &Progress) -> Result<Self> {
        let key = args.attest.as_ref().map(|file| attester(flags, file, progress)).transpose()?;
        if let Some(folder) = args.keep.as_ref().filter(|it| it.symlink_metadata().is_ok()) {
            return Err(Error::input(format!("{} exists, and is left as it is", folder.display()))
                .with_hint("give `--keep` a new folder"));
        }
        let beside = |suffix| vendor::beside(path, suffix);
        let provenance_path = args.provenance.clone().unwrap_or_else(|| beside(provenance::SUFFIX));
        let sealed = Sealed::read(&provenance_path)?;
        let signer = check_signature(flags, &sealed, progress)?;
        let mut provenance = sealed.open()?;
        let architecture = &provenance.recipe.architecture;
        if architecture != std::env::consts::ARCH {
            return Err(Error::host(format!("this package was built on {architecture}"))
                .with_hint("verify it on a machine of that architecture"));
        }

        let outer = Arc::new(settings::open_store_for_stock(flags)?);
        let fresh = Fresh::new(&outer)?;
        let checkout = args.against.as_deref().map(Workspace::at).transpose()?;
        if let Some(checkout) = &checkout {
            provenance.recipe = trusted_recipe(flags, checkout, &provenance, &fresh.store)?;
            provenance.prelude = hbuild_starlark_rules::prelude();
        }
        let is_foreign = checkout.is_none();
        let mut stock = Stock { store: Some(outer.clone()), is_foreign, ..settings::stock(flags)? };
        let bundle = Some(beside(vendor::SUFFIX)).filter(|folder| folder.exists());
        stock.folders.extend(bundle.as_deref().map(Vendor::open).transpose()?);
        let fetcher = Fetcher::with_stock(settings::fetching(flags, checkout.as_ref())?, stock);
        let Provenance { recipe, prelude, maker, .. } = &provenance;
        let not_rebuilt = |error| not_rebuilt(error, maker);
        let replay = Replay::new(&fresh.store, recipe, prelude.clone(), maker.behaviour, &fetcher)
            .map_err(not_rebuilt)?;
        let materials = Materials::of(&replay.graph, replay.target).map_err(not_rebuilt)?;
        list_inputs(&provenance, &materials, progress);

        let real = fs_err::canonicalize(path)?;
        let (root, name) = (real.parent().unwrap_or(&real), real.file_name().unwrap_or_default());
        let source = Source::whole(root, name);
        let package = fresh.store.import_source(&source)?;
        let sboms = papers::read_sboms(path, &provenance_path)?;
        let statement = sealed.sha256();
        Ok(Self {
            args,
            package,
            sboms,
            provenance,
            materials,
            statement,
            signer,
            key,
            replay,
            fresh,
            _outer: outer,
        })
    }

    fn judge(self, packages: Digest, steps: &[Resource], progress: &Progress) -> Result<Outcome> {
        let (store, name) = (&*self.fresh.store, self.provenance.package());
        progress.built(self.provenance.recipe.target.clone(), format!("blake3:{packages}"));
        if let Some(folder) = &self.args.keep {
            store.export(packages, &std::path::absolute(folder)?)?;
        }
        let Some(rebuilt) = store.directory(packages)?.entries.get(name).cloned() else {
            let error =
                Error::new(ErrorKind::Failed, format!("the recipe makes no package {name}"));
            return Err(self.provenance.maker.mismatch().unwrap_or(error));
        };
        let (given, made) = (
            Resource::subjects(store, name, &self.package)?,
            Resource::subjects(store, name, &rebuilt)?,
        );
        let is_described = given == self.provenance.subjects;
        if !is_described {
            progress.print("The package is not the one that its provenance describes.");
        }
        let mut are_papers_true =
            papers::check_pins(&self.provenance.pins, &self.materials, progress);
        if given == made {
            // It names the package's hash, so that of another package tells nothing new.
            let sbom = self.replay.sbom(name, &rebuilt, &made)?.unwrap_or_default();
            are_papers_true &= papers::check_sboms(&self.sboms, &sbom, progress);
        } else {
            let mut pairs = steps.iter().zip(&self.provenance.steps);
            if let Some((step, _)) = pairs.find(|(ours, theirs)| ours.digest != theirs.digest) {
                progress.print(&format!("The first step that differs: {}", step.name));
            }
            progress.print("From the package to the rebuild:");
            show_comparison(&compare(store, name, [&self.package, &rebuilt])?, progress);
        }
        let identical = is_described && are_papers_true && given == made;
        // Another behaviour may give other bytes for an honest package, so this is no verdict.
        if let Some(error) = self.provenance.maker.mismatch().filter(|_| !identical) {
            return Err(error.context("the rebuild differs"));
        }
        progress.print(&format!("{name}: {}", if identical { "identical" } else { "differs" }));

        if let Some((file, key)) = self.args.attest.as_ref().zip(self.key.as_ref()) {
            let verdict = RebuildVerdict {
                identical,
                rebuilt: made,
                provenance: self.statement.clone(),
                signer: self.signer.map(|key| key.to_string()),
                against_checkout: self.args.against.is_some(),
            };
            fs_err::write(file, verdict.to_json(given, key))?;
        }
        verdict(!identical)
    }
}

fn compare(store: &Store, name: &str, packages: [&Entry; 2]) -> Result<diff::Comparison> {
    let scratch = store.scratch()?;
    let folders = ["given", "rebuilt"].map(|name| scratch.path().join(name));
    for (package, folder) in packages.into_iter().zip(&folders) {
        let mut tree = hbuild_core::TreeEditor::new(store);
        tree.insert(name, package.clone())?;
        store.export(tree.finish()?, folder)?;
    }
    let [given, rebuilt] = folders.map(|folder| folder.join(text::decode(name)));
    diff::compare(&given, &rebuilt)
}

/// The key for an attestation. It is asked for first, so that a mistake does not cost a rebuild.
fn attester(flags: &Flags, file: &Path, listener: &dyn Listener) -> Result<SecretKey> {
    if file.is_dir() || !std::path::absolute(file)?.parent().is_some_and(Path::is_dir) {
        return Err(Error::input(format!("cannot write {}", file.display()))
            .with_hint("give `--attest` a file in a folder that exists"));
    }
    sharing::signer(flags, None, listener)?.ok_or_else(|| {
        Error::input("`--attest` needs a key to sign with")
            .with_hint("make one with `hbuild key generate FILE`, and pass it as `--signing-key`")
    })
}

fn check_signature(
    flags: &Flags,
    sealed: &Sealed,
    progress: &Progress,
) -> Result<Option<PublicKey>> {
    let Some(keys) = sharing::trusted_keys(flags, &Default::default(), Path::new(""))? else {
        progress.print(match sealed.is_signed() {
            true => "Signature: not checked; pass --trusted-key",
            false => "Signature: none",
        });
        return Ok(None);
    };
    let Some(signer) = sealed.signer(&keys.value) else {
        let message = match sealed.is_signed() {
            true => "the provenance has no good signature by a trusted key",
            false => "the provenance has no signature",
        };
        return Err(Error::new(ErrorKind::Failed, message)
            .with_hint("it was edited, or someone else released it; get it again from its maker"));
    };
    progress.print(&format!("Signature: good, by {signer}"));
    Ok(Some(signer))
}

/// The recipe that `checkout` has for the same target and GPUs, if `claimed` matches it.
fn trusted_recipe(
    flags: &Flags,
    checkout: &Workspace,
    Provenance { recipe: claimed, maker, .. }: &Provenance,
    store: &Store,
) -> Result<Recipe> {
    // As flags, the lists are checked like any that a user types.
    let flags = Flags { gfx: claimed.gfx.clone(), sm: claimed.sm.clone(), ..flags.clone() };
    let mut options = Settings::gather(&flags, checkout)?.build;
    options.gfx.truncate(claimed.gfx.len());
    options.sm.truncate(claimed.sm.len());
    let target = Label::parse(&claimed.target, "")?;
    let trusted = release::capture(store, checkout, &target, &options, claimed.offload)?;
    let differences = claimed.differences(&trusted);
    if differences.is_empty() {
        return Ok(trusted);
    }
    let lines: String =
        differences.iter().take(50).map(|it| format!("\n  {}", ui::line(it))).collect();
    let message =
        format!("the package's recipe is not that of {}:{lines}", checkout.root.display());
    // Another behaviour may take other files from the same checkout.
    if let Some(other) = maker.mismatch() {
        return Err(Error::host(message).with_hint(other.message.as_str()));
    }
    Err(Error::new(ErrorKind::Failed, message).with_hint(
        "check out the revision that was released, and pass the -D options that you accept",
    ))
}

fn list_inputs(provenance: &Provenance, materials: &Materials, progress: &Progress) {
    let Recipe { target, gfx, sm, defines, files, overrides, .. } = &provenance.recipe;
    let print = |line: String| progress.print(&ui::line(&line));
    let lists = [("gfx", gfx), ("sm", sm)].into_iter().filter(|(_, list)| !list.is_empty());
    let lists = lists.map(|(flag, list)| format!(" --{flag} {}", list.join(",")));
    let options = defines.iter().map(|(name, value)| format!(" -D {name}={value}"));
    print(format!("Target: {target}{}", lists.chain(options).collect::<String>()));
    print(format!("Pins: {}", materials.all().count()));
    for pin in materials.all().map(Resource::from) {
        pin.digest
            .iter()
            .for_each(|(function, hash)| print(format!("  {} {function}:{hash}", pin.name)));
    }
    print("Embedded files:".to_owned());
    files.listing().for_each(|(at, about)| print(format!("  {at}: {about}")));
    for (label, files) in overrides {
        files.listing().for_each(|(at, about)| print(format!("  {label}/{at}: {about}")));
    }
    let standard = hbuild_starlark_rules::prelude();
    for file in provenance.prelude.iter().filter(|file| !standard.contains(file)) {
        let size = file.source.len();
        print(format!("  the prelude's {}: {size} bytes of text, NOT this hbuild's", file.name));
    }
}

/// Whatever stops a rebuild is no verdict on the package.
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
