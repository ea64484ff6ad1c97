//! Turns a recipe, which may be a stranger's, back into a workspace and a graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{
    Digest, DigestFunction, Engine, Error, Goal, Graph, NodeId, Op, Result, Scratch, Source, Store,
};
use hbuild_release::package::Identity;
use hbuild_release::provenance::{Files, PreludeFile, Recipe, Resource};
use hbuild_starlark_rules::{BuildOptions, Label};
use hbuild_toolchains::{Fetcher, Lock};

use crate::commands::blocking;
use crate::workspace::LOCK_FILE;

pub struct Replay {
    pub graph: Arc<Graph>,
    pub target: NodeId,
    pub identity: Identity,
    store: Arc<Store>,
    /// Holds the sources that the graph reads.
    _workspace: Scratch,
}

impl Replay {
    pub fn new(
        store: &Arc<Store>,
        recipe: &Recipe,
        prelude: Vec<PreludeFile>,
        fetcher: &Arc<Fetcher>,
    ) -> Result<Self> {
        let scratch = store.scratch()?;
        let lay_out = |files: &Files, name: String| {
            let root = scratch.path().join(name);
            store.export(files.tree(store)?, &root)?;
            // This refuses links that lead out, before a build file can ask what is behind them.
            store.import_source(&Source {
                root: root.clone(),
                path: "".into(),
                exclude: Vec::new(),
            })?;
            Ok::<_, Error>(root)
        };
        let root = lay_out(&recipe.files, "workspace".to_owned())?;
        let mut overrides = BTreeMap::new();
        for (at, (label, files)) in recipe.overrides.iter().enumerate() {
            overrides.insert(Label::parse(label, "")?, lay_out(files, format!("source-{at}"))?);
        }
        let options = BuildOptions {
            gfx: recipe.gfx.clone(),
            sm: recipe.sm.clone(),
            defines: recipe.defines.clone(),
            architecture: recipe.architecture.clone(),
            overrides,
        };
        let (label, lock) = (Label::parse(&recipe.target, "")?, Lock::load(&root.join(LOCK_FILE))?);
        let (mut analysis, _) = hbuild_starlark_rules::analyze_one(
            &root,
            &label,
            &options,
            fetcher,
            &lock.into(),
            prelude,
        )?;
        let (Some(identity), Some(&(_, target))) =
            (analysis.releases.remove(&label), analysis.targets.first())
        else {
            return Err(Error::input(format!("{label} is not a release")));
        };
        let (graph, store) = (Arc::new(analysis.graph), store.clone());
        Ok(Self { graph, target, identity, store, _workspace: scratch })
    }

    /// Builds it with an engine over its store. Gives the packages, and each step's output.
    pub async fn build(&self, engine: Arc<Engine>) -> Result<(Digest, Vec<Resource>), Vec<Error>> {
        let (store, graph) = (self.store.clone(), self.graph.clone());
        let mut actions = graph.needed_by([self.target]);
        actions.retain(|id| matches!(graph.op(*id), Op::Run(_) | Op::Task(..)));
        // Provenance is in BLAKE3, so under another function the files are hashed again.
        let keep = if store.function() == DigestFunction::Blake3 { &[] } else { &actions[..] };
        let goal = Goal { node: self.target, export: None };
        let built = engine.build_keeping(graph.clone(), &[goal], keep).await;
        let (Some(packages), true) = (built.trees[0], built.errors.is_empty()) else {
            return Err(built.errors);
        };
        let steps = blocking(move || Resource::steps(&store, &graph, &actions, &built.entries));
        Ok((packages, steps.await.map_err(|error| vec![error])?))
    }
}
