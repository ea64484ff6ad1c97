//! The work of one build, as plain data.
//!
//! Each node yields one [`Entry`](crate::Entry). A node can only name nodes that were added before
//! it, so a graph has no cycles.

mod env_if;
mod saved_task;
mod source_map;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use hbuild_exec::gpu::Vendor;
use hbuild_store::Source;

pub use self::env_if::EnvIf;
pub use self::source_map::SourceMap;
use crate::task::Task;

/// A node of a [`Graph`].
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct NodeId(u32);

impl NodeId {
    /// Its position in the graph, counting from zero.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Nodes, each with the label of the target that made it.
#[derive(Default, Deserialize, Serialize)]
pub struct Graph {
    nodes: Vec<(Arc<str>, Op)>,
    /// The roots of sources that are only temporary copies, each with the user's own folder if there is one.
    pub originals: BTreeMap<PathBuf, Option<PathBuf>>,
}

impl Graph {
    /// Adds a node.
    pub fn add(&mut self, label: Arc<str>, op: Op) -> NodeId {
        self.nodes.push((label, op));
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// What a node does.
    pub fn op(&self, id: NodeId) -> &Op {
        &self.nodes[id.index()].1
    }

    pub(crate) fn op_mut(&mut self, id: NodeId) -> &mut Op {
        &mut self.nodes[id.index()].1
    }

    /// The target that a node belongs to.
    pub fn label(&self, id: NodeId) -> &Arc<str> {
        &self.nodes[id.index()].0
    }

    /// `roots` and all that they need, each after its inputs.
    pub fn needed_by(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        let mut is_needed = vec![false; self.size()];
        roots.into_iter().for_each(|id| is_needed[id.index()] = true);
        for at in (0..self.size()).rev() {
            if is_needed[at] {
                self.nodes[at].1.each_input().for_each(|id| is_needed[id.index()] = true);
            }
        }
        self.ids().filter(|id| is_needed[id.index()]).collect()
    }

    /// Adds a node that yields all that `run` needs, as one tree for `Engine::launch`.
    pub fn add_runtime(&mut self, label: Arc<str>, run: &Run) -> NodeId {
        let parts = run.needs().enumerate().map(|(position, node)| (position.to_string(), node));
        self.add(label, Op::Merge(parts.collect()))
    }

    /// Where the user has `source`.
    fn host_path(&self, source: &Source) -> Option<PathBuf> {
        let root = self.originals.get(&source.root).map_or(Some(&source.root), Option::as_ref);
        Some(root?.join(&source.path))
    }

    /// Every node, each after its inputs.
    pub(crate) fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.size() as u32).map(NodeId)
    }

    /// The number of nodes.
    pub(crate) fn size(&self) -> usize {
        self.nodes.len()
    }
}

/// What a node does.
#[derive(Deserialize, Serialize)]
pub enum Op {
    /// Reads from the host.
    Source(Source),
    /// Yields a file.
    Text {
        /// Its content.
        content: String,
        /// Whether it can be run.
        executable: bool,
    },
    /// Yields a symlink with this target.
    Symlink(String),
    /// Yields the tree that [merging](crate::TreeEditor::merge) each node at its path gives.
    Merge(Vec<(String, NodeId)>),
    /// Yields what is at a path in a tree, following symlinks within that tree.
    Select(NodeId, String),
    /// Yields the first tree, with the modes that the same paths have in the second.
    CopyModes([NodeId; 2]),
    /// Shows each line of a file as a warning, in every build. Yields an empty folder.
    Warn(NodeId),
    /// Runs a command in the sandbox, and yields its output folder.
    Run(Box<Run>),
    /// Yields a text file on the GPU compiler calls that an [`Op::Run`] made. It has a line for each
    /// list of targets: those with commas between them, a tab, and one such call.
    DeviceCalls(NodeId),
    /// Runs a built-in task on what these nodes yield. One that was deserialized must be restored first.
    Task(#[serde(with = "saved_task")] Arc<dyn Task>, Vec<NodeId>),
    /// Runs a command in the sandbox to see whether it passes, and yields an empty folder.
    #[serde(skip)]
    Test(Box<Test>),
}

impl Op {
    /// The nodes that it needs.
    pub fn inputs(&self) -> Vec<NodeId> {
        self.each_input().collect()
    }

    /// Whether it is an action, which is looked up and counts as a step.
    pub(crate) fn is_action(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Task(..) | Self::Test(_))
    }

