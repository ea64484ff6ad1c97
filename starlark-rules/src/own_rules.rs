//! Holds the outputs of a workspace's own rules to the requested GPU targets. The standard rules
//! make that check themselves, with their attributes for exemptions.

use std::collections::HashSet;

use hbuild_core::{Graph, NodeId, Op, Result};

use crate::Label;
use crate::package::{Checked, Gpus};
use crate::primitives::Artifact;
use crate::session::Session;

/// The `output` of the target `label`, which fails if it has device code that lacks a requested target.
/// One that no command of the target went into, or that its rule has checked, stays as it is.
pub fn checked(session: &Session, label: &Label, output: Artifact) -> Result<Artifact> {
    // `extra_gfx` can also allow what is no processor, such as amdgcnspirv.
    let gfx = session.options.gfx.iter().filter(|target| target.starts_with("gfx")).cloned();
    let sm = session.options.sm.iter().map(|target| format!("sm_{target}"));
    let requested: Vec<_> = gfx.chain(sm).collect();
    if requested.is_empty() {
        return Ok(output);
    }
    let commands = unchecked_commands(&session.analysis.borrow().graph, label, output.0);
    if commands.is_empty() {
        return Ok(output);
    }
    let gpus = Gpus { required: Vec::new(), if_any: requested, exempt: Vec::new() };
    gpus.check().map_err(|invalid| invalid.error)?;
    let task = session.packager.gpu_check(gpus, Checked::Output);
    let calls = commands.into_iter().map(|command| session.add(label, Op::DeviceCalls(command)).0);
    let inputs = [output.0].into_iter().chain(calls).collect();
    let check = session.add(label, Op::Task(task, inputs));
    Ok(session.add(label, Op::Merge([output.0, check.0].map(|it| ("/".to_owned(), it)).into())))
}

/// The commands of `label` that `output` rests on, or none if it rests on a check of that target too.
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
