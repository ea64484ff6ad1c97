//! `hbuild fetch`: brings every download of some targets into the store, and runs nothing else.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{ActionCache, DigestFunction, Error, Graph, Material, NodeId, Op, Result, Task};
use hbuild_starlark_rules::Analysis;
use hbuild_toolchains::LocalCopies;

use super::project::goals;
use super::{Context, Outcome, Project};
use crate::settings::cache::Access;
use crate::ui;

/// One file or repository, with the first target that needs it.
pub struct Download {
    label: Arc<str>,
    material: Material,
    task: Arc<dyn Task>,
}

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
            of_targets(cx, &labels, local_copies)
        };
        let all = cx.blocking(list).await?;
        let total = ui::count(all.len(), "download");

        // Only what an offline build would take counts as being here.
        let offline = cx.blocking(|cx| cx.settings.cache(Access::Offline, &mut |_| {})).await?;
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
        let errors = download(cx, &cache, missing).await;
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

/// Each distinct download of the targets, their tests and their toolchains.
pub fn of_targets(cx: &Context, labels: &[String], from: LocalCopies) -> Result<Vec<Download>> {
    let Analysis { graph, targets, tests, .. } = Project::load_with(cx, labels, from)?.analysis;
    let tests = tests.into_values().flat_map(|test| Op::Test(Box::new(test)).inputs());
    of_nodes(&graph, targets.iter().map(|(_, node)| *node).chain(tests))
}

pub fn of_nodes(graph: &Graph, nodes: impl IntoIterator<Item = NodeId>) -> Result<Vec<Download>> {
    let mut downloads = BTreeMap::new();
    for id in graph.needed_by(nodes) {
        let Op::Task(task, _) = graph.op(id) else { continue };
        let label = graph.label(id);
        for (material, task) in task.materials().map_err(|error| error.with_label(label))? {
            let key = (task.kind(), task.key()?);
            downloads.entry(key).or_insert(Download { label: label.clone(), material, task });
        }
    }
    Ok(downloads.into_values().collect())
}

/// Fetches them all into the store of `cache`.
pub async fn download(cx: &Context, cache: &Arc<ActionCache>, all: Vec<Download>) -> Vec<Error> {
    let mut graph = Graph::default();
    let nodes = all.into_iter().map(|it| graph.add(it.label, Op::Task(it.task, Vec::new())));
    let parts = nodes.enumerate().map(|(at, node)| (at.to_string(), node)).collect();
    let node = graph.add("".into(), Op::Merge(parts));
    cx.engine(cache).build(Arc::new(graph), &goals([node])).await.errors
}