    pub(crate) fn each_input(&self) -> impl Iterator<Item = NodeId> {
        let (first, placed, rest): (_, &[(String, NodeId)], &[NodeId]) = match self {
            Self::Source(_) | Self::Text { .. } | Self::Symlink(_) => (None, &[], &[]),
            Self::Merge(parts) => (None, parts, &[]),
            Self::Select(node, _) | Self::DeviceCalls(node) => (Some(*node), &[], &[]),
            Self::Warn(file) => (Some(*file), &[], &[]),
            Self::CopyModes(trees) => (None, &[], trees),
            Self::Run(run) => (run.toolchain, &run.inputs, &[]),
            Self::Test(test) => (test.run.toolchain, &test.run.inputs, &test.after),
            Self::Task(_, inputs) => (None, &[], inputs),
        };
        first.into_iter().chain(placed.iter().map(|(_, node)| *node)).chain(rest.iter().copied())
    }
}

/// A command for the sandbox. Paths are absolute, as the command sees them.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Run {
    /// The kind of step, for progress and the report. It is no part of the key.
    pub kind: String,
    /// What it works on, for progress. It is no part of the key.
    pub subject: String,
    /// The program and its arguments.
    pub args: Vec<String>,
    /// Added to the fixed environment: `PATH`, `HOME`, `TMPDIR`, `USER`, `LC_ALL`, `TZ` and
    /// `SOURCE_DATE_EPOCH`. `HBUILD_JOBS`, the number of jobs to start at once, is set too, and
    /// is no part of the key.
    pub env: BTreeMap<String, String>,
    /// More variables, which depend on what the toolchain turns out to hold.
    pub env_if: Vec<EnvIf>,
    /// The working directory, which is made if no input has it.
    pub cwd: String,
    /// The tree at `/`. Without one, the command can only run on the host's own tools.
    pub toolchain: Option<NodeId>,
    /// What is merged into the toolchain, and where.
    pub inputs: Vec<(String, NodeId)>,
    /// Whether the files of inputs at `/` replace those of the toolchain. Otherwise a clash is an error.
    pub shadows_toolchain: bool,
    /// For a program's name, the path of a wrapper among the inputs. Every call of such a program on
    /// the `PATH`, by whatever path, then runs the wrapper, with the real program as first argument.
    /// For an absolute path, in which a name may end with `*`, a copy of the wrapper replaces each such file.
    pub wrappers: BTreeMap<String, String>,
    /// `/build` or folders below it that can be written, besides `output` and `/tmp`. Inputs in them
    /// are private copies, and look newer than all other inputs.
    pub writable: Vec<String>,
    /// The folder below `/build` whose content is the result. `/build` itself stands for all of `writable`,
    /// each at its place.
    pub output: String,
    /// The wall time that it may take.
    pub timeout: Option<Duration>,
    /// Set to make its compiler calls cached actions of their own.
    pub offload: Option<Offload>,
    /// Whether it finds a jobserver for `make` in `/dev/jobs`, given a toolchain. It is no part of
    /// the key.
    pub jobserver: bool,
    /// Folders that the command fills with an input's files, each with that input's path. `*` stands for
    /// any one name. This leads diagnostics and edits to those copies, and is no part of the key.
    pub copies: Vec<(String, String)>,
}

impl Run {
    /// Its toolchain, then its inputs.
    pub(crate) fn needs(&self) -> impl Iterator<Item = NodeId> {
        self.toolchain.into_iter().chain(self.inputs.iter().map(|(_, node)| *node))
    }
}

/// A command that passes if it exits with 0. What it writes is dropped.
#[derive(Clone, Debug)]
pub struct Test {
    /// The command.
    pub run: Run,
    /// Whose GPU it needs. Without one on the host, it is skipped.
    pub gpu: Option<Vendor>,
    /// What must be built first, though the command does not see it. It is no part of the key.
    pub after: Vec<NodeId>,
    /// The exit status by which it says that there is nothing to test. Its last line says why.
    pub skip_status: Option<u8>,
}

/// How to work on a target by hand, in a build folder that lasts.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Develop {
    /// Has the folder's inputs and variables. The words of the user's command are added to its own, if it has any.
    pub command: Run,
    /// The commands that configure a new folder. They see the inputs of `command`, not their own.
    pub setup: Vec<Run>,
    /// The paths of inputs that only `setup` reads, so that after a change the folder must start over.
    pub fixed: Vec<String>,
}

/// How the compiler calls of a [`Run`] are treated.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Offload {
    /// Keeps the device symbols of this recipe apart from those of others.
    pub namespace: String,
    /// Whether its calls are a configure step's trials. It is no part of the key.
    pub probes: bool,
    /// Whether each call that builds a fat binary does so for the requested GPUs, whatever it names.
    pub force_gpus: bool,
    /// The names of the generators whose calls are cached steps too, besides the well-known ones.
    pub cache_programs: Vec<String>,
    /// Whether its calls are caught only to be changed, and then run in place. The engine sets this.
    pub in_place: bool,
}
