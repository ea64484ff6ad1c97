//! The nodes for source folders, less their excluded or ignored files.
//!
//! A source folder leaves out what git ignores. As a layer of a toolchain it must not: patterns such
//! as `*.so` and `bin/` are meant for a project's products, and would take a compiler's files too.

use std::collections::HashMap;
use std::sync::Arc;

use hbuild_core::{Graph, Ignore, NodeId, Op, Result, Source};

use crate::glob::{self, Ignored};
use crate::label::join;
use crate::workspace::Workspace;

/// What one analysis knows of its source folders.
#[derive(Default)]
pub struct Folders {
    /// The request behind each node from [`Self::without`].
    requests: HashMap<NodeId, Request>,
    /// The results of [`Self::as_layer`].
    layers: HashMap<NodeId, NodeId>,
}

/// A folder of the workspace, less what matches some patterns.
pub struct Request {
    pub folder: String,
    pub exclude: Vec<String>,
}

impl Folders {
    /// Adds the node for `request`, on behalf of the target `label`.
    pub fn without(
        &mut self,
        workspace: &Workspace,
        graph: &mut Graph,
        label: Arc<str>,
        request: Request,
    ) -> Result<NodeId> {
        let node = request.add(workspace, graph, label, Ignored::LeftOut)?;
        self.requests.insert(node, request);
        Ok(node)
    }

    /// The folder that `node` reads, if it is from [`Self::without`].
    pub fn folder_of(&self, node: NodeId) -> Option<&str> {
        self.requests.get(&node).map(|request| request.folder.as_str())
    }

    /// The node that yields what `node` does, and the ignored files too if it is a source folder or
    /// a folder in one.
    pub fn as_layer(
        &mut self,
        workspace: &Workspace,
        graph: &mut Graph,
        node: NodeId,
    ) -> Result<NodeId> {
        if let Some(layer) = self.layers.get(&node) {
            return Ok(*layer);
        }
        let label = graph.label(node).clone();
        let layer = match (self.requests.get(&node), graph.op(node)) {
            (Some(request), _) => request.add(workspace, graph, label, Ignored::Kept)?,
            (None, Op::Source(source)) => {
                let source = Source { ignore: Ignore::Nothing, ..source.clone() };
                graph.add(label, Op::Source(source))
            }
            (None, Op::Select(folder, path))
                if matches!(graph.op(*folder), Op::Source(_))
                    || self.requests.contains_key(folder) =>
            {
                let path = path.clone();
                let folder = self.as_layer(workspace, graph, *folder)?;
                graph.add(label, Op::Select(folder, path))
            }
            _ => node,
        };
        self.layers.insert(node, layer);
        Ok(layer)
    }
}

impl Request {
    fn add(
        &self,
        workspace: &Workspace,
        graph: &mut Graph,
        label: Arc<str>,
        ignored: Ignored,
    ) -> Result<NodeId> {
        let mut read = |path: &str| {
            let mut source = workspace.source(path);
            if ignored == Ignored::Kept {
                source.ignore = Ignore::Nothing;
            }
            graph.add(label.clone(), Op::Source(source))
        };
        let Some(kept) = glob::remainder(workspace, &self.folder, &self.exclude, ignored)? else {
            return Ok(read(&self.folder));
        };
        let parts = kept.into_iter().map(|path| {
            let node = read(&join(&self.folder, &path));
            (path, node)
        });
        let merge = Op::Merge(parts.collect());
        Ok(graph.add(label, merge))
    }
}
