//! Evaluates single nodes, and keeps what they yield.
//!
//! A result from a remote cache is at first only a digest. Its files are fetched when an action
//! that must run, or an export, needs them; and if they cannot be had, its own action runs after all.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::chains::Chains;
use super::{Engine, lost, run, task, test};
use crate::memo::{Facts, Settled};
use crate::sharing::Need;
use crate::{
    Digest, Entry, Error, ErrorKind, Graph, Listener, NodeId, Note, Op, Result, Status, Step,
    Store, TreeEditor, suggest,
};

/// What a node yields.
pub struct Value {
    pub entry: Entry,
    /// Whether all its files are known to be in the store.
    pub is_here: bool,
    pub action: Option<Box<Facts>>,
}

impl Value {
    pub fn here(entry: Entry) -> Self {
        Self { entry, is_here: true, action: None }
    }
}

/// The nodes of one build.
pub struct Nodes {
    engine: Arc<Engine>,
    graph: Arc<Graph>,
    chains: Arc<Chains>,
    /// The step of a node has this id plus the node's index.
    first_id: u64,
    values: Vec<OnceLock<Evaluated>>,
}

struct Evaluated {
    entry: Entry,
    printed: Option<Digest>,
    device_calls: Option<Digest>,
    /// How bringing its files here ended.
    completion: OnceCell<Result<()>>,
    /// The ids of the steps whose outputs it is made of.
    makers: Vec<u64>,
}

/// What the inputs of one node have yielded, in the order of [`Op::inputs`].
pub struct Inputs {
    pub entries: Vec<Entry>,
    /// Those whose files may not be here, with the nodes that they are among.
    absent: Vec<(Arc<Nodes>, NodeId)>,
}

impl Inputs {
    /// Inputs whose files are all in the store.
    pub fn here(entries: Vec<Entry>) -> Self {
        Self { entries, absent: Vec::new() }
    }

    /// Brings all their files into the store.
    pub async fn complete(&self) -> Result<()> {
        // Tasks of their own, or a long chain of lost results would be as deep a stack.
        let mut tasks: JoinSet<_> =
            self.absent.iter().map(|(nodes, id)| nodes.clone().complete(*id)).collect();
        while let Some(done) = tasks.join_next().await {
            done.map_err(|cause| lost(&cause))??;
        }
        Ok(())
    }

    /// Does `work`, which may read their folders but not their files.
    pub async fn read<T: Send + 'static>(
        &self,
        engine: &Engine,
        work: impl Fn(&Store, &[Entry]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        let attempt = || {
            let (work, entries) = (work.clone(), self.entries.clone());
            engine.on_disk(move |store| work(store, &entries))
        };
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Damaged && !self.absent.is_empty() => {
                self.complete().await?;
                attempt().await
            }
            done => done,
        }
    }
}

impl Nodes {
    pub fn new(engine: Arc<Engine>, graph: Arc<Graph>, goals: Vec<NodeId>) -> Arc<Self> {
        Arc::new(Self {
            values: (0..graph.size()).map(|_| OnceLock::new()).collect(),
            chains: Arc::new(Chains::new(graph.clone(), goals)),
            first_id: Step::reserve(graph.size()),
            engine,
            graph,
        })
    }

    /// Evaluates a node whose inputs have been evaluated.
    pub async fn evaluate(self: Arc<Self>, id: NodeId) -> Result<Value> {
        let value = self.value(id, false).await?;
        self.settle(id, value.entry.clone(), value.action.as_deref(), value.is_here);
        Ok(value)
    }

    /// Does as [`Self::evaluate`] for a node that an earlier build has settled.
    pub fn recall(&self, id: NodeId, Settled { entry, action }: &Settled) {
        let (engine, listener) = (&self.engine, &self.engine.listener);
        if let Op::Source(source) = self.graph.op(id) {
            listener.sourced(&source.path, entry);
        }
        if let Op::Warn(file) = self.graph.op(id)
            && let Some(file) = self.values[file.index()].get()
            && let Err(error) = warn(&engine.store, &**listener, self.graph.label(id), &file.entry)
        {
            listener.warn(&error.message);
        }
        if let Some(facts) = action {
            let (label, kind) = (self.graph.label(id).clone(), facts.kind.clone());
            let subject = facts.subject.clone();
            let step = Step { id: self.step_id(id), parent: None, label, kind, gpu: None, subject };
            listener.noted(&step, Note::Key(facts.key, facts.toolchain));
            listener.noted(&step, Note::Needs(&self.needs(id)));
            if !facts.pins.is_empty() {
                listener.noted(&step, Note::Pins(&facts.pins));
            }
            engine.hit(&step, Status::Cached);
            let outputs = [(facts.output.clone(), entry.clone())].into();
            engine.yielded(&step, facts.key, Status::Cached, &outputs);
            facts.printed.into_iter().for_each(|log| listener.noted(&step, Note::Printed(log)));
        }
        self.settle(id, entry.clone(), action.as_deref(), true);
    }

