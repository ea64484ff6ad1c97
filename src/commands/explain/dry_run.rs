//! `--dry-run`: looks every action up, and says which would run and why.
//!
//! A key holds the content of inputs, so what follows a miss cannot be looked up. It may run.

use std::sync::Arc;

use hbuild_core::{ErrorKind, Goal, Op, Result};
use hbuild_starlark_rules::Analysis;

use crate::args::Flags;
use crate::commands::{Outcome, Project, blocking, build};
use crate::journal::{Fate, Shelf};
use crate::settings;
use crate::settings::sharing::Sharing;
use crate::ui::{self, Progress};
use crate::why::{self, Baseline, Messages};

/// `with_tests` takes the targets' tests in place of their outputs.
pub async fn run(
    flags: Flags,
    labels: Vec<String>,
    with_tests: bool,
    progress: Arc<Progress>,
) -> Result<Outcome> {
    let flags = Flags { keep_going: true, remote_read_only: true, ..flags };
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, shelf) = blocking(move || {
        let Project { workspace, analysis, remote, .. } =
            Project::load(&flags, &labels, &listener)?;
        let sharing = Sharing::gather(&flags, &remote, &workspace.root, &*listener)?;
        let store = sharing.apply(settings::open_store(&flags)?, listener)?;
        let shelf = Shelf::new(&store, &workspace.root);
        Ok((analysis, Arc::new(store), shelf))
    })
    .await?;

    let Analysis { mut graph, targets, tests, .. } = analysis;
    let nodes: Vec<_> = match with_tests {
        true => (tests.into_iter())
            .map(|(label, test)| graph.add(label.to_string().into(), Op::Test(Box::new(test))))
            .collect(),
        false => targets.into_iter().map(|(_, node)| node).collect(),
    };
    let goals: Vec<_> = nodes.iter().map(|&node| Goal { node, export: None }).collect();
    let (graph, engine) =
        (Arc::new(graph), build::engine(&own_flags, store.clone(), progress.clone()));
    engine.only_look_up();
    let mut built = engine.build(graph.clone(), &goals).await;
    built.errors.retain(|error| error.kind != ErrorKind::Stopped);

    blocking(move || {
        let journal = progress.take_journal(store.function());
        let missed: Vec<_> = journal.steps.iter().filter(|it| it.fate == Fate::Missed).collect();
        missed
            .iter()
            .for_each(|step| progress.print(&ui::line(&format!("would run: {}", step.title()))));
        let is_known = |node: &hbuild_core::NodeId| built.entries[node.index()].is_some();
        let mut later = 0;
        for node in graph.needed_by(nodes) {
            let (kind, subject) = match graph.op(node) {
                op if op.inputs().iter().all(is_known) => continue,
                Op::Run(run) => (run.kind.as_str(), run.subject.clone()),
                Op::Test(test) => ("test", test.run.subject.clone()),
                Op::Task(task, _) => (task.kind(), task.subject()),
                _ => continue,
            };
            let line = format!("may run:   {} {kind} {subject}", graph.label(node));
            progress.print(&ui::line(line.trim_end()));
            later += 1;
        }

        let (earlier, read) = (shelf.journals(), |digest| store.read(digest).ok());
        let reasons =
            why::explain(&journal, &missed, Baseline::Earlier(&earlier), &Messages::new(&read));
        if !earlier.is_empty() && !missed.is_empty() {
            let lines = why::render(&why::blocks(&journal, &reasons), false).join("\n");
            progress.say(&format!("because:\n{lines}"));
        }
        let (cached, count) =
            (journal.steps.len() - missed.len(), ui::count(missed.len(), "action"));
        progress.say(&format!("{count} would run, {later} may, and {cached} are cached"));
        Ok(Outcome { errors: built.errors, ..Outcome::default() })
    })
    .await
}
