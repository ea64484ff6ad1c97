//! What a build knew when it ended, so that the next one evaluates only what has changed.
//!
//! The invariant: each settled node yields what its settled inputs give, and a source's stamps
//! are those of the very files that its entry was read from. So a memo can be out of date, but never wrong.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::store::Survey;
use crate::{
    Digest, Entry, Goal, Graph, IgnoreFiles, Material, NodeId, Op, Result, Source, Step, Store,
    Task, parallel,
};

/// Looking one node up costs about as much as writing this many into a memo.
const WRITES_PER_LOOKUP: usize = 64;

/// A graph and its goals, with what each node yielded and the stamps of sources and outputs.
///
/// It stands in for the store's index, so it is for builds with no remote cache, no list of trusted
/// keys and no tools of the host. Only the program that serialized one may read it.
#[derive(Deserialize, Serialize)]
pub struct Memo {
    pub(crate) graph: Arc<Graph>,
    pub(crate) goals: Vec<Goal>,
    pub(crate) known: Known,
    /// Each source that is needed, with its stamps if those can stand for its content.
    sources: Vec<(NodeId, Option<Digest>)>,
    /// Whether little has changed, and some of it too lately to have stamps. The next build must then
    /// read that again and write the memo anyway, so this one leaves the old memo in place.
    #[serde(skip)]
    pub(crate) can_wait: bool,
}

/// What need not be done again.
#[derive(Default, Deserialize, Serialize)]
pub struct Known {
    /// By node.
    pub nodes: Vec<Option<Settled>>,
    /// The folder that each goal was copied to.
    pub copies: Vec<Option<Survey>>,
    /// Whether this differs from what was read.
    #[serde(skip)]
    pub is_new: bool,
    /// Whether some node is only a digest from a remote cache.
    #[serde(skip)]
    pub lacks_files: bool,
}

/// What a node yielded.
#[derive(Deserialize, Serialize)]
pub struct Settled {
    pub entry: Entry,
    pub action: Option<Box<Facts>>,
}

/// All that the listener hears of an action that is a hit.
#[derive(Deserialize, Serialize)]
pub struct Facts {
    pub kind: String,
    pub subject: String,
    /// The path of its output.
    pub output: String,
    pub key: Digest,
    pub toolchain: Option<Digest>,
    pub printed: Option<Digest>,
    pub device_calls: Option<Digest>,
    pub pins: Vec<Material>,
}

impl Facts {
    pub fn new(step: &Step, output: &str, key: Digest) -> Box<Self> {
        let (kind, subject, output) = (step.kind.clone(), step.subject.clone(), output.to_owned());
        let pins = Vec::new();
        Box::new(Self {
            kind,
            subject,
            output,
            key,
            toolchain: None,
            printed: None,
            device_calls: None,
            pins,
        })
    }
}

impl Known {
    pub fn nothing(graph: &Graph, goals: &[Goal]) -> Self {
        Self {
            nodes: (0..graph.size()).map(|_| None).collect(),
            copies: goals.iter().map(|_| None).collect(),
            ..Self::default()
        }
    }

    /// Forgets the copies that were touched. Meanwhile, `work` gets the nodes.
    pub fn check_copies(
        &mut self,
        store: &Store,
        goals: &[Goal],
        work: impl FnOnce(&[Option<Settled>]),
    ) {
        let pairs: Vec<_> = goals.iter().zip(&self.copies).collect();
        let check = || {
            parallel::map_with(&pairs, |stamper, (goal, copy)| {
                let both = goal.export.as_ref().zip(copy.as_ref());
                both.is_some_and(|(folder, copy)| store.is_still(folder, copy, stamper))
            })
        };
        let are_intact = parallel::beside(check, || work(&self.nodes));
        for (copy, is_intact) in self.copies.iter_mut().zip(are_intact) {
            copy.take_if(|_| !is_intact);
        }
    }
}

impl Memo {
    /// The memo of a build that is about to start from nothing.
    pub fn new(graph: Arc<Graph>, goals: Vec<Goal>) -> Self {
        let needed = graph.needed_by(goals.iter().map(|goal| goal.node)).into_iter();
        let sources = needed.filter_map(|id| source(&graph, id).map(|_| (id, None))).collect();
        Self { known: Known::nothing(&graph, &goals), graph, goals, sources, can_wait: false }
    }

    /// The work.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What is to be built.
    pub fn goals(&self) -> &[Goal] {
        &self.goals
    }

