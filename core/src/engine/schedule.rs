//! Walks a graph: starts each node once its inputs are known.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::nodes::Nodes;
use super::{Built, Engine, Goal, lost};
use crate::{Digest, Entry, Error, Graph, NodeId, Op, Result};

pub async fn build(
    engine: &Arc<Engine>,
    graph: &Arc<Graph>,
    goals: &[Goal],
    keep: &[NodeId],
) -> Built {
    let mut plan = Plan::new(graph, goals);
    engine.listener.expect(plan.steps);
    let (trees, entries) = (vec![None; goals.len()], vec![None; graph.size()]);
    let mut built = Built { trees, entries, errors: Vec::new() };
    let mut goals_of = HashMap::<_, Vec<_>>::new();
    for (position, goal) in goals.iter().enumerate() {
        goals_of.entry(goal.node).or_default().push(position);
    }

    let nodes =
        Nodes::new(engine.clone(), graph.clone(), goals.iter().map(|goal| goal.node).collect());
    let (mut running, mut exports) = (JoinSet::new(), JoinSet::new());
    while built.errors.is_empty() || engine.options.keep_going {
        for id in std::mem::take(&mut plan.ready) {
            let entry = nodes.clone().evaluate(id);
            running.spawn(async move { Ok::<_, Error>((id, entry.await?)) });
        }
        let Some(done) = running.join_next().await else { break };
        match done.unwrap_or_else(|cause| Err(lost(&cause))) {
            Ok((id, entry)) => {
                for position in goals_of.remove(&id).unwrap_or_default() {
                    let export = export(
                        engine.clone(),
                        nodes.clone(),
                        goals[position].clone(),
                        entry.clone(),
                    );
                    let label = graph.label(id).clone();
                    exports.spawn(async move {
                        export
                            .await
                            .map(|tree| (position, tree))
                            .map_err(|error| error.with_label(&label))
                    });
                }
                built.entries[id.index()] = Some(entry);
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
            Ok((position, tree)) => built.trees[position] = Some(tree),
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

/// Which of the nodes that the goals need can start.
struct Plan {
    ready: Vec<NodeId>,
    /// How many of them are actions.
    steps: usize,
    missing: Vec<usize>,
    dependents: Vec<Vec<NodeId>>,
}

impl Plan {
    fn new(graph: &Graph, goals: &[Goal]) -> Self {
        let size = graph.size();
        let mut plan = Self {
            ready: Vec::new(),
            steps: 0,
            missing: vec![0; size],
            dependents: vec![Vec::new(); size],
        };
        for id in graph.needed_by(goals.iter().map(|goal| goal.node)) {
            let inputs = graph.op(id).inputs();
            plan.steps +=
                usize::from(matches!(graph.op(id), Op::Run(_) | Op::Task(..) | Op::Test(_)));
            plan.missing[id.index()] = inputs.len();
            if inputs.is_empty() {
                plan.ready.push(id);
            }
            inputs.iter().for_each(|input| plan.dependents[input.index()].push(id));
        }
        plan
    }

    fn finish(&mut self, id: NodeId) {
        for dependent in std::mem::take(&mut self.dependents[id.index()]) {
            self.missing[dependent.index()] -= 1;
            if self.missing[dependent.index()] == 0 {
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
) -> Result<Digest> {
    let Entry::Dir(tree) = entry else {
        return Err(Error::input(format!(
            "a target's output must be a folder, and this is a {}",
            entry.noun()
        )));
    };
    if engine.is_dry() {
        return Ok(tree);
    }
    nodes.complete(goal.node).await?;
    if let Some(folder) = goal.export {
        engine.on_disk(move |store| store.export(tree, &folder)).await?;
    }
    Ok(tree)
}
