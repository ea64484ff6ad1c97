//! The downloads that some targets need, apart from all that is made of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{Goal, Graph, Material, NodeId, Op, Result, Task};
use hbuild_starlark_rules::Analysis;

/// One file or repository, with the first target that needs it.
pub struct Download {
    pub label: Arc<str>,
    pub material: Material,
    pub task: Arc<dyn Task>,
}

/// Each distinct download of the targets, their tests and their toolchains.
pub fn of_targets(analysis: Analysis) -> Result<Vec<Download>> {
    let Analysis { graph, targets, tests, .. } = analysis;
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

/// A build that fetches them all.
pub fn graph(downloads: Vec<Download>) -> (Graph, Goal) {
    let mut graph = Graph::default();
    let nodes = downloads.into_iter().map(|it| graph.add(it.label, Op::Task(it.task, Vec::new())));
    let parts = nodes.enumerate().map(|(at, node)| (at.to_string(), node)).collect();
    let node = graph.add("".into(), Op::Merge(parts));
    (graph, Goal { node, export: None })
}
