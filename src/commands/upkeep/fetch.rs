//! `hbuild fetch`: brings every download of some targets into the store, and runs nothing else.

use std::sync::Arc;

use hbuild_core::{DigestFunction, Result, Store};
use hbuild_toolchains::Stock;

use crate::args::Flags;
use crate::commands::downloads::{self, Download};
use crate::commands::{Outcome, Project, blocking, build};
use crate::settings::{self, sharing::Sharing};
use crate::ui::{self, Progress};

/// What is left to do.
struct Plan {
    missing: Vec<Download>,
    total: usize,
    store: Arc<Store>,
}

pub async fn run(flags: Flags, labels: Vec<String>, progress: Arc<Progress>) -> Result<Outcome> {
    // An offline build names content by BLAKE3. What comes from a cache that has only SHA-256 is
    // copied across in a second round.
    let mut first_round = None;
    loop {
        let (own_flags, labels, listener) = (flags.clone(), labels.clone(), progress.clone());
        let Plan { missing, total, store } =
            blocking(move || plan(&own_flags, &labels, first_round, listener)).await?;
        let counts = format!("{} of {}", missing.len(), ui::count(total, "download"));
        if flags.dry_run {
            for Download { label, material, .. } in &missing {
                ui::data(&ui::line(&format!("{label} {}", material.location)));
            }
            progress.say(&format!("Would fetch {counts}"));
            return Ok(Outcome::default());
        }
        let (graph, goal) = downloads::graph(missing);
        let engine = build::engine(&flags, store.clone(), progress.clone());
        let errors = engine.build(Arc::new(graph), &[goal]).await.errors;
        if !errors.is_empty() {
            return Ok(Outcome { errors, ..Outcome::default() });
        } else if store.function() == DigestFunction::Blake3 {
            progress.say(&format!("Fetched {counts}; the store has all that `--offline` needs"));
            if flags.remote.as_ref().is_some_and(|url| !url.is_empty()) {
                progress
                    .say("Pass this `--remote` then too: git commits count only with their cache");
            }
            return Ok(Outcome::default());
        }
        first_round = Some(store);
    }
}

fn plan(
    flags: &Flags,
    labels: &[String],
    first_round: Option<Arc<Store>>,
    progress: Arc<Progress>,
) -> Result<Plan> {
    let wants_cache = first_round.is_none() && !flags.dry_run;
    let stock = Stock { store: first_round, ..settings::stock(flags)? };
    let Project { workspace, analysis, remote, .. } =
        Project::load_with(flags, labels, stock, &progress)?;
    // Only what an offline build would take counts as being here.
    let mut store = settings::open_store(flags)?;
    let offline = Flags { offline: true, ..flags.clone() };
    store = Sharing::gather(&offline, &remote, &workspace.root, &())?.apply(store, Arc::new(()))?;
    let (all, mut missing) = (downloads::of_targets(analysis)?, Vec::new());
    let total = all.len();
    for download in all {
        if store.result_of(&*download.task)?.is_none() {
            missing.push(download);
        }
    }
    if wants_cache && !missing.is_empty() {
        store =
            Sharing::gather(flags, &remote, &workspace.root, &*progress)?.apply(store, progress)?;
    }
    Ok(Plan { missing, total, store: Arc::new(store) })
}
