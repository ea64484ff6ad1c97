//! What a dry run cannot look up. A key holds the content of its inputs, so an action that needs
//! the output of a miss has no key yet.

use hbuild_core::{Entry, Graph, NodeId, Op};

/// The titles of the actions below `goals` that lack an input. `entries` holds the output of each
/// node that was found.
pub fn may_run(graph: &Graph, goals: Vec<NodeId>, entries: &[Option<Entry>]) -> Vec<String> {
    let is_known = |node: &NodeId| entries[node.index()].is_some();
    let title = |node| {
        let (kind, subject) = match graph.op(node) {
            op if op.inputs().iter().all(is_known) => return None,
            Op::Run(run) => (run.kind.as_str(), run.subject.clone()),
            Op::Test(test) => ("test", test.run.subject.clone()),
            Op::Task(task, _) => (task.kind(), task.subject()),
            _ => return None,
        };
        Some(format!("{} {kind} {subject}", graph.label(node)).trim_end().to_owned())
    };
    graph.needed_by(goals).into_iter().filter_map(title).collect()
}
