//! The critical path behind each node: how much work waits for it, going by recorded times.
//!
//! Only the nodes behind a miss are ever looked at, so a build that is cached pays nothing.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hbuild_exec::events::Step;
use hbuild_store::{Result, Store, lock};

use crate::graph::{Graph, NodeId, Op};

pub struct CriticalPaths {
    graph: Arc<Graph>,
    goals: Vec<NodeId>,
    dependents: OnceLock<Vec<Vec<NodeId>>>,
    /// The longest chain that starts with each node.
    known: Mutex<HashMap<NodeId, Duration>>,
}

impl CriticalPaths {
    pub fn new(graph: Arc<Graph>, goals: Vec<NodeId>) -> Self {
        Self { graph, goals, dependents: OnceLock::new(), known: Mutex::default() }
    }

    /// The time of the longest chain of actions that cannot start before `node` has ended.
    pub fn behind(&self, store: &Store, node: NodeId) -> Result<Duration> {
        self.behind_with(node, |step| {
            Ok(store.index().cost(&step.lasting_name())?.unwrap_or_default().wall)
        })
    }

    fn behind_with(
        &self,
        node: NodeId,
        time: impl Fn(&Step) -> Result<Duration>,
    ) -> Result<Duration> {
        let dependents = self.dependents.get_or_init(|| {
            let mut dependents = vec![Vec::new(); self.graph.size()];
            for id in self.graph.needed_by(self.goals.iter().copied()) {
                let inputs = self.graph.op(id).each_input();
                inputs.for_each(|input| dependents[input.index()].push(id));
            }
            dependents
        });
        let mut known = lock(&self.known);
        let mut unknown = BTreeSet::new();
        let mut pending = dependents[node.index()].clone();
        while let Some(id) = pending.pop() {
            if !known.contains_key(&id) && unknown.insert(id) {
                pending.extend(&dependents[id.index()]);
            }
        }
        let longest = |known: &HashMap<_, Duration>, id: NodeId| {
            dependents[id.index()].iter().map(|next| known[next]).max().unwrap_or_default()
        };
        // A node comes after its inputs, so the last one has no unknown dependent.
        for id in unknown.into_iter().rev() {
            let label = self.graph.label(id).clone();
            let own = match self.graph.op(id) {
                Op::Run(run) => time(&Step::new(label, &run.kind, &run.subject))?,
                Op::Test(test) => time(&Step::new(label, "test", &test.run.subject))?,
                _ => Duration::ZERO,
            };
            let chain = own + longest(&known, id);
            known.insert(id, chain);
        }
        Ok(longest(&known, node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Run;

    #[test]
    fn the_longest_way_to_a_goal_counts() {
        let mut graph = Graph::default();
        let mut action = |seconds: u64, after: &[NodeId]| {
            let inputs = after.iter().map(|node| (String::new(), *node)).collect();
            let run = Run { subject: seconds.to_string(), inputs, ..Run::default() };
            graph.add("//:x".into(), Op::Run(Box::new(run)))
        };
        let first = action(1, &[]);
        let [short, long, _unwanted] = [2, 30, 500].map(|seconds| action(seconds, &[first]));
        let last = action(4, &[short, long]);
        let paths = CriticalPaths::new(Arc::new(graph), vec![last]);
        let time = |step: &Step| Ok(Duration::from_secs(step.subject.parse().unwrap()));
        let behind = |node| paths.behind_with(node, time).unwrap().as_secs();
        assert_eq!([short, first, last].map(behind), [4, 34, 0]);
    }
}
