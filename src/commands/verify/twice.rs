//! Builds targets in two empty stores, the second time on what looks like another host.
//!
//! Keys hold the content of inputs. So an action with one key and two results is itself at fault,
//! and those after it only pass the difference on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{Goal, Listener, Result};
use hbuild_toolchains::{Stock, Vendor};

use super::{Fresh, name, show_difference, verdict};
use crate::args::Flags;
use crate::commands::{Outcome, Project, blocking, build};
use crate::release::Relay;
use crate::ui::{self, Progress};
use crate::{host, settings};

/// Longer than the step of any clock that a build may read.
const PAUSE: Duration = Duration::from_millis(1100);
const MOST_NAMED: usize = 10;

pub async fn run(flags: Flags, labels: Vec<String>, progress: Arc<Progress>) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, stores, _downloads, _outer) = blocking(move || {
        let outer = Arc::new(settings::open_store_for_stock(&own_flags)?);
        // What the first build downloads is kept for the second.
        let downloads = outer.scratch()?;
        let shelf = Vendor::create(downloads.path())?;
        let mut stock = Stock {
            store: Some(outer.clone()),
            keep_in: Some(shelf.clone()),
            ..settings::stock(&own_flags)?
        };
        stock.folders.push(shelf);
        let project = Project::load_with(&own_flags, &labels, stock, &listener)?;
        Ok((project.analysis, [Fresh::new(&outer)?, Fresh::new(&outer)?], downloads, outer))
    })
    .await?;
    let goals: Vec<_> =
        analysis.targets.iter().map(|(_, node)| Goal { node: *node, export: None }).collect();
    let graph = Arc::new(analysis.graph);

    let (jobs, cpus) = (settings::engine_options(&flags).jobs, host::cores());
    let another = |count: usize| if count == 1 { 2 } else { count / 2 };
    let mut runs = Vec::new();
    for (fresh, is_second) in stores.iter().zip([false, true]) {
        let (relay, jobs) =
            (Relay::new(&progress, false), if is_second { another(jobs) } else { jobs });
        let flags = Flags { jobs: Some(jobs), ..flags.clone() };
        let engine = build::engine(&flags, fresh.store.clone(), relay.clone());
        if is_second {
            let (jobs, cpus) = (ui::count(jobs, "job"), another(cpus));
            progress.say(&format!(
                "Building again: {jobs}, {} shown, folders listed backwards, another store, later",
                ui::count(cpus, "processor")
            ));
            engine.disguise_host(cpus);
            tokio::time::sleep(PAUSE).await;
        }
        let built = engine.build(graph.clone(), &goals).await;
        if !built.errors.is_empty() {
            return Ok(Outcome { errors: built.errors, ..Outcome::default() });
        }
        runs.push((built.trees, relay.take()));
    }

    blocking(move || {
        let ((first_trees, first), (second_trees, second)) = (&runs[0], &runs[1]);
        let second: HashMap<_, _> = second.iter().map(|action| (action.key, action)).collect();
        let pairs = first.iter().filter_map(|action| Some((action, *second.get(&action.key)?)));
        let mut faults: Vec<_> = pairs.filter(|(a, b)| a.outputs != b.outputs).collect();
        // What a trial compile writes is thrown away.
        faults.retain(|(action, _)| action.step.kind != "probe");

        let differs = first_trees != second_trees;
        match (faults.first(), differs) {
            (Some(&(a, b)), true) => {
                progress.print(&format!("The first action that differs: {}", name(a)));
                show_difference([(&stores[0].store, a), (&stores[1].store, b)], &progress)?;
                for (action, _) in faults.iter().skip(1).take(MOST_NAMED) {
                    progress.print(&format!("Also differs, on equal inputs: {}", name(action)));
                }
            }
            (Some((action, _)), false) => progress.warn(&format!(
                "{} differs, which costs cache hits but does not reach the outputs",
                name(action)
            )),
            (None, true) => {
                progress.print("No action is at fault, so a source was edited meanwhile.")
            }
            (None, false) => {}
        }
        for ((label, _), (a, b)) in
            analysis.targets.iter().zip(first_trees.iter().zip(second_trees))
        {
            progress.print(&format!("{label}: {}", if a == b { "identical" } else { "differs" }));
            a.iter().for_each(|tree| progress.built(label.to_string(), format!("blake3:{tree}")));
        }
        verdict(differs)
    })
    .await
}
