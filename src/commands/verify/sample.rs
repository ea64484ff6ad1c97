//! `hbuild verify --sample`: runs some cached actions again, and compares.

use std::sync::Arc;

use hbuild_core::{Listener, Options, Result};
use hbuild_release::verify::{OutputRecorder, Sample};
use hbuild_toolchains::LocalCopies;

use super::{identical_or_differs, show_difference};
use crate::commands::project::goals;
use crate::commands::{Context, Outcome, Project};
use crate::events::{Both, WithoutHits};
use crate::settings::cache::{Access, CacheSettings};
use crate::ui;

pub async fn run(cx: &Context, labels: Vec<String>, count: usize) -> Result<Outcome> {
    let outer = cx.open_cache(CacheSettings::for_downloads()).await?;
    let local_copies = LocalCopies { store: Some(outer.clone()), ..cx.settings.local_copies()? };
    let analysis =
        cx.blocking(move |cx| Project::load_with(cx, &labels, local_copies)).await?.analysis;
    let cache_settings = cx.cache_settings(Access::ReadOnly).await?;
    let empty;
    let cache = if cache_settings.remote.is_some() {
        // This machine's own results would hide the remote ones.
        empty = cx.temporary_cache(&outer, cache_settings).await?;
        empty.cache.clone()
    } else {
        cx.open_cache(cache_settings).await?
    };
    let goals = goals(analysis.targets.iter().map(|(_, node)| *node));
    let graph = Arc::new(analysis.graph);

    let mut sample = Sample::new(count);
    let mut checked = 0;
    let mut differs = false;
    let mut readers: Arc<dyn Listener> = cx.events.clone();
    loop {
        let recorder = Arc::new(OutputRecorder::default());
        let listener = Arc::new(Both(readers, recorder.clone()));
        let options = Options { rerun: sample.keys(), ..cx.settings.engine.clone() };
        let built = cx.engine_with(&cache, options, listener).build(graph.clone(), &goals).await;
        let outputs = recorder.take();
        for [cached, again] in sample.reruns(&outputs) {
            let is_same = cached.outputs == again.outputs;
            cx.print(&format!("{}: {}", ui::describe(&again.step), identical_or_differs(is_same)));
            if !is_same {
                show_difference(cx, [&cache, &cache], [cached, again]).await?;
            }
            checked += 1;
            differs |= !is_same;
        }
        if !built.errors.is_empty() {
            return Ok(Outcome { differs, ..built.errors.into() });
        }
        if !sample.pick(outputs) {
            break;
        }
        readers = Arc::new(WithoutHits(cx.events.clone()));
    }
    cx.print(&match (checked, differs) {
        (0, _) => "Nothing was cached, so nothing was checked".to_owned(),
        (_, false) => format!("Reran {}: all identical", ui::count(checked, "cached action")),
        (_, true) => format!("Reran {}: the cache differs", ui::count(checked, "cached action")),
    });
    Ok(Outcome::of_comparison(differs))
}
