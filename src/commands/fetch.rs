//! `hbuild fetch`: brings every download of some targets into the store, and runs nothing else.

use std::sync::Arc;

use hbuild_core::{DigestFunction, Result};
use hbuild_toolchains::LocalCopies;

use super::downloads::{self, Download};
use super::{Context, Outcome, Project};
use crate::settings::cache::Access;
use crate::ui;

pub async fn run(cx: &Context, labels: Vec<String>) -> Result<Outcome> {
    let flags = &cx.settings.flags;
    // An offline build names content by BLAKE3. What comes from a cache that has only SHA-256 is
    // copied across in a second round.
    let mut first_round = None;
    loop {
        let is_first_round = first_round.is_none();
        let labels = labels.clone();
        let list = move |cx: &Context| {
            let local_copies = LocalCopies { store: first_round, ..cx.settings.local_copies()? };
            downloads::of_targets(Project::load_with(cx, &labels, local_copies)?.analysis)
        };
        let all = cx.blocking(list).await?;
        let total = ui::count(all.len(), "download");

        // Only what an offline build would take counts as being here.
        let offline = cx.blocking(|cx| cx.settings.cache(Access::Offline).value).await?;
        let mut cache = cx.open_cache(offline).await?;
        let mut missing = Vec::new();
        for download in all {
            if cache.result_of(&*download.task)?.is_none() {
                missing.push(download);
            }
        }
        let counts = format!("{} of {total}", missing.len());
        if flags.dry_run {
            for Download { label, material, .. } in &missing {
                cx.print_line(&format!("{label} {}", material.location));
            }
            cx.say(&format!("Would fetch {counts}"));
            return Ok(Outcome::default());
        }

        if is_first_round && !missing.is_empty() {
            cache = cx.open_cache(cx.cache_settings(Access::ReadWrite).await?).await?;
        }
        let (graph, goal) = downloads::graph(missing);
        let errors = cx.local_engine(&cache).build(Arc::new(graph), &[goal]).await.errors;
        if !errors.is_empty() {
            return Ok(errors.into());
        } else if cache.store().function() == DigestFunction::Blake3 {
            cx.say(&format!("Fetched {counts}; the store has all that `--offline` needs"));
            if flags.remote.as_ref().is_some_and(|url| !url.is_empty()) {
                cx.say("Pass this `--remote` then too: git commits count only with their cache");
            }
            return Ok(Outcome::default());
        }
        first_round = Some(cache.clone());
    }
}
