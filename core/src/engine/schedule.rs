//! Walks a graph: starts each node once its inputs are known.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::nodes::{Nodes, Value};
use super::{Built, Engine, Goal, lost};
use crate::memo::{Known, Settled};
use crate::store::Survey;
use crate::{Digest, Entry, Error, Graph, NodeId, Op, Result};

/// Evaluates what `known` lacks, and adds it.
pub async fn build(
    engine: &Arc<Engine>,
    graph: &Arc<Graph>,
    goals: &[Goal],
    keep: &[NodeId],
    known: &mut Known,
) -> Built {
    let roots: Vec<_> = goals.iter().map(|goal| goal.node).collect();
    let needed = graph.needed_by(roots.iter().copied());
    let is_step = |id: &&NodeId| matches!(graph.op(**id), Op::Run(_) | Op::Task(..) | Op::Test(_));
    engine.listener.expect(needed.iter().filter(is_step).count());
    let (trees, entries) = (vec![None; goals.len()], vec![None; graph.size()]);
    let mut built = Built { trees, entries, errors: Vec::new() };

    let (nodes, mut plan) = (Nodes::new(engine.clone(), graph.clone(), roots), Plan::default());
    known.check_copies(&engine.store, goals, |known| {
        for id in needed {
            match &known[id.index()] {
                Some(settled) => {
                    nodes.recall(id, settled);
                    built.entries[id.index()] = Some(settled.entry.clone());
                }
                None => {
                    let inputs = graph.op(id).each_input();
                    plan.add(id, inputs.filter(|input| known[input.index()].is_none()).collect());
                }
            }
        }
    });

    let (mut running, mut exports) = (JoinSet::new(), JoinSet::new());
    let mut start_export = |position: usize, entry: &Entry| {
        let goal = goals[position].clone();
        let label = graph.label(goal.node).clone();
        let export = export(engine.clone(), nodes.clone(), goal, entry.clone());
        exports.spawn(async move {
            export.await.map(|done| (position, done)).map_err(|error| error.with_label(&label))
        });
    };
    let mut goals_of = HashMap::<_, Vec<_>>::new();
    for (position, goal) in goals.iter().enumerate() {
        match (&built.entries[goal.node.index()], &known.copies[position]) {
            (Some(Entry::Dir(tree)), Some(_)) => built.trees[position] = Some(*tree),
            (Some(entry), _) => start_export(position, entry),
            (None, _) => goals_of.entry(goal.node).or_default().push(position),
        }
    }
    while built.errors.is_empty() || engine.options.keep_going {
        for id in std::mem::take(&mut plan.ready) {
            let value = nodes.clone().evaluate(id);
            running.spawn(async move { Ok::<_, Error>((id, value.await?)) });
        }
        let Some(done) = running.join_next().await else { break };
        match done.unwrap_or_else(|cause| Err(lost(&cause))) {
            Ok((id, Value { entry, is_here, action })) => {
                let positions = goals_of.remove(&id).unwrap_or_default();
                positions.into_iter().for_each(|position| start_export(position, &entry));
                built.entries[id.index()] = Some(entry.clone());
                known.nodes[id.index()] = Some(Settled { entry, action });
                (known.is_new, known.lacks_files) = (true, known.lacks_files || !is_here);
                plan.finish(id);
            }
            Err(error) => {
                engine.listener.failed(&error);
                built.errors.push(error);
            }
        }
    }
    running.shutdown().await;
    while let Some(done) = exports.join_next().await {
        match done.unwrap_or_else(|cause| Err(lost(&cause))) {
            Ok((position, (tree, copy))) => {
                (built.trees[position], known.copies[position]) = (Some(tree), copy);
                known.is_new = true;
            }
            Err(error) => built.errors.push(error),
        }
    }
    for node in keep {
        if built.errors.is_empty() {
            built.errors.extend(nodes.clone().complete(*node).await.err());
        }
    }
    built
}

/// Which of the nodes that are to be evaluated can start.
#[derive(Default)]
struct Plan {
    ready: Vec<NodeId>,
    missing: HashMap<NodeId, usize>,
    dependents: HashMap<NodeId, Vec<NodeId>>,
}

impl Plan {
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
    entry: Entry,
) -> Result<(Digest, Option<Survey>)> {
    let Entry::Dir(tree) = entry else {
        return Err(Error::input(format!(
            "a target's output must be a folder, and this is a {}",
            entry.noun()
        )));
    };
    if engine.is_dry() {
        return Ok((tree, None));
    }
    nodes.complete(goal.node).await?;
    let Some(folder) = goal.export else { return Ok((tree, None)) };
    Ok((tree, engine.on_own_disk(move |store| store.export_surveyed(tree, &folder)).await?))
}
