//! `hbuild vendor`: copies every download of a package or of some targets into one folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::Result;
use hbuild_release::provenance::{self, Provenance, Sealed};
use hbuild_toolchains::{Fetcher, Stock, Vendor};

use super::verify::{Fresh, Subject};
use super::{Outcome, Project, blocking, build, downloads};
use crate::args::Flags;
use crate::release::Replay;
use crate::settings;
use crate::ui::Progress;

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

/// The file that belongs to `package` and ends in `suffix`.
pub fn beside(package: &Path, suffix: &str) -> PathBuf {
    [package.as_os_str(), suffix.as_ref()].into_iter().collect::<std::ffi::OsString>().into()
}

pub async fn run(flags: Flags, args: Args, progress: Arc<Progress>) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let ((graph, goal), folder, fresh, _outer) = blocking(move || {
        let subject = Subject::of(&args.what)?;
        let usual = match &subject {
            Subject::Package(path) => beside(path, SUFFIX),
            Subject::Labels(_) => "vendor".into(),
        };
        let folder = Vendor::create(&args.output.unwrap_or(usual))?;
        // Copies are made as tasks run, and in an empty store they all do.
        let outer = Arc::new(settings::open_store_for_stock(&own_flags)?);
        let fresh = Fresh::new(&outer)?;
        let mut stock = settings::stock(&own_flags)?;
        stock.folders.push(folder.clone());
        let stock = Stock { store: Some(outer.clone()), keep_in: Some(folder.clone()), ..stock };
        let downloads = match subject {
            Subject::Labels(labels) => {
                let analysis = Project::load_with(&own_flags, &labels, stock, &listener)?.analysis;
                downloads::of_targets(analysis)?
            }
            Subject::Package(path) => {
                let provenance = Sealed::read(&beside(&path, provenance::SUFFIX))?.open()?;
                let stock = Stock { is_foreign: true, ..stock };
                let fetcher = Fetcher::with_stock(settings::fetching(&own_flags, None)?, stock);
                let Provenance { recipe, prelude, maker, .. } = provenance;
                let replay =
                    Replay::new(&fresh.store, &recipe, prelude, maker.behaviour, &fetcher)?;
                downloads::of_nodes(&replay.graph, [replay.target])?
            }
        };
        Ok((downloads::graph(downloads), folder, fresh, outer))
    })
    .await?;
    let engine = build::engine(&flags, fresh.store.clone(), progress);
    let errors = engine.build(Arc::new(graph), &[goal]).await.errors;
    let folders = Vec::from_iter(errors.is_empty().then(|| folder.path().to_owned()));
    Ok(Outcome { folders, errors, ..Outcome::default() })
}
