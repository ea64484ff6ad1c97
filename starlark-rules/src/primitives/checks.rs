//! The part of `ctx.actions` by which a rule makes sure that it gives what was asked for.

use std::collections::HashSet;
use std::slice::SliceIndex;

use hbuild_core::{Graph, NodeId, Op};
use starlark::environment::MethodsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;

use super::List;
use super::actions::Actions;
use crate::diagnostic::Raised;
use crate::package::{Checked, Gpus};
use crate::session::Scope;
use crate::values::Artifact;

#[starlark_module]
pub fn methods(builder: &mut MethodsBuilder) {
    /// Yields an empty folder if `folder` has code for these GPU targets, and else an error.
    fn check_gpus<'v>(
        #[starlark(this)] _this: &Actions,
        folder: &Artifact,
        #[starlark(require = named, default = List::default())] gpus: List<String>,
        #[starlark(require = named, default = List::default())] gpus_if_any: List<String>,
        #[starlark(require = named, default = List::default())] gpu_exempt: List<String>,
        #[starlark(require = named, default = List::default())] calls: List<&'v Artifact>,
        #[starlark(require = named, default = false)] packages: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Artifact> {
        let gpus =
            Gpus { required: gpus.items, if_any: gpus_if_any.items, exempt: gpu_exempt.items };
        let checked = if packages { Checked::Packages } else { Checked::Output };
        gpus.check().map_err(Raised::from)?;
        let scope = Scope::of(eval)?;
        let inputs = [folder].into_iter().chain(calls.items).map(|input| input.0).collect();
        scope.add(Op::Task(scope.session.packager.gpu_check(gpus, checked), inputs))
    }

    /// Yields an empty folder. Each build that needs it shows the lines of `file` as warnings, in its summary.
    fn warn(
        #[starlark(this)] _this: &Actions,
        file: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<Artifact> {
        Scope::of(eval)?.add(Op::Warn(file.0))
    }

    /// Whether files of the workspace or of an override are in it, patched or not.
    fn is_local(
        #[starlark(this)] _this: &Actions,
        artifact: &Artifact,
        eval: &mut Evaluator,
    ) -> starlark::Result<bool> {
        let graph = &Scope::of(eval)?.session.analysis.borrow().graph;
        // Only the first input of a `patch` task is the source. The others are the patches.
        let parts = parts_of(graph, artifact.0, "patch", ..1);
        Ok(parts.into_iter().any(|part| matches!(graph.op(part), Op::Source(_))))
    }
}

/// The nodes whose files make up `node`. It looks through merges and selections, and through tasks of
/// `kind` to their inputs at the positions `kept`. A command or any other task is itself a part.
pub fn parts_of(
    graph: &Graph,
    node: NodeId,
    kind: &str,
    kept: impl SliceIndex<[NodeId], Output = [NodeId]> + Copy,
) -> Vec<NodeId> {
    let mut pending = vec![node];
    let mut parts = Vec::new();
    let mut seen = HashSet::new();
    while let Some(node) = pending.pop() {
        match graph.op(node) {
            _ if !seen.insert(node) => {}
            Op::Merge(merged) => pending.extend(merged.iter().map(|(_, part)| *part)),
            Op::Select(folder, _) | Op::CopyModes([folder, _]) => pending.push(*folder),
            Op::Task(task, inputs) if task.kind() == kind => pending.extend(&inputs[kept]),
            _ => parts.push(node),
        }
    }
    parts
}