    /// Reads the sources that have changed, and forgets all that rests on them. Gives nothing if the
    /// build must start from a fresh graph: the store has lost something, or a task has to run that
    /// `restore` cannot make again from what it [saved](Task::saved).
    pub fn review(
        mut self,
        store: &Store,
        restore: impl Fn(&str) -> Option<Arc<dyn Task>>,
    ) -> Option<Self> {
        let needed = self.graph.ids().filter(|id| self.known.nodes[id.index()].is_some()).collect();
        let changed = self.read_sources(store).ok()?;
        let is_fresh = |(id, stamps): &(NodeId, Option<_>)| {
            stamps.is_none() && changed.binary_search(id).is_ok()
        };
        let (has_fresh_edit, edits) = (self.sources.iter().any(is_fresh), changed.len());
        let open = self.reopen(needed, changed);
        self.can_wait =
            has_fresh_edit && (edits + open.len()) * WRITES_PER_LOOKUP < self.graph.size();
        for id in &open {
            if matches!(self.graph.op(*id), Op::Task(..))
                && let Op::Task(task, _) = Arc::get_mut(&mut self.graph)?.op_mut(*id)
            {
                *task = restore(&task.saved()?)?;
            }
        }
        let settled = self.known.nodes.iter().flatten();
        store.use_results(settled.filter_map(|node| Some(node.action.as_ref()?.key)));

        let mut wanted: Vec<_> =
            open.iter().flat_map(|id| self.graph.op(*id).each_input()).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let is_here = |id: &NodeId| match &self.known.nodes[id.index()] {
            // A result that is in use keeps all its files.
            Some(Settled { entry, action: Some(_) }) => {
                entry.digest().is_none_or(|it| store.has(it))
            }
            Some(Settled { entry, action: None }) => has_all(store, entry),
            None => true,
        };
        wanted.iter().all(is_here).then_some(self)
    }

    /// Takes the stamps of the sources that a build has read.
    pub(crate) fn stamp(&mut self, read: &HashMap<NodeId, Option<Digest>>) {
        for (id, stamps) in &mut self.sources {
            *stamps = read.get(id).copied().unwrap_or(*stamps);
        }
    }

    /// Brings the sources up to date, and returns those with another content, in order.
    fn read_sources(&mut self, store: &Store) -> Result<Vec<NodeId>> {
        let graph = &self.graph;
        let ignores = IgnoreFiles::default();
        let fresh = parallel::map_with(&self.sources, |stamper, (id, before)| {
            let source = source(graph, *id)?;
            (before.is_none() || store.stamps_of(source, &ignores, stamper) != *before)
                .then(|| Box::new(store.read_source(source, &ignores)))
        });
        let mut changed = Vec::new();
        for ((id, before), fresh) in self.sources.iter_mut().zip(fresh) {
            let Some(fresh) = fresh else { continue };
            let (entry, stamps) = (*fresh)?;
            let node = &mut self.known.nodes[id.index()];
            self.known.is_new |= std::mem::replace(before, stamps) != stamps;
            if node.as_ref().is_none_or(|node| node.entry != entry) {
                *node = Some(Settled { entry, action: None });
                self.known.is_new = true;
                changed.push(*id);
            }
        }
        Ok(changed)
    }

    /// Unsettles those of `needed` that rest on the `changed` sources, and returns them.
    fn reopen(&mut self, mut needed: Vec<NodeId>, changed: Vec<NodeId>) -> Vec<NodeId> {
        let Some(first) = changed.iter().min().copied() else { return Vec::new() };
        let mut differs = vec![false; self.graph.size()];
        changed.iter().for_each(|id| differs[id.index()] = true);
        needed.retain(|id| {
            let is_open =
                *id > first && self.graph.op(*id).each_input().any(|it| differs[it.index()]);
            if is_open {
                (differs[id.index()], self.known.nodes[id.index()]) = (true, None);
            }
            is_open
        });
        for (goal, copy) in self.goals.iter().zip(&mut self.known.copies) {
            copy.take_if(|_| differs[goal.node.index()]);
        }
        needed
    }
}

fn source(graph: &Graph, id: NodeId) -> Option<&Source> {
    if let Op::Source(source) = graph.op(id) { Some(source) } else { None }
}

fn has_all(store: &Store, entry: &Entry) -> bool {
    match entry {
        Entry::Dir(tree) => {
            let folder = store.has(*tree).then(|| store.directory(*tree).ok()).flatten();
            folder.is_some_and(|folder| folder.entries.values().all(|it| has_all(store, it)))
        }
        entry => entry.digest().is_none_or(|blob| store.has(blob)),
    }
}
