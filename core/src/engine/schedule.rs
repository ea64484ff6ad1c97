//! Walks a graph: starts each node once its inputs are known.

use std::collections::HashMap;
use std::sync::Arc;

use hbuild_exec::events::Event;
use hbuild_exec::threads::{joined, on_disk_for_long};
use hbuild_store::stamps::FolderStamps;
use hbuild_store::{Digest, Entry, Error, Result, materialize};
use tokio::task::JoinSet;

use super::nodes::{Nodes, Value};
use super::{Built, Engine, Goal};
use crate::graph::{Graph, NodeId, Op};

/// Evaluates the nodes that `goals` need and `known` lacks.
pub async fn build(
    engine: &Arc<Engine>,
    graph: &Arc<Graph>,
    goals: &[Goal],
    keep: &[NodeId],
    mut known: Vec<Option<Value>>,
) -> Built {
    let life = &engine.life;
    let roots: Vec<_> = goals.iter().map(|goal| goal.node).collect();
    let needed = graph.needed_by(roots.iter().copied());
    life.listener
        .on(Event::Expected(needed.iter().filter(|id| graph.op(**id).is_action()).count()));
    if needed.iter().any(|id| matches!(graph.op(*id), Op::Run(_) | Op::Test(_))) {
        life.expect_commands();
    }
    let nodes = Nodes::new(engine.clone(), graph.clone(), roots);
    let mut queue = ReadyQueue::default();
    for id in needed {
        match known.get_mut(id.index()).and_then(Option::take) {
            Some(value) => nodes.replay(id, value),
            None => queue.add(
                id,
                graph.op(id).each_input().filter(|it| nodes.value(*it).is_none()).collect(),
            ),
        }
    }

    let mut built = Built { trees: vec![None; goals.len()], ..Built::default() };
    built.exports.resize_with(goals.len(), || None);
    let mut exports = JoinSet::new();
    let mut start_export = |position: usize| {
        let goal = goals[position].clone();
        let label = graph.label(goal.node).clone();
        let export = export(engine.clone(), nodes.clone(), goal);
        exports.spawn(async move {
            export.await.map(|done| (position, done)).map_err(|error| error.with_label(&label))
        });
    };
    let mut goals_of = HashMap::<_, Vec<_>>::new();
    for (position, goal) in goals.iter().enumerate() {
        match (nodes.value(goal.node), &goal.export) {
            (Some(Value { entry: Entry::Dir(tree), .. }), None) => {
                built.trees[position] = Some(*tree)
            }
            (Some(_), _) => start_export(position),
            (None, _) => goals_of.entry(goal.node).or_default().push(position),
        }
    }

    let mut running = JoinSet::new();
    while built.errors.is_empty() || life.options.keep_going {
        running.extend(queue.ready.drain(..).map(|id| nodes.clone().evaluate(id)));
        let Some(done) = running.join_next().await else { break };
        match joined(done) {
            Ok(id) => {
                goals_of.remove(&id).into_iter().flatten().for_each(&mut start_export);
                queue.finish(id);
            }
            Err(error) => {
                life.listener.on(Event::Failed(&error));
                built.errors.push(error);
            }
        }
    }
    running.shutdown().await;
    while let Some(done) = exports.join_next().await {
        match joined(done) {
            Ok((position, (tree, stamps))) => {
                built.trees[position] = Some(tree);
                built.exports[position] = stamps;
            }
            Err(error) => built.errors.push(error),
        }
    }
    for node in keep {
        if built.errors.is_empty() {
            built.errors.extend(nodes.clone().complete(*node).await.err());
        }
    }
    built.values = graph.ids().map(|id| nodes.value(id).cloned()).collect();
    built
}

/// Which of the nodes that are to be evaluated can start.
#[derive(Default)]
struct ReadyQueue {
    ready: Vec<NodeId>,
    missing: HashMap<NodeId, usize>,
    dependents: HashMap<NodeId, Vec<NodeId>>,
}

impl ReadyQueue {
    /// Adds a node that waits for `inputs`.
    fn add(&mut self, id: NodeId, inputs: Vec<NodeId>) {
        match inputs.len() {
            0 => self.ready.push(id),
            count => _ = self.missing.insert(id, count),
        }
        inputs.into_iter().for_each(|input| self.dependents.entry(input).or_default().push(id));
    }

    fn finish(&mut self, id: NodeId) {
        for dependent in self.dependents.remove(&id).unwrap_or_default() {
            let missing = self.missing.entry(dependent).or_insert(1);
            *missing -= 1;
            if *missing == 0 {
                self.ready.push(dependent);
            }
        }
    }
}

async fn export(
    engine: Arc<Engine>,
    nodes: Arc<Nodes>,
    goal: Goal,
) -> Result<(Digest, Option<FolderStamps>)> {
    let tree = match nodes.value(goal.node).map(|value| &value.entry) {
        Some(Entry::Dir(tree)) => *tree,
        other => {
            let noun = other.map_or("nothing", Entry::noun);
            return Err(Error::input(format!(
                "a target's output must be a folder, and this is a {noun}"
            )));
        }
    };
    if engine.life.options.dry_run {
        return Ok((tree, None));
    }
    nodes.complete(goal.node).await?;
    let Some(folder) = goal.export else { return Ok((tree, None)) };
    Ok((
        tree,
        on_disk_for_long(move || materialize::export(engine.life.store(), tree, &folder)).await?,
    ))
}
