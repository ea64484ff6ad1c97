//! Audits a cache: runs some of its actions again, and compares.
//!
//! Compiler steps are only seen while their outer action runs. So a second round reruns the same
//! outer actions, and this time some of the steps inside them.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hbuild_core::{Digest, Goal, Result, Status};
use hbuild_toolchains::Stock;

use super::{Fresh, name, show_difference, verdict};
use crate::args::Flags;
use crate::commands::{Outcome, Project, blocking, build};
use crate::release::{Relay, Yielded};
use crate::settings::{self, sharing::Sharing};
use crate::ui::{self, Progress};

pub async fn run(
    flags: Flags,
    labels: Vec<String>,
    count: usize,
    progress: Arc<Progress>,
) -> Result<Outcome> {
    let flags = Flags { remote_read_only: true, ..flags };
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, _fresh, _outer) = blocking(move || {
        let outer = Arc::new(settings::open_store_for_stock(&own_flags)?);
        let stock = Stock { store: Some(outer.clone()), ..settings::stock(&own_flags)? };
        let Project { workspace, analysis, remote, .. } =
            Project::load_with(&own_flags, &labels, stock, &listener)?;
        let sharing = Sharing::gather(&own_flags, &remote, &workspace.root, &*listener)?;
        if !sharing.has_remote() {
            let store = sharing.apply(settings::open_store(&own_flags)?, listener)?;
            return Ok((analysis, Arc::new(store), None, outer));
        }
        // This machine's own results would hide the remote ones.
        let fresh = Fresh::with(&outer, |store| sharing.apply(store, listener))?;
        Ok((analysis, fresh.store.clone(), Some(fresh), outer))
    })
    .await?;
    let goals: Vec<_> =
        analysis.targets.iter().map(|(_, node)| Goal { node: *node, export: None }).collect();
    let graph = Arc::new(analysis.graph);

    let mut picked = HashMap::<Digest, Yielded>::new();
    let (mut checked, mut differs) = (0, false);
    // Each round checks the last one's picks, and picks outer actions, then nested ones, then none.
    for (round, picks) in [Some(false), Some(true), None].into_iter().enumerate() {
        let relay = Relay::new(&progress, round > 0);
        let engine = build::engine(&flags, store.clone(), relay.clone());
        engine.rerun(picked.keys().copied());
        let built = engine.build(graph.clone(), &goals).await;
        let (ran, hits): (Vec<_>, _) =
            relay.take().into_iter().partition(|action| action.status == Status::Ran);
        for again in ran.iter().filter(|action| action.is_nested == picks.is_none()) {
            let Some(cached) = picked.get(&again.key) else { continue };
            let is_same = cached.outputs == again.outputs;
            progress.print(&format!(
                "{}: {}",
                name(again),
                if is_same { "identical" } else { "differs" }
            ));
            if !is_same {
                let runs = [(&*store, cached), (&*store, again)];
                tokio::task::block_in_place(|| show_difference(runs, &progress))?;
            }
            (checked, differs) = (checked + 1, differs || !is_same);
        }
        if !built.errors.is_empty() {
            return Ok(Outcome { errors: built.errors, differs, ..Outcome::default() });
        }
        let new = pick(hits, picks, count);
        if new.is_empty() {
            break;
        }
        picked.extend(new.into_iter().map(|action| (action.key, action)));
    }
    progress.print(&match (checked, differs) {
        (0, _) => "Nothing was cached, so nothing was checked".to_owned(),
        (_, false) => format!("Reran {}: all identical", ui::count(checked, "cached action")),
        (_, true) => format!("Reran {}: the cache differs", ui::count(checked, "cached action")),
    });
    verdict(differs)
}

/// Some `hits` at random, from the nested ones or from the rest.
fn pick(mut hits: Vec<Yielded>, nested: Option<bool>, count: usize) -> Vec<Yielded> {
    // A download is always checked against its pin, and what a trial compile writes is thrown away.
    let is_telling = |hit: &Yielded| !["fetch", "probe"].contains(&hit.step.kind.as_str());
    hits.retain(|hit| Some(hit.is_nested) == nested && is_telling(hit));
    let shuffle = RandomState::new();
    hits.sort_by_cached_key(|hit| shuffle.hash_one(hit.key));
    hits.dedup_by_key(|hit| hit.key);
    hits.truncate(count);
    hits
}
