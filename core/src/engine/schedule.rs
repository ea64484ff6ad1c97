//! Walks a graph: starts each node once its inputs are known.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::{Built, Engine, Goal, lost, run, task};
use crate::{Digest, Entry, Error, Graph, NodeId, Op, Result, Store, TreeEditor, suggest};

pub async fn build(engine: &Arc<Engine>, graph: &Arc<Graph>, goals: &[Goal]) -> Built {
    let mut plan = Plan::new(graph, goals);
    engine.listener.expect(plan.steps);
    let mut built = Built { trees: vec![None; goals.len()], errors: Vec::new() };
    let mut goals_of = HashMap::<_, Vec<_>>::new();
    for (position, goal) in goals.iter().enumerate() {
        goals_of.entry(goal.node).or_default().push(position);
    }

    let (mut nodes, mut exports) = (JoinSet::new(), JoinSet::new());
    while built.errors.is_empty() || engine.options.keep_going {
        for id in std::mem::take(&mut plan.ready) {
            let inputs = graph
                .op(id)
                .inputs()
                .iter()
                .filter_map(|input| plan.values[input.index()].clone())
                .collect();
            let (engine, graph) = (engine.clone(), graph.clone());
            nodes.spawn(async move {
                let entry = evaluate(engine, graph.clone(), id, inputs).await;
                entry.map(|entry| (id, entry)).map_err(|error| error.with_label(graph.label(id)))
            });
        }
        let Some(done) = nodes.join_next().await else { break };
        match done.unwrap_or_else(|cause| Err(lost(&cause))) {
            Ok((id, entry)) => {
                for position in goals_of.remove(&id).unwrap_or_default() {
                    let export = export(engine.clone(), goals[position].clone(), entry.clone());
                    let label = graph.label(id).clone();
                    exports.spawn(async move {
                        export
                            .await
                            .map(|tree| (position, tree))
                            .map_err(|error| error.with_label(&label))
                    });
                }
                plan.finish(id, entry);
            }
            Err(error) => {
                engine.listener.failed(&error);
                built.errors.push(error);
            }
        }
    }
    nodes.shutdown().await;
    while let Some(done) = exports.join_next().await {
        match done.unwrap_or_else(|cause| Err(lost(&cause))) {
            Ok((position, tree)) => built.trees[position] = Some(tree),
            Err(error) => built.errors.push(error),
        }
    }
    built
}

/// Which of the nodes that the goals need can start.
struct Plan {
    ready: Vec<NodeId>,
    /// How many of them are actions.
    steps: usize,
    values: Vec<Option<Entry>>,
    missing: Vec<usize>,
    dependents: Vec<Vec<NodeId>>,
}

impl Plan {
    fn new(graph: &Graph, goals: &[Goal]) -> Self {
        let size = graph.size();
        let mut plan = Self {
            ready: Vec::new(),
            steps: 0,
            values: vec![None; size],
            missing: vec![0; size],
            dependents: vec![Vec::new(); size],
        };
        let (mut seen, mut pending) =
            (vec![false; size], goals.iter().map(|goal| goal.node).collect::<Vec<_>>());
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut seen[id.index()], true) {
                continue;
            }
            let inputs = graph.op(id).inputs();
            plan.steps += usize::from(matches!(graph.op(id), Op::Run(_) | Op::Task(..)));
            plan.missing[id.index()] = inputs.len();
            if inputs.is_empty() {
                plan.ready.push(id);
            }
            inputs.iter().for_each(|input| plan.dependents[input.index()].push(id));
            pending.extend(inputs);
        }
        plan.ready.sort();
        plan
    }

    fn finish(&mut self, id: NodeId, entry: Entry) {
        self.values[id.index()] = Some(entry);
        for dependent in std::mem::take(&mut self.dependents[id.index()]) {
            self.missing[dependent.index()] -= 1;
            if self.missing[dependent.index()] == 0 {
                self.ready.push(dependent);
            }
        }
    }
}

/// `inputs` are in the order of [`Op::inputs`].
async fn evaluate(
    engine: Arc<Engine>,
    graph: Arc<Graph>,
    id: NodeId,
    inputs: Vec<Entry>,
) -> Result<Entry> {
    let label = graph.label(id).clone();
    match graph.op(id) {
        Op::Symlink(target) => Ok(Entry::Symlink(target.clone())),
        Op::Source(source) => {
            let source = source.clone();
            engine.on_disk(move |store| store.import_source(&source)).await
        }
        Op::Text { content, executable } => {
            let (content, executable) = (content.clone(), *executable);
            engine
                .on_disk(move |store| {
                    Ok(Entry::file(store.put_bytes(content.as_bytes())?, executable))
                })
                .await
        }
        Op::Merge(parts) => {
            let parts: Vec<_> = parts.iter().map(|(at, _)| at.clone()).zip(inputs).collect();
            let merge = move |store: &Store| {
                let mut tree = TreeEditor::new(store);
                parts.iter().try_for_each(|(at, entry)| tree.merge(at, entry))?;
                tree.finish().map(Entry::Dir)
            };
            engine.on_disk(merge).await
        }
        Op::Select(_, path) => {
            let path = path.clone();
            engine.on_disk(move |store| select(store, &inputs[0], &path)).await
        }
        // Boxed, because thousands of nodes can wait at once and these futures are large.
        Op::Run(spec) => Box::pin(run::run(&engine, label, spec, inputs)).await,
        Op::Task(work, _) => Box::pin(task::run(&engine, label, work.clone(), inputs)).await,
    }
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

async fn export(engine: Arc<Engine>, goal: Goal, entry: Entry) -> Result<Digest> {
    let Entry::Dir(tree) = entry else {
        return Err(Error::input(format!(
            "a target's output must be a folder, and this is a {}",
            entry.noun()
        )));
    };
    if let Some(folder) = goal.export {
        engine.on_disk(move |store| store.export(tree, &folder)).await?;
    }
    Ok(tree)
}
