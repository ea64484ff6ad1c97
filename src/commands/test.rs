//! `hbuild test`: from labels to a verdict on each test.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Error, ErrorKind, Event, Graph, Listener, NodeId, Op, Result};
use hbuild_starlark_rules::{Analysis, Pattern};

use super::{Outcome, Project, blocking, build};
use crate::args::Flags;
use crate::settings::sharing::Sharing;
use crate::ui::Progress;
use crate::workspace::Workspace;
use crate::{junit, outputs, settings};

pub async fn run(
    flags: Flags,
    labels: Vec<String>,
    rerun: bool,
    junit: Option<PathBuf>,
    progress: Arc<Progress>,
) -> Result<Outcome> {
    let flags = Flags { keep_going: true, ..flags };
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, farm) = blocking(move || {
        let junit =
            junit.map_or_else(|| outputs::junit(&Workspace::find()?.root, &*listener), Ok)?;
        listener.write_junit_to(junit::Destination::open(&junit)?);
        let project = Project::load(&flags, &labels, &listener)?;
        let Project { workspace, analysis, remote, .. } = &project;
        check_choice(&workspace.patterns(&labels)?, analysis)?;
        let sharing = Sharing::gather(&flags, remote, &workspace.root, &*listener)?;
        let farm = sharing.farm(&flags, listener.clone())?;
        let store = sharing.apply(settings::open_store(&flags)?, listener.clone())?;
        project.announce(&flags, &store, &listener);
        Ok((project.analysis, Arc::new(store), farm))
    })
    .await?;

    let Analysis { mut graph, tests, .. } = analysis;
    let mut nodes = Vec::new();
    for (label, test) in tests {
        progress.expect_test(label.to_string());
        nodes.push(graph.add(label.to_string().into(), Op::Test(Box::new(test))));
    }
    let graph = Arc::new(graph);
    let engine = build::with_farm(build::engine(&own_flags, store, progress.clone()), &farm);
    let errors = engine.test(graph.clone(), &nodes, rerun).await;
    progress.on(Event::UploadsPending(0));

    for node in nodes {
        progress.explain_untried(graph.label(node), || {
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
    Ok(Outcome { errors, ..Outcome::default() })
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
    let (mut seen, mut pending, mut labels) = (HashSet::new(), vec![node], HashSet::new());
    while let Some(node) = pending.pop() {
        if seen.insert(node) {
            labels.insert(&**graph.label(node));
            pending.extend(graph.op(node).inputs());
        }
    }
    labels
}
