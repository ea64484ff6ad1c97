//! `hbuild verify LABEL`: builds targets in two empty stores, the second time on what looks like
//! another host.

use std::sync::Arc;
use std::time::Duration;

use hbuild_core::Result;
use hbuild_release::verify::{OutputRecorder, not_reproducible};
use hbuild_toolchains::{LocalCopies, Vendor};

use super::{identical_or_differs, show_difference};
use crate::commands::project::goals;
use crate::commands::{Context, Outcome, Project};
use crate::events::Both;
use crate::settings::cache::CacheSettings;
use crate::{host, ui};

/// Over a second, so that a build that records the time gets another.
const PAUSE: Duration = Duration::from_millis(1100);
const MOST_NAMED: usize = 10;

pub async fn run(cx: &Context, labels: Vec<String>) -> Result<Outcome> {
    let outer = cx.open_cache(CacheSettings::for_downloads()).await?;
    // What the first build downloads is kept for the second.
    let downloads = outer.store().scratch()?;
    let vendor = Vendor::create(downloads.path())?;
    let mut local_copies = LocalCopies {
        store: Some(outer.clone()),
        keep_in: Some(vendor.clone()),
        ..cx.settings.local_copies()?
    };
    local_copies.folders.push(vendor);
    let analysis =
        cx.blocking(move |cx| Project::load_with(cx, &labels, local_copies)).await?.analysis;
    let first = cx.temporary_cache(&outer, CacheSettings::default()).await?;
    let second = cx.temporary_cache(&outer, CacheSettings::default()).await?;
    let caches = [&first.cache, &second.cache];
    let goals = goals(analysis.targets.iter().map(|(_, node)| *node));
    let graph = Arc::new(analysis.graph);

    let another = |count: usize| if count == 1 { 2 } else { count / 2 };
    let mut trees = Vec::new();
    let mut outputs = Vec::new();
    for (cache, host_variation) in caches.into_iter().zip([None, Some(another(host::cores()))]) {
        let mut options = cx.settings.engine.clone();
        if let Some(cpus) = host_variation {
            options.variation = Some(hbuild_sandbox::HostVariation { cpus });
            options.jobs = another(options.jobs);
            cx.say(&format!(
                "Building again: {}, {} shown, folders listed backwards, another store, later",
                ui::count(options.jobs, "job"),
                ui::count(cpus, "processor")
            ));
            tokio::time::sleep(PAUSE).await;
        }
        let recorder = Arc::new(OutputRecorder::default());
        let listener = Arc::new(Both(cx.events.clone(), recorder.clone()));
        let built = cx.engine_with(cache, options, listener).build(graph.clone(), &goals).await;
        if !built.errors.is_empty() {
            return Ok(built.errors.into());
        }
        trees.push(built.trees);
        outputs.push(recorder.take());
    }

    let differs = trees[0] != trees[1];
    let faults = not_reproducible(&outputs[0], &outputs[1]);
    match (faults.first(), differs) {
        (Some(&runs), true) => {
            cx.print(&format!("The first action that differs: {}", ui::describe(&runs[0].step)));
            show_difference(cx, caches, runs).await?;
            for [run, _] in faults.iter().skip(1).take(MOST_NAMED) {
                cx.print(&format!("Also differs, on equal inputs: {}", ui::describe(&run.step)));
            }
        }
        (Some([run, _]), false) => cx.warn(&format!(
            "{} differs, which costs cache hits but does not reach the outputs",
            ui::describe(&run.step)
        )),
        (None, true) => cx.print("No action is at fault, so a source was edited meanwhile."),
        (None, false) => {}
    }
    for ((label, _), (a, b)) in analysis.targets.iter().zip(trees[0].iter().zip(&trees[1])) {
        cx.print(&format!("{label}: {}", identical_or_differs(a == b)));
        a.iter().for_each(|tree| cx.events.report.built(label.to_string(), *tree));
    }
    Ok(Outcome::of_comparison(differs))
}
