//! Evaluates single nodes, and keeps what they yield.
//!
//! A result from a remote cache is at first only a digest. Its files are fetched when an action
//! that must run, or an export, needs them; and if they cannot be had, its own action runs after all.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hbuild_exec::events::{Event, Listener, Status, Step, StepEvent, Usage};
use hbuild_exec::threads::{joined, on_disk, on_disk_for_long};
use hbuild_store::completeness::Extent;
use hbuild_store::tree::path;
use hbuild_store::{
    Digest, Entry, Error, ErrorKind, Material, Result, Store, TreeEditor, import, suggest,
};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::critical_path::CriticalPaths;
use super::{Engine, command, test};
use crate::cache::{CachedResult, Need};
use crate::graph::{Graph, NodeId, Op};
use crate::lifecycle::Policy;
use crate::task::{self, Task};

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
            pins: Vec::new(),
        }
    }
}

/// The nodes of one build.
pub struct Nodes {
    engine: Arc<Engine>,
    graph: Arc<Graph>,
    critical_paths: CriticalPaths,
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
    fn step(&self, id: NodeId, kind: &str, subject: &str) -> Step {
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

    fn inputs(&self, id: NodeId) -> impl Iterator<Item = (NodeId, &Evaluated)> {
        let evaluated = |input: NodeId| Some((input, self.evaluated[input.index()].get()?));
        self.graph.op(id).each_input().filter_map(evaluated)
    }
}

/// One evaluation of a node, whose inputs have been evaluated.
pub struct Visit {
    nodes: Arc<Nodes>,
    id: NodeId,
    /// Whether the node has a value already, and is to yield that value's files.
    pub is_revisit: bool,
}

impl Visit {
    pub fn engine(&self) -> &Arc<Engine> {
        &self.nodes.engine
    }

    pub fn label(&self) -> &str {
        self.nodes.graph.label(self.id)
    }

    pub fn need(&self) -> Need {
        if self.is_revisit { Need::Files } else { Need::Digests }
    }

    pub fn step(&self, kind: &str, subject: &str) -> Step {
        self.nodes.step(self.id, kind, subject)
    }

    /// Does `work`, which may read the inputs' folders but not their files. Of an input that is only a
    /// digest, the folders are downloaded if `work` misses any. If that fails, the input is made here.
    pub async fn read_inputs<T>(&self, work: impl Fn(&Store, &[Entry]) -> Result<T>) -> Result<T> {
        let cache = &self.engine().life.cache;
        let entries = self.entries();
        let absent = self.absent();
        let attempt = || on_disk(|| work(cache.store(), &entries));
        let lacks_folders = |done: &Result<T>| {
            !absent.is_empty() && done.as_ref().is_err_and(|error| error.kind == ErrorKind::Damaged)
        };
        let mut done = attempt().await;
        if lacks_folders(&done) {
            let trees =
                absent.iter().filter_map(|input| Some(self.nodes.value(*input)?.entry.clone()));
            cache.fetch_all(trees.collect(), Extent::Folders).await?;
            done = attempt().await;
        }
        if lacks_folders(&done) {
            self.complete_inputs().await?;
            done = attempt().await;
        }
        done
    }

    /// Brings the inputs' files into the store, and gives the critical path behind the node.
    pub async fn get_ready(&self) -> Result<Duration> {
        self.complete_inputs().await?;
        on_disk(|| self.nodes.critical_paths.behind(self.engine().life.store(), self.id)).await
    }

    /// What the inputs have yielded, in the order of [`Op::inputs`].
    fn entries(&self) -> Vec<Entry> {
        self.nodes.inputs(self.id).map(|(_, input)| input.value.entry.clone()).collect()
    }

    /// The inputs whose files may not be here.
    fn absent(&self) -> Vec<NodeId> {
        let inputs = self.nodes.inputs(self.id);
        inputs
            .filter(|(_, input)| !matches!(input.completion.get(), Some(Ok(()))))
            .map(|(id, _)| id)
            .collect()
    }

    async fn complete_inputs(&self) -> Result<()> {
        // Tasks of their own, or a long chain of lost results would be as deep a stack.
        let mut tasks: JoinSet<_> =
            self.absent().into_iter().map(|id| self.nodes.clone().complete(id)).collect();
        while let Some(done) = tasks.join_next().await {
            joined(done)?;
        }
        Ok(())
    }

    /// Gets the files of `value`, which the node has yielded.
    async fn bring(self, value: &Value) -> Result<()> {
        let Some(info) = &value.action else {
            // Even for a path in a tree: only whole results are checked against their pins.
            return self.complete_inputs().await;
        };
        if let Op::Run(_) = self.nodes.graph.op(self.id) {
            let logs = [info.printed, info.device_calls].into_iter().flatten();
            let files = logs.map(|log| Entry::file(log, false)).chain([value.entry.clone()]);
            if self.engine().life.cache.fetch_all(files.collect(), Extent::Everything).await? {
                return Ok(());
            }
        }
        let message =
            format!("{} has given another result than the remote cache named", self.label());
        // Later keys hold the old digest, so with another the engine has to start over.
        let is_same = self.evaluate().await?.entry == value.entry;
        if is_same { Ok(()) } else { Err(Error::new(ErrorKind::Damaged, message)) }
    }

