//! Turns a recipe, which may be a stranger's, back into a workspace and a graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{
    Digest, DigestFunction, Engine, Entry, Error, Goal, Graph, Ignore, NodeId, Op, Result, Scratch,
    Source, Store, text,
};
use hbuild_release::package::{Identity, Packaging, pacman_identity};
use hbuild_release::provenance::{Files, Materials, PreludeFile, Recipe, Resource};
use hbuild_release::sbom;
use hbuild_starlark_rules::{BuildOptions, Label, Services};
use hbuild_toolchains::{Fetcher, Lock};

use crate::commands::blocking;
use crate::workspace::LOCK_FILE;

pub struct Replay {
    pub graph: Arc<Graph>,
    pub target: NodeId,
    identity: Identity,
    store: Arc<Store>,
    /// Holds the sources that the graph reads.
    _workspace: Scratch,
}

impl Replay {
    /// `behaviour` is the behaviour version that its packages are to name.
    pub fn new(
        store: &Arc<Store>,
        recipe: &Recipe,
        prelude: Vec<PreludeFile>,
        behaviour: u32,
        fetcher: &Arc<Fetcher>,
    ) -> Result<Self> {
        let scratch = store.scratch()?;
        let lay_out = |files: &Files, name: String| {
            let root = scratch.path().join(name);
            store.export(files.tree(store)?, &root)?;
            // This refuses links that lead out, before a build file can ask what is behind them.
            store.import_source(&Source::whole(&root, ""))?;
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
            behaviour: Some(behaviour),
        };
        let (label, lock) = (Label::parse(&recipe.target, "")?, Lock::load(&root.join(LOCK_FILE))?);
        let ignored = recipe.ignored.iter().map(|at| root.join(text::decode(at))).collect();
        let (mut analysis, _) = hbuild_starlark_rules::analyze_one(
            &root,
            &label,
            &options,
            Services { fetcher: fetcher.clone(), lock: lock.into(), packager: &Packaging },
            prelude,
            Ignore::Paths(Arc::new(ignored)),
        )?;
        let (Some(identity), Some(&(_, target))) =
            (analysis.releases.remove(&label), analysis.targets.first())
        else {
            return Err(Error::input(format!("{label} is not a release")));
        };
        let (graph, store) = (Arc::new(analysis.graph), store.clone());
        Ok(Self { graph, target, identity, store, _workspace: scratch })
    }

    /// The bill of materials of `entry`, the package `name` that it made, whose files are `subjects`.
    pub fn sbom(&self, name: &str, entry: &Entry, subjects: &[Resource]) -> Result<Option<String>> {
        // An image layout is pinned by its index.
        let index = subjects.iter().find(|it| it.name == format!("{name}/index.json"));
        let main = index.or(subjects.first()).and_then(|main| main.digest.get("sha256"));
        let Some(sha256) = main else { return Ok(None) };
        // One recipe can make several of these, and only makepkg knows their names.
        let own = match entry {
            Entry::File { digest, .. } if name.ends_with(".pkg.tar.zst") => {
                pacman_identity(self.store.reader(*digest)?)?
            }
            _ => None,
        };
        let identity = own.as_ref().unwrap_or(&self.identity);
        let Materials { sources, toolchain } = Materials::of(&self.graph, self.target)?;
        Ok(Some(sbom::spdx(identity, name, sha256, &sources, &toolchain)))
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
