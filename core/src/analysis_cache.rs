//! The analysis cache: what a build knew when it ended, so that the next one evaluates only what has changed.
//!
//! Each node that has a value yields just what its inputs' values give, and a source's stamps are those
//! of the very files that its value was read from. So an entry can be out of date, but never wrong.

use std::path::Path;
use std::sync::Arc;

use hbuild_store::stamps::FolderStamps;
use hbuild_store::{Entry, IgnoreFiles, Result, Store, import, materialize, parallel};
use serde::{Deserialize, Serialize};

use crate::edits::Edits;
use crate::engine::{Built, Engine, Goal, Value};
use crate::graph::{Graph, NodeId, Op};
use crate::task::Task;

/// Checking fewer stamps than this is not worth a thread.
const STAMPS_PER_THREAD: usize = 256;

/// A graph and its goals, with what each node yielded and the stamps of sources and outputs.
///
/// It stands in for the store's index, so it is for builds with no remote cache, no list of trusted
/// keys and no tools of the host. Only the program that serialized one may read it.
#[derive(Deserialize, Serialize)]
pub struct CachedAnalysis {
    graph: Arc<Graph>,
    goals: Vec<Goal>,
    /// By node.
    values: Vec<Option<Value>>,
    /// By goal.
    exports: Vec<Option<FolderStamps>>,
    /// Whether this differs from what was read.
    #[serde(skip)]
    is_changed: bool,
}

impl CachedAnalysis {
    /// That of a build that is about to start from nothing.
    pub fn new(graph: Arc<Graph>, goals: Vec<Goal>) -> Self {
        let exports = goals.iter().map(|_| None).collect();
        Self { values: vec![None; graph.size()], exports, graph, goals, is_changed: true }
    }

    /// The work.
    pub fn graph(&self) -> &Arc<Graph> {
        &self.graph
    }

    /// What is to be built.
    pub fn goals(&self) -> &[Goal] {
        &self.goals
    }

    /// Reads the sources that have changed, and forgets all that rests on them. Gives nothing if the
    /// build must start from a fresh graph: the store has lost something, or a task has to run that
    /// `restore` cannot make again from what it [saved](Task::saved).
    ///
    /// With `edits`, every source is read, and watched from then on.
    pub fn review(
        mut self,
        store: &Store,
        edits: Option<&Edits>,
        restore: impl Fn(&str) -> Option<Arc<dyn Task>>,
    ) -> Option<Self> {
        let changed = self.read_sources(store, edits).ok()?;
        let open = self.forget_dependents(changed.clone());
        for id in &open {
            if matches!(self.graph.op(*id), Op::Task(..))
                && let Op::Task(task, _) = Arc::get_mut(&mut self.graph)?.op_mut(*id)
            {
                *task = restore(&task.saved()?)?;
            }
        }
        store.lease_results(
            self.values.iter().flatten().filter_map(|it| Some(it.action.as_ref()?.key)),
        );
        self.check_exports(store);

        let mut wanted: Vec<_> =
            open.iter().flat_map(|id| self.graph.op(*id).each_input()).collect();
        let is_watched =
            |id: &NodeId| edits.is_some() && matches!(self.graph.op(*id), Op::Source(_));
        // These have just been stored.
        wanted.retain(|id| !changed[id.index()] && !is_watched(id));
        wanted.sort_unstable();
        wanted.dedup();
        let is_here = |id: &NodeId| match &self.values[id.index()] {
            // A result that is leased keeps all its files.
            Some(Value { entry, action: Some(_), .. }) => {
                entry.digest().is_none_or(|it| store.has(it))
            }
            Some(Value { entry, .. }) => has_all(store, entry),
            None => true,
        };
        wanted.iter().all(is_here).then_some(self)
    }

    /// Builds what this lacks, and adds it. Also tells whether this is then worth saving.
    ///
    /// If one that was [reviewed](Self::review) meets damage, build again from a new one.
    pub async fn build(&mut self, engine: Arc<Engine>) -> (Built, bool) {
        let goal = |(goal, intact): (&Goal, &Option<_>)| Goal {
            node: goal.node,
            export: if intact.is_some() { None } else { goal.export.clone() },
        };
        let goals: Vec<_> = self.goals.iter().zip(&self.exports).map(goal).collect();
        let mut built =
            engine.build_from(&self.graph, &goals, &[], std::mem::take(&mut self.values)).await;
        self.values = std::mem::take(&mut built.values);
        for (stamps, new) in self.exports.iter_mut().zip(built.exports.drain(..)) {
            self.is_changed |= new.is_some();
            *stamps = new.or(stamps.take());
        }
        let is_whole =
            built.errors.is_empty() && self.values.iter().flatten().all(|value| value.is_here);
        (built, is_whole && self.is_changed)
    }

    /// Brings the sources up to date, and tells for each node whether it is one with another content.
    fn read_sources(&mut self, store: &Store, edits: Option<&Edits>) -> Result<Vec<bool>> {
        let source = |id: NodeId| match (self.graph.op(id), &self.values[id.index()]) {
            (Op::Source(source), Some(value)) => Some((id, source, value.stamps)),
            _ => None,
        };
        let sources: Vec<_> = self.graph.ids().filter_map(source).collect();
        let ignores = IgnoreFiles::default();
        let fresh = parallel::map(STAMPS_PER_THREAD, &sources, |&(id, source, stamps)| {
            let watch = |folder: &Path| edits.iter().for_each(|edits| edits.watch(folder));
            let is_read = edits.is_some()
                || stamps.is_none()
                || import::source_stamps(store, source, &ignores) != stamps;
            is_read.then(|| Box::new((id, import::watched_source(store, source, &ignores, &watch))))
        });
        let mut changed = vec![false; self.graph.size()];
        for (id, read) in fresh.into_iter().flatten().map(|boxed| *boxed) {
            let import::Imported { entry, stamps } = read?;
            let Some(value) = &mut self.values[id.index()] else { continue };
            changed[id.index()] = value.entry != entry;
            self.is_changed |= value.entry != entry || value.stamps != stamps;
            *value = Value { stamps, ..Value::here(entry) };
        }
        Ok(changed)
    }

    /// Forgets the values and exports that rest on the `changed` nodes, and returns the nodes to evaluate.
    fn forget_dependents(&mut self, mut changed: Vec<bool>) -> Vec<NodeId> {
        let mut open = Vec::new();
        for id in self.graph.ids() {
            let is_outdated =
                |_: &mut Value| self.graph.op(id).each_input().any(|it| changed[it.index()]);
            if self.values[id.index()].take_if(is_outdated).is_some() {
                changed[id.index()] = true;
                open.push(id);
            }
        }
        for (goal, stamps) in self.goals.iter().zip(&mut self.exports) {
            stamps.take_if(|_| changed[goal.node.index()]);
        }
        open
    }

    /// Forgets the exports that were touched.
    fn check_exports(&mut self, store: &Store) {
        let pairs: Vec<_> = self.goals.iter().zip(&self.exports).collect();
        let are_intact = parallel::map(STAMPS_PER_THREAD, &pairs, |(goal, stamps)| {
            let both = goal.export.as_ref().zip(stamps.as_ref());
            both.is_some_and(|(folder, stamps)| materialize::is_intact(store, folder, stamps))
        });
        for (stamps, is_intact) in self.exports.iter_mut().zip(are_intact) {
            stamps.take_if(|_| !is_intact);
        }
    }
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