    async fn evaluate(self) -> Result<Value> {
        let graph = self.nodes.graph.clone();
        let label = graph.label(self.id);
        let value = match graph.op(self.id) {
            // Boxed, because thousands of nodes can wait at once and these futures are large.
            Op::Run(run) => Box::pin(command::build(self, run)).await,
            Op::Test(test) => Box::pin(test::run(self, test)).await,
            Op::Task(task, _) => Box::pin(self.run_task(task)).await,
            op => self.compute(op).await,
        };
        value.map_err(|error| error.with_label(label))
    }

    async fn run_task(&self, task: &Arc<dyn Task>) -> Result<Value> {
        let life = &self.engine().life;
        let step = self.step(task.kind(), &task.subject());
        // A task that cannot name its pins says so when it runs.
        let pins: Vec<_> =
            task.materials().into_iter().flatten().map(|(material, _)| material).collect();
        life.listener.step(&step, StepEvent::Pins(&pins));
        let policy = Policy {
            upload: task.upload_policy(),
            need: self.need(),
            may_reuse: true,
            is_revisit: self.is_revisit,
        };
        let get_ready = || -> BoxFuture<_> { Box::pin(self.get_ready()) };
        let made =
            task::perform(life, step.clone(), task.clone(), self.entries(), policy, &get_ready)
                .await?;
        Ok(Value::of_action(
            &made,
            ActionInfo { pins, ..ActionInfo::new(&step, task::OUTPUT.to_owned(), made.id.key) },
        ))
    }

    /// Evaluates a node that is no action.
    async fn compute(&self, op: &Op) -> Result<Value> {
        let life = &self.engine().life;
        let entry = match op {
            Op::Source(source) => {
                let engine = self.engine().clone();
                let own = source.clone();
                let read = move || import::source(engine.life.store(), &own, &engine.ignores);
                let import::Imported { entry, stamps } = on_disk_for_long(read).await?;
                life.listener.on(Event::SourceRead { path: &source.path, entry: &entry });
                return Ok(Value { stamps, ..Value::here(entry) });
            }
            Op::Warn(_) => {
                let file = &self.entries()[0];
                if file.digest().is_some_and(|text| text.size > 0) {
                    self.complete_inputs().await?;
                }
                on_disk(|| warn(life.store(), &*life.listener, self.label(), file)).await?;
                return Ok(Value::here(Entry::Dir(life.store().empty_tree())));
            }
            Op::Symlink(target) => Entry::Symlink(target.clone()),
            Op::Text { content, executable } => Entry::file(
                on_disk(|| life.store().put_bytes(content.as_bytes())).await?,
                *executable,
            ),
            Op::Merge(parts) => {
                let merge = |store: &Store, entries: &[Entry]| {
                    let mut tree = TreeEditor::new(store);
                    parts
                        .iter()
                        .zip(entries)
                        .try_for_each(|((at, _), entry)| tree.merge(at, entry))?;
                    tree.finish().map(Entry::Dir)
                };
                self.read_inputs(merge).await?
            }
            Op::Select(_, at) => {
                self.read_inputs(|store, trees| select(store, &trees[0], at)).await?
            }
            Op::CopyModes(_) => {
                self.read_inputs(|store, trees| store.with_modes_of(&trees[0], &trees[1])).await?
            }
            Op::DeviceCalls(run) => {
                let calls =
                    self.nodes.value(*run).and_then(|run| run.action.as_ref()?.device_calls);
                Entry::file(calls.unwrap_or(life.store().empty_tree()), false)
            }
            Op::Run(_) | Op::Test(_) | Op::Task(..) => unreachable!("actions are not computed"),
        };
        Ok(Value { is_here: self.absent().is_empty(), ..Value::here(entry) })
    }
}

fn warn(store: &Store, listener: &dyn Listener, label: &str, file: &Entry) -> Result<()> {
    let Entry::File { digest, .. } = file else {
        return Err(Error::input(format!("cannot take warnings from a {}", file.noun())));
    };
    for line in String::from_utf8_lossy(&store.read(*digest)?).lines() {
        listener.on(Event::RuleWarning(&format!("{label}: {line}")));
    }
    Ok(())
}

fn select(store: &Store, tree: &Entry, path: &str) -> Result<Entry> {
    let Entry::Dir(tree) = tree else {
        return Err(Error::input(format!("cannot take `{path}` from a {}", tree.noun())));
    };
    if let Some((_, entry)) = store.resolve(*tree, path)?.found {
        return Ok(entry);
    }
    let error = Error::input(format!("there is no `{path}` in the tree that it is taken from"));
    let (folder, name) = path::split(path);
    let Some((_, Entry::Dir(folder))) = store.resolve(*tree, folder)?.found else {
        return Err(error);
    };
    Err(match suggest(name, store.directory(folder)?.entries.keys().map(String::as_str)) {
        Some(similar) => error.with_hint(format!("did you mean `{similar}`?")),
        None => error,
    })
}
