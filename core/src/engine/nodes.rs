//! The nodes of one build, and what they have yielded.

use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use hbuild_exec::events::{Event, Status, Step, StepEvent, Usage};
use hbuild_store::{Digest, Entry, Material, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::Engine;
use super::critical_path::CriticalPaths;
use super::visit::{Visit, warn};
use crate::cache::CachedResult;
use crate::graph::{Graph, NodeId, Op, SourceMap};
use crate::nested::Warnings;

/// What a node yields.
#[derive(Clone, Deserialize, Serialize)]
pub struct Value {
    /// Its file, symlink or folder.
    pub entry: Entry,
    /// Whether all its files are known to be in the store.
    pub(crate) is_here: bool,
    /// For a source, a digest of the stamps that its files had as they were read, if those can be trusted.
    pub(crate) stamps: Option<Digest>,
    pub(crate) action: Option<Arc<ActionInfo>>,
}

/// All that the listener hears of an action that is a hit.
#[derive(Deserialize, Serialize)]
pub struct ActionInfo {
    pub kind: String,
    pub subject: String,
    /// The path of its output.
    pub output: String,
    pub key: Digest,
    pub toolchain: Option<Digest>,
    pub printed: Option<Digest>,
    pub device_calls: Option<Digest>,
    pub warnings: Option<Digest>,
    pub pins: Vec<Material>,
}

impl Value {
    pub(crate) fn here(entry: Entry) -> Self {
        Self { entry, is_here: true, stamps: None, action: None }
    }

    pub(super) fn of_action(made: &CachedResult, info: ActionInfo) -> Self {
        let entry = made.result.outputs[&info.output].clone();
        Self { entry, is_here: made.is_here, stamps: None, action: Some(Arc::new(info)) }
    }
}

impl ActionInfo {
    pub fn new(step: &Step, output: String, key: Digest) -> Self {
        Self {
            kind: step.kind.clone(),
            subject: step.subject.clone(),
            output,
            key,
            toolchain: None,
            printed: None,
            device_calls: None,
            warnings: None,
            pins: Vec::new(),
        }
    }
}

/// The nodes of one build.
pub struct Nodes {
    pub engine: Arc<Engine>,
    pub graph: Arc<Graph>,
    pub critical_paths: CriticalPaths,
    /// The step of a node has this id plus the node's index.
    first_id: u64,
    evaluated: Vec<OnceLock<Evaluated>>,
}

struct Evaluated {
    value: Value,
    /// How bringing its files here ended.
    completion: OnceCell<Result<()>>,
    /// The ids of the steps whose outputs it is made of.
    makers: Vec<u64>,
}

impl Nodes {
    pub fn new(engine: Arc<Engine>, graph: Arc<Graph>, goals: Vec<NodeId>) -> Arc<Self> {
        Arc::new(Self {
            evaluated: (0..graph.size()).map(|_| OnceLock::new()).collect(),
            critical_paths: CriticalPaths::new(graph.clone(), goals),
            first_id: Step::reserve(graph.size()),
            engine,
            graph,
        })
    }

    /// What a node has yielded.
    pub fn value(&self, id: NodeId) -> Option<&Value> {
        self.evaluated[id.index()].get().map(|evaluated| &evaluated.value)
    }

    /// Evaluates a node whose inputs have been evaluated.
    pub async fn evaluate(self: Arc<Self>, id: NodeId) -> Result<NodeId> {
        let value = Visit { nodes: self.clone(), id, is_revisit: false }.evaluate().await?;
        self.set(id, value);
        Ok(id)
    }

    /// Takes a node's value from an earlier build, and tells the listener what evaluating it would have.
    pub fn replay(&self, id: NodeId, value: Value) {
        let life = &self.engine.life;
        let label = self.graph.label(id);
        match self.graph.op(id) {
            Op::Source(source) => {
                life.listener.on(Event::SourceRead { path: &source.path, entry: &value.entry })
            }
            Op::Warn(file) => {
                let shown = self
                    .value(*file)
                    .map(|file| warn(life.store(), &*life.listener, label, &file.entry));
                shown
                    .into_iter()
                    .flat_map(Result::err)
                    .for_each(|error| life.listener.warn(&error.message));
            }
            Op::Run(run) => {
                let list = value.action.as_ref().and_then(|info| info.warnings);
                let show =
                    |list| self.show_warnings(id, list, &SourceMap::new(self.graph.clone(), run));
                if let Some(Err(error)) = list.map(show) {
                    life.listener.warn(&error.message);
                }
            }
            _ => {}
        }
        if let Some(info) = &value.action {
            let step = self.step(id, &info.kind, &info.subject);
            let emit = |event| life.listener.step(&step, event);
            let outputs = &[(info.output.clone(), value.entry.clone())].into();
            emit(StepEvent::Key { key: info.key, toolchain: info.toolchain });
            if !info.pins.is_empty() {
                emit(StepEvent::Pins(&info.pins));
            }
            emit(StepEvent::Outputs {
                key: info.key,
                status: Status::Cached,
                is_nested: false,
                outputs,
            });
            info.printed.into_iter().for_each(|log| emit(StepEvent::Printed(log)));
            emit(StepEvent::Finished(Status::Cached, Usage::default()));
        }
        self.set(id, value);
    }

    /// Shows or counts the compilers' warnings that the action of a node has stored as `list`. This blocks.
    pub fn show_warnings(&self, id: NodeId, list: Digest, sources: &SourceMap) -> Result<()> {
        let life = &self.engine.life;
        let count = Warnings::load(life.store(), list)?.show(sources, &*life.listener);
        if count > 0 {
            life.listener.on(Event::WarningsElsewhere { label: self.graph.label(id), list, count });
        }
        Ok(())
    }

    /// Brings all files of an evaluated node into the store.
    pub fn complete(self: Arc<Self>, id: NodeId) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let Some(Evaluated { value, completion, .. }) = self.evaluated[id.index()].get() else {
                return Ok(());
            };
            let visit = Visit { nodes: self.clone(), id, is_revisit: true };
            completion.get_or_init(|| visit.bring(value)).await.clone()
        })
    }

    fn set(&self, id: NodeId, value: Value) {
        let makers =
            if self.graph.op(id).is_action() { vec![self.step_id(id)] } else { self.needs(id) };
        let completion = OnceCell::new_with(value.is_here.then_some(Ok(())));
        let _ = self.evaluated[id.index()].set(Evaluated { value, completion, makers });
    }

    fn step_id(&self, id: NodeId) -> u64 {
        self.first_id + id.index() as u64
    }

    /// The step of a node. The listener is told whose outputs go into it.
    pub fn step(&self, id: NodeId, kind: &str, subject: &str) -> Step {
        let step =
            Step { id: self.step_id(id), ..Step::new(self.graph.label(id).clone(), kind, subject) };
        self.engine.life.listener.step(&step, StepEvent::Needs(&self.needs(id)));
        step
    }

    /// The ids of the steps whose outputs the inputs of a node are made of.
    fn needs(&self, id: NodeId) -> Vec<u64> {
        let mut ids: Vec<_> =
            self.inputs(id).flat_map(|(_, input)| input.makers.iter().copied()).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    /// The inputs of a node whose files may not be here.
    pub fn absent_inputs(&self, id: NodeId) -> Vec<NodeId> {
        let is_here = |input: &Evaluated| matches!(input.completion.get(), Some(Ok(())));
        self.inputs(id).filter(|(_, input)| !is_here(input)).map(|(id, _)| id).collect()
    }

    fn inputs(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &Evaluated)> {
        let evaluated = |input: NodeId| Some((input, self.evaluated[input.index()].get()?));
        self.graph.op(id).each_input().filter_map(evaluated)
    }
}
