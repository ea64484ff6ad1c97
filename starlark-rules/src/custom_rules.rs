//! Adds a GPU check to the outputs of a workspace's own rules, so that none lacks a requested target.
//! The standard rules add theirs in Starlark, where attributes can exempt files.

use std::collections::HashSet;

use hbuild_core::{Graph, NodeId, Op, Result};

use crate::Label;
use crate::package::{Checked, Gpus};
use crate::session::Session;
use crate::values::Artifact;

/// The `output` of the target `label`, made to fail if its device code lacks a requested target.
/// It is unchanged if the target ran no command for it, or if its rule has added a check already.
pub fn with_gpu_check(session: &Session, label: &Label, output: Artifact) -> Result<Artifact> {
    let gpus = Gpus::requested(&session.options);
    if gpus.if_any.is_empty() {
        return Ok(output);
    }
    let commands = unchecked_commands(&session.analysis.borrow().graph, label, output.0);
    if commands.is_empty() {
        return Ok(output);
    }
    gpus.check().map_err(|invalid| invalid.error)?;
    let task = session.packager.gpu_check(gpus, Checked::Output);
    let calls = commands.into_iter().map(|command| session.add(label, Op::DeviceCalls(command)).0);
    let inputs = [output.0].into_iter().chain(calls).collect();
    let check = session.add(label, Op::Task(task, inputs));
    Ok(session.add(label, Op::Merge([output.0, check.0].map(|it| ("/".to_owned(), it)).into())))
}

/// The commands of `label` that `output` depends on, or none if it also depends on a check of `label`.
fn unchecked_commands(graph: &Graph, label: &Label, output: NodeId) -> Vec<NodeId> {
    let label = label.to_string();
    let mut pending = vec![output];
    let mut seen = HashSet::new();
    let mut commands = Vec::new();
    while let Some(node) = pending.pop() {
        if **graph.label(node) != *label || !seen.insert(node) {
            continue;
        }
        match graph.op(node) {
            Op::Task(task, _) if matches!(task.kind(), "gpu-check" | "package") => {
                return Vec::new();
            }
            Op::Run(_) => commands.push(node),
            _ => {}
        }
        pending.extend(graph.op(node).inputs());
    }
    commands
}
