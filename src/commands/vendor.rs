//! `hbuild vendor`: copies every download of a package or of some targets into one folder.

use std::path::PathBuf;

use hbuild_core::Result;
use hbuild_release::provenance::{self, Attestation, Provenance};
use hbuild_release::rebuild::Replay;
use hbuild_release::verify::beside;
use hbuild_toolchains::{Fetcher, LocalCopies, Vendor};

use super::verify::Subject;
use super::{Context, Outcome, fetch};
use crate::settings::cache::CacheSettings;

/// What follows a package's name in that of its vendor folder.
pub const SUFFIX: &str = ".vendor";

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A package with its provenance beside it, or targets
    #[arg(value_name = "PACKAGE|LABEL", required = true)]
    what: Vec<PathBuf>,
    /// The folder to make or add to [default: PACKAGE.vendor, or vendor]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let subject = Subject::of(&args.what)?;
    let usual = match &subject {
        Subject::Package(path) => beside(path, SUFFIX),
        Subject::Labels(_) => "vendor".into(),
    };
    let folder = Vendor::create(&args.output.unwrap_or(usual))?;
    let path = folder.path().to_owned();
    // Copies are made as tasks run, and in an empty store they all do.
    let outer = cx.open_cache(CacheSettings::for_downloads()).await?;
    let empty = cx.temporary_cache(&outer, CacheSettings::default()).await?;
    let store = empty.cache.store().clone();
    let list = move |cx: &Context| {
        let mut local_copies = cx.settings.local_copies()?;
        local_copies.folders.push(folder.clone());
        let local_copies =
            LocalCopies { store: Some(outer.clone()), keep_in: Some(folder), ..local_copies };
        match subject {
            Subject::Labels(labels) => fetch::of_targets(cx, &labels, local_copies),
            Subject::Package(path) => {
                let provenance = Attestation::read(&beside(&path, provenance::SUFFIX))?.open()?;
                let local_copies = LocalCopies { is_foreign: true, ..local_copies };
                let downloads = cx.settings.user_layers()?.downloads();
                let fetcher = Fetcher::with_local_copies(downloads, local_copies);
                let Provenance { recipe, prelude, maker, .. } = provenance;
                let replay =
                    Replay::new(&store, &recipe, prelude, maker.behaviour, &fetcher, None)?;
                fetch::of_nodes(&replay.graph, [replay.target])
            }
        }
    };
    let errors = fetch::download(cx, &empty.cache, cx.blocking(list).await?).await;
    let folders = Vec::from_iter(errors.is_empty().then_some(path));
    Ok(Outcome { folders, errors, ..Outcome::default() })
}
