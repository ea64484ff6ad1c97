//! `hbuild verify PACKAGE`: rebuilds it from its provenance, in an empty store with no remote cache.

use std::path::{Path, PathBuf};

use hbuild_core::{Error, Options, PublicKey, Result, SecretKey, Store, materialize};
use hbuild_release::provenance::{self, Attestation, Provenance};
use hbuild_release::verify::{PackageCheck, beside, checkout_recipe, trusted_signer};
use hbuild_toolchains::{Fetcher, LocalCopies, Vendor};

use super::{Args, identical_or_differs};
use crate::commands::{Context, Outcome, vendor};
use crate::settings::cache::{self, CacheSettings};
use crate::ui;
use crate::workspace::Workspace;

/// What is read before a store is opened, so that a mistake does not cost a rebuild.
struct Given {
    provenance: Provenance,
    provenance_path: PathBuf,
    /// Of the provenance's statement.
    sha256: String,
    /// The trusted key that signed the provenance.
    signer: Option<PublicKey>,
    /// The key that is to sign the attestation.
    attester: Option<SecretKey>,
}

pub async fn run(cx: &Context, args: Args, path: PathBuf) -> Result<Outcome> {
    let provenance_path = args.provenance.clone().unwrap_or(beside(&path, provenance::SUFFIX));
    let Args { against, attest, keep, .. } = args.clone();
    let Given { mut provenance, provenance_path, sha256, signer, attester } =
        cx.blocking(move |cx| Given::read(cx, provenance_path, &args)).await?;
    let outer = cx.open_cache(CacheSettings::for_downloads()).await?;
    let empty = cx.temporary_cache(&outer, CacheSettings::default()).await?;
    let against_checkout = against.is_some();
    let store = empty.cache.store().clone();
    let prepare = move |cx: &Context| {
        let downloads = match against {
            Some(checkout) => take_recipe_from(cx, &checkout, &store, &mut provenance)?,
            None => cx.settings.user_layers()?.downloads(),
        };
        // Downloads may be in the user's store, in `--vendor`, or in the folder beside the package.
        let is_foreign = !against_checkout;
        let mut copies =
            LocalCopies { store: Some(outer), is_foreign, ..cx.settings.local_copies()? };
        let bundle = Some(beside(&path, vendor::SUFFIX)).filter(|folder| folder.exists());
        copies.folders.extend(bundle.as_deref().map(Vendor::open).transpose()?);
        let fetcher = Fetcher::with_local_copies(downloads, copies);
        let show = |line: &str| cx.print_line(line);
        PackageCheck::new(&store, &path, &provenance_path, provenance, &fetcher, &show)
    };
    let check = cx.blocking(prepare).await?;

    let offload = check.provenance.recipe.offload;
    let options = Options { offload, host_tools: false, ..cx.settings.engine.clone() };
    let replayed = match check.build(cx.engine_with(&empty.cache, options, cx.events.clone())).await
    {
        Ok(replayed) => replayed,
        Err(errors) => return Ok(errors.into()),
    };

    let store = empty.cache.store().clone();
    cx.blocking(move |cx| {
        cx.events.report.built(check.provenance.recipe.target.clone(), replayed.packages);
        if let Some(folder) = keep {
            materialize::export(&store, replayed.packages, &std::path::absolute(folder)?)?;
        }
        let mut verdict = check.compare(&replayed, &|line| cx.print_line(line))?;
        let word = identical_or_differs(verdict.identical);
        cx.print(&format!("{}: {word}", check.provenance.package()));
        if let Some((file, key)) = attest.zip(attester) {
            verdict.provenance = sha256;
            verdict.signer = signer.map(|key| key.to_string());
            verdict.against_checkout = against_checkout;
            fs_err::write(file, verdict.to_json(&key))?;
        }
        Ok(Outcome::of_comparison(!verdict.identical))
    })
    .await
}

impl Given {
    fn read(cx: &Context, provenance_path: PathBuf, args: &Args) -> Result<Self> {
        let attester = args.attest.as_ref().map(|file| attester(cx, file)).transpose()?;
        if let Some(folder) = args.keep.as_ref().filter(|it| it.symlink_metadata().is_ok()) {
            return Err(Error::input(format!("{} exists, and is left as it is", folder.display()))
                .with_hint("give `--keep` a new folder"));
        }
        let attestation = Attestation::read(&provenance_path)?;
        let keys = cache::trusted_keys(&cx.settings.flags, cx.settings.user_layers()?)?;
        let signer = keys.map(|keys| trusted_signer(&attestation, &keys.value)).transpose()?;
        cx.print(&match signer {
            Some(signer) => format!("Signature: good, by {signer}"),
            None if attestation.is_signed() => {
                "Signature: not checked; pass --trusted-key".to_owned()
            }
            None => "Signature: none".to_owned(),
        });
        let provenance = attestation.open()?;
        let architecture = &provenance.recipe.architecture;
        if architecture != std::env::consts::ARCH {
            return Err(Error::host(format!("this package was built on {architecture}"))
                .with_hint("verify it on a machine of that architecture"));
        }
        Ok(Self { provenance, provenance_path, sha256: attestation.sha256(), signer, attester })
    }
}

fn attester(cx: &Context, file: &Path) -> Result<SecretKey> {
    if file.is_dir() || !std::path::absolute(file)?.parent().is_some_and(Path::is_dir) {
        return Err(Error::input(format!("cannot write {}", file.display()))
            .with_hint("give `--attest` a file in a folder that exists"));
    }
    cache::signer(&cx.settings.flags, None, &mut |_| {})?.ok_or_else(|| {
        Error::input("`--attest` needs a key to sign with")
            .with_hint("make one with `hbuild key generate FILE`, and pass it as `--signing-key`")
    })
}

/// Replaces the recipe of `provenance` with that of `checkout`, if the two match. Gives the checkout's
/// settings for downloads.
fn take_recipe_from(
    cx: &Context,
    checkout: &Path,
    store: &Store,
    provenance: &mut Provenance,
) -> Result<hbuild_toolchains::Settings> {
    let mut settings = cx.settings.in_workspace(Ok(Workspace::at(checkout)?));
    // As flags, the lists are checked like any that a user types.
    settings.flags.gfx = provenance.recipe.gfx.clone();
    settings.flags.sm = provenance.recipe.sm.clone();
    let mut options = settings.build_options()?;
    // An empty list stays empty, whatever the checkout's default is.
    options.gfx.truncate(settings.flags.gfx.len());
    options.sm.truncate(settings.flags.sm.len());
    let root = &settings.workspace()?.root;
    provenance.recipe = checkout_recipe(store, root, &options, provenance, ui::line)?;
    provenance.prelude = hbuild_starlark_rules::prelude();
    Ok(settings.layers()?.downloads())
}