    fn settle(&self, id: NodeId, entry: Entry, action: Option<&Facts>, is_here: bool) {
        let makers = match self.graph.op(id) {
            Op::Run(_) | Op::Task(..) | Op::Test(_) => vec![self.step_id(id)],
            _ => self.needs(id),
        };
        let completion = OnceCell::new_with(is_here.then_some(Ok(())));
        let printed = action.and_then(|action| action.printed);
        let device_calls = action.and_then(|action| action.device_calls);
        let _ = self.values[id.index()].set(Evaluated {
            entry,
            printed,
            device_calls,
            completion,
            makers,
        });
    }

    /// Brings all files of an evaluated node into the store.
    pub fn complete(self: Arc<Self>, id: NodeId) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let Some(value) = self.values[id.index()].get() else { return Ok(()) };
            value.completion.get_or_init(|| self.bring(id, value)).await.clone()
        })
    }

    async fn bring(self: &Arc<Self>, id: NodeId, value: &Evaluated) -> Result<()> {
        let Evaluated { entry, printed, device_calls, .. } = value;
        let logs = [*printed, *device_calls].into_iter().flatten();
        let files = [entry.clone()].into_iter().chain(logs.map(|log| Entry::file(log, false)));
        let fetch = move |store: &Store| store.fetch_all(files.collect());
        if matches!(self.graph.op(id), Op::Run(_)) && self.engine.on_disk(fetch).await? {
            return Ok(());
        }
        match self.graph.op(id) {
            Op::Run(_) | Op::Task(..) if self.value(id, true).await?.entry == *entry => Ok(()),
            // Later keys hold the old digest, so the engine has to start over.
            Op::Run(_) | Op::Task(..) => Err(Error::new(
                ErrorKind::Damaged,
                format!(
                    "{} has given another result than the remote cache named",
                    self.graph.label(id)
                ),
            )),
            // Even a path in a tree: only whole results are checked against their pins.
            _ => self.inputs(id).complete().await,
        }
    }

    fn step_id(&self, id: NodeId) -> u64 {
        self.first_id + id.index() as u64
    }

    /// The ids of the steps whose outputs the inputs of a node are made of.
    fn needs(&self, id: NodeId) -> Vec<u64> {
        let values =
            self.graph.op(id).each_input().filter_map(|input| self.values[input.index()].get());
        let mut ids: Vec<_> = values.flat_map(|value| value.makers.iter().copied()).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }

    fn inputs(self: &Arc<Self>, id: NodeId) -> Inputs {
        let mut inputs = Inputs::here(Vec::new());
        for input in self.graph.op(id).inputs() {
            let Some(Evaluated { entry, completion, .. }) = self.values[input.index()].get() else {
                continue;
            };
            inputs.entries.push(entry.clone());
            if !matches!(completion.get(), Some(Ok(()))) {
                inputs.absent.push((self.clone(), input));
            }
        }
        inputs
    }

    /// An action that is evaluated `again` must yield its files.
    async fn value(self: &Arc<Self>, id: NodeId, again: bool) -> Result<Value> {
        let (engine, label, inputs) = (&self.engine, self.graph.label(id), self.inputs(id));
        let made_of_inputs =
            |entry| Value { is_here: inputs.absent.is_empty(), ..Value::here(entry) };
        let need = if again { Need::Files } else { Need::Digests };
        let visit = || Visit {
            id: self.step_id(id),
            parent: None,
            label: label.clone(),
            needs: self.needs(id),
            place: Some((self.chains.clone(), id)),
            need,
            is_first: !again,
        };
        let value = match self.graph.op(id) {
            Op::Symlink(target) => Ok(Value::here(Entry::Symlink(target.clone()))),
            Op::Source(source) => {
                let (own, shared) = (source.clone(), engine.clone());
                let entry = engine.on_own_disk(move |_| shared.import(id, &own)).await;
                entry.inspect(|entry| engine.listener.sourced(&source.path, entry)).map(Value::here)
            }
            Op::Text { content, executable } => {
                let (content, executable) = (content.clone(), *executable);
                let put = move |store: &Store| {
                    Ok(Entry::file(store.put_bytes(content.as_bytes())?, executable))
                };
                engine.on_own_disk(put).await.map(Value::here)
            }
            Op::Merge(parts) => {
                let places: Vec<_> = parts.iter().map(|(at, _)| at.clone()).collect();
                let merge = move |store: &Store, entries: &[Entry]| {
                    let mut tree = TreeEditor::new(store);
                    places.iter().zip(entries).try_for_each(|(at, entry)| tree.merge(at, entry))?;
                    tree.finish().map(Entry::Dir)
                };
                inputs.read(engine, merge).await.map(made_of_inputs)
            }
            Op::Select(_, path) => {
                let path = path.clone();
                inputs
                    .read(engine, move |store, trees| select(store, &trees[0], &path))
                    .await
                    .map(made_of_inputs)
            }
            Op::Warn(_) => {
                let file = inputs.entries[0].clone();
                if file.digest().is_some_and(|text| text.size > 0) {
                    inputs.complete().await?;
                }
                let listener = engine.listener.clone();
                let label = label.clone();
                let show = move |store: &Store| {
                    warn(store, &*listener, &label, &file)?;
                    Ok(Value::here(Entry::Dir(store.empty_tree())))
                };
                engine.on_own_disk(show).await
            }
            Op::CopyModes(_) => inputs
                .read(engine, |store, trees| store.with_modes_of(&trees[0], &trees[1]))
                .await
                .map(made_of_inputs),
            Op::DeviceCalls(run) => {
                let calls = self.values[run.index()].get().and_then(|run| run.device_calls);
                Ok(made_of_inputs(Entry::file(calls.unwrap_or(engine.store.empty_tree()), false)))
            }
            // Boxed, because thousands of nodes can wait at once and these futures are large.
            Op::Run(spec) => Box::pin(run::run(engine, visit(), spec, inputs)).await,
            Op::Test(spec) => Box::pin(test::run(engine, visit(), spec, inputs)).await,
            Op::Task(work, _) => Box::pin(task::run(engine, visit(), work.clone(), inputs))
                .await
                .map(|(value, ..)| value),
        };
        value.map_err(|error| error.with_label(label))
    }
}

