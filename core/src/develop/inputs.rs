//! The inputs of a build folder, as they were last read.

use std::sync::Arc;

use hbuild_exec::Layout;
use hbuild_exec::root::BUILD;
use hbuild_store::tree::path;
use hbuild_store::{Entry, Error, Result};

use crate::engine::prepare::{Prepared, parts_of, prepare};
use crate::engine::{Built, Engine, Goal, schedule};
use crate::graph::{Develop, Graph, NodeId, Run, SourceMap};

pub struct Inputs {
    pub label: Arc<str>,
    pub develop: Develop,
    graph: Arc<Graph>,
    /// What the toolchain and each input of the folder's command have yielded.
    entries: Vec<Entry>,
}

impl Inputs {
    /// `built` has built the runtime of the folder's command.
    pub fn new(
        engine: &Engine,
        label: Arc<str>,
        develop: Develop,
        graph: Arc<Graph>,
        built: Built,
    ) -> Result<Self, Vec<Error>> {
        if develop.command.toolchain.is_none() {
            let error =
                Error::input("a build folder needs a `toolchain`, and cannot use the host's tools");
            return Err(vec![error.with_label(&label)]);
        }
        Ok(Self { label, develop, graph, entries: entries_of(engine, built)? })
    }

    /// The inputs of a later analysis. Only those in `/build` are read again: building a dependency could
    /// take hours, while a program waits to start.
    pub async fn with_sources_of(
        &self,
        engine: &Arc<Engine>,
        (mut graph, mut develop): (Graph, Develop),
    ) -> Result<Self> {
        let is_source = |(at, _): &(String, NodeId)| path::below(BUILD, at).is_some();
        let command = &mut develop.command;
        command.inputs.retain(is_source);
        let sources = Run { inputs: command.inputs.clone(), ..Run::default() };
        let goal = Goal { node: graph.add_runtime(self.label.clone(), &sources), export: None };
        let graph = Arc::new(graph);
        let built = schedule::build(engine, &graph, &[goal], &[], Vec::new()).await;
        let first = |errors: Vec<Error>| errors.into_iter().next().unwrap_or_else(Error::stopped);
        let read = entries_of(engine, built).map_err(first)?;

        let old = self.develop.command.inputs.iter().zip(&self.entries[1..]);
        let (kept, entries): (Vec<_>, Vec<_>) = old.filter(|(input, _)| !is_source(input)).unzip();
        // `prepare` takes only the paths of these, so it does no harm that they name nodes of the old graph.
        command.inputs.splice(..0, kept.into_iter().cloned());
        let entries = [&self.entries[0]].into_iter().chain(entries).cloned().chain(read).collect();
        Ok(Self { label: self.label.clone(), develop, graph, entries })
    }

    pub fn sources(&self) -> SourceMap {
        SourceMap::new(self.graph.clone(), &self.develop.command)
    }

    /// `run` on these inputs, in place of its own. This blocks.
    pub fn prepare(&self, engine: &Engine, run: &Run) -> Result<Prepared> {
        let Run { toolchain, inputs, .. } = self.develop.command.clone();
        // The folder's own command may have no words before the user's.
        let args = if run.args.is_empty() { vec![String::new()] } else { run.args.clone() };
        prepare(engine, &Run { args, toolchain, inputs, ..run.clone() }, &self.entries)
    }

    /// This blocks.
    pub fn layout(&self, engine: &Engine) -> Result<Layout> {
        let store = engine.life.store();
        let Develop { command: run, setup, fixed } = &self.develop;
        let Prepared { command, declared } = self.prepare(engine, run)?;
        let mut settings = format!("{command:?}");
        for step in setup {
            let Prepared { command, declared: own } = self.prepare(engine, step)?;
            if let Some(other) = own.writable.iter().find(|it| !declared.writable.contains(it)) {
                return Err(Error::input(format!(
                    "a `setup` step writes {other}, and the folder's command does not"
                )));
            }
            settings += &format!("{command:?}");
        }
        for at in fixed {
            settings += &format!("{:?}", store.entry_at(declared.root, at)?);
        }
        Ok(Layout {
            root: declared.root,
            toolchain: declared.toolchain.unwrap_or(store.empty_tree()),
            writable: declared.writable,
            copies: run.copies.clone(),
            settings: store.function().hash(settings.as_bytes()),
        })
    }
}

fn entries_of(engine: &Engine, built: Built) -> Result<Vec<Entry>, Vec<Error>> {
    let runtime = built.trees[0].ok_or(built.errors)?;
    parts_of(engine.life.store(), runtime).map_err(|error| vec![error])
}
