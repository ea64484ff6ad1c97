//! `--dry-run`: looks every action up, and says which would run and why.

use std::sync::Arc;

use hbuild_core::{ErrorKind, Op, Options, Result};
use hbuild_explain::build_log::{LogStore, StepStatus};
use hbuild_explain::why::{self, Baseline};
use hbuild_starlark_rules::Analysis;

use crate::commands::project::goals;
use crate::commands::{Context, Outcome, Project};
use crate::settings::cache::Access;
use crate::ui;

/// `with_tests` takes the targets' tests in place of their outputs.
pub async fn run(cx: &Context, labels: Vec<String>, with_tests: bool) -> Result<Outcome> {
    let project = cx.blocking(move |cx| Project::load(cx, &labels)).await?;
    let cache = cx.open_cache(cx.cache_settings(Access::ReadOnly).await?).await?;
    let Analysis { mut graph, targets, tests, .. } = project.analysis;
    let nodes: Vec<_> = match with_tests {
        true => (tests.into_iter())
            .map(|(label, test)| graph.add(label.to_string().into(), Op::Test(Box::new(test))))
            .collect(),
        false => targets.into_iter().map(|(_, node)| node).collect(),
    };
    let graph = Arc::new(graph);
    let options = Options { dry_run: true, keep_going: true, ..cx.settings.engine.clone() };
    let engine = cx.engine_with(&cache, options, cx.events.clone());
    let mut built = engine.build(graph.clone(), &goals(nodes.clone())).await;
    built.errors.retain(|error| error.kind != ErrorKind::Stopped);

    cx.blocking(move |cx| {
        let store = cache.store();
        let log = cx.events.build_log.take(store.function());
        let missed: Vec<_> =
            log.steps.iter().filter(|it| it.status == StepStatus::Missed).collect();
        missed.iter().for_each(|step| cx.print_line(&format!("would run: {}", step.title())));
        let later = why::may_run(&graph, nodes, &built.entries());
        later.iter().for_each(|title| cx.print_line(&format!("may run:   {title}")));

        let earlier = LogStore::new(store, &cx.settings.workspace()?.root).logs();
        if !earlier.is_empty() && !missed.is_empty() {
            let read = |digest| store.read(digest).ok();
            let blocks = why::explain(&log, &missed, Baseline::Earlier(&earlier), &read);
            cx.say(&format!("because:\n{}", why::render(&blocks, false).join("\n")));
        }
        let count = ui::count(missed.len(), "action");
        let cached = log.steps.len() - missed.len();
        cx.say(&format!("{count} would run, {} may, and {cached} are cached", later.len()));
        Ok(built.errors.into())
    })
    .await
}