/// Why an action is looked up.
pub struct Visit {
    pub id: u64,
    pub parent: Option<u64>,
    pub label: Arc<str>,
    /// The ids of the steps whose outputs are among its inputs.
    pub needs: Vec<u64>,
    /// Where it is in the graph, if it is a node.
    pub place: Option<(Arc<Chains>, NodeId)>,
    pub need: Need,
    /// If not, the listener has heard of a hit already, and hears more only if the action runs.
    pub is_first: bool,
}

impl Visit {
    pub fn step(&self, kind: &str, subject: impl Into<String>) -> Step {
        Step { id: self.id, parent: self.parent, ..Step::new(self.label.clone(), kind, subject) }
    }

    /// The time of the longest chain of actions that wait for this one.
    pub async fn behind(&self, engine: &Engine) -> Result<Duration> {
        let Some((chains, node)) = self.place.clone() else { return Ok(Duration::ZERO) };
        engine.on_disk(move |store| chains.behind(store, node)).await
    }
}

fn warn(store: &Store, listener: &dyn Listener, label: &str, file: &Entry) -> Result<()> {
    let Entry::File { digest, .. } = file else {
        return Err(Error::input(format!("cannot take warnings from a {}", file.noun())));
    };
    for line in String::from_utf8_lossy(&store.read(*digest)?).lines() {
        listener.warn_in_summary(&format!("{label}: {line}"));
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
    let (folder, name) = crate::tree::path::split(path);
    let Some((_, Entry::Dir(folder))) = store.resolve(*tree, folder)?.found else {
        return Err(error);
    };
    Err(match suggest(name, store.directory(folder)?.entries.keys().map(String::as_str)) {
        Some(similar) => error.with_hint(format!("did you mean `{similar}`?")),
        None => error,
    })
}
