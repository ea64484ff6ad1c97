//! `hbuild test`: from labels to a result for each test.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Error, ErrorKind, Event, Graph, Listener, NodeId, Op, Options, Result};
use hbuild_starlark_rules::{Analysis, Pattern};

use super::project::goals;
use super::{Context, Outcome, Project};
use crate::engine;
use crate::outputs;
use crate::settings::cache::Access;

pub async fn run(
    cx: &Context,
    labels: Vec<String>,
    rerun_tests: bool,
    junit: Option<PathBuf>,
) -> Result<Outcome> {
    let load = move |cx: &Context| {
        let usual = || outputs::junit(&cx.settings.workspace()?.root, &*cx.events);
        cx.events.junit.open(&junit.map_or_else(usual, Ok)?)?;
        Project::load(cx, &labels)
    };
    let project = cx.blocking(load).await?;
    check_choice(&project.request.patterns, &project.analysis)?;
    let cache_settings = cx.cache_settings(Access::ReadWrite).await?;
    let executor = cx.executor(&cache_settings).await?;
    let cache = cx.open_cache(cache_settings).await?;
    project.begin_log(cx, cache.store());

    let Analysis { mut graph, tests, .. } = project.analysis;
    let mut nodes = Vec::new();
    for (label, test) in tests {
        cx.events.junit.expect_test(label.to_string());
        nodes.push(graph.add(label.to_string().into(), Op::Test(Box::new(test))));
    }
    let graph = Arc::new(graph);
    let options = Options { rerun_tests, keep_going: true, ..cx.settings.engine.clone() };
    let engine = engine::new(options, &cache, cx.events.clone(), executor);
    let errors = engine.build(graph.clone(), &goals(nodes.clone())).await.errors;
    cx.events.on(Event::UploadsPending(0));

    for node in nodes {
        cx.events.junit.explain_not_run(graph.label(node), || {
            let needed = targets_below(&graph, node);
            let is_needed =
                |error: &&Error| error.label.as_deref().is_some_and(|label| needed.contains(label));
            errors
                .iter()
                .filter(|error| error.kind != ErrorKind::Stopped)
                .filter(is_needed)
                .collect()
        });
    }
    Ok(errors.into())
}

/// Patterns pick the tests among their targets, but a target that is named must be one.
fn check_choice(patterns: &[Pattern], analysis: &Analysis) -> Result<()> {
    let problem = patterns.iter().find_map(|pattern| match pattern {
        Pattern::Target(label) if !analysis.tests.contains_key(label) => {
            Some(format!("`{label}` is not a test"))
        }
        _ => None,
    });
    let none = || analysis.tests.is_empty().then(|| "none of these targets is a test".to_owned());
    problem.or_else(none).map_or(Ok(()), |problem| {
        Err(Error::input(problem).with_hint(
            "tests are `sh_test`, `cc_test`, `hip_test` and `cuda_test` targets, and the check \
            steps of `cmake`, `make` and `autotools` targets",
        ))
    })
}

/// The labels of `node` and of all that it needs.
fn targets_below(graph: &Graph, node: NodeId) -> HashSet<&str> {
    graph.needed_by([node]).into_iter().map(|node| &**graph.label(node)).collect()
}
