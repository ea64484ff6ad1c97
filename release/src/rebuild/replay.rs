//! Turns a recipe, which may be a stranger's, back into a workspace and a graph.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{
    Digest, DigestFunction, Engine, Entry, Error, Goal, Graph, Ignore, NodeId, Op, Result, Scratch,
    Source, Store, import, text,
};
use hbuild_starlark_rules::{BuildOptions, Label, Services, analyze_one};
use hbuild_toolchains::{Fetcher, Lock};

use super::LOCK_FILE;
use crate::package::{Identity, Packaging, pacman_identity, wheel_identity};
use crate::provenance::{Files, Materials, PreludeFile, Recipe, Resource};
use crate::sbom;

/// The graph of a recipe.
pub struct Replay {
    /// All that the recipe's target needs.
    pub graph: Arc<Graph>,
    /// The node that yields the packages.
    pub target: NodeId,
    identity: Identity,
    pub(crate) store: Arc<Store>,
    /// Holds the sources that the graph reads.
    _workspace: Scratch,
}

/// The user's folders that a recipe's files are from. Diagnostics lead there.
#[derive(Clone, Copy)]
pub struct Checkouts<'a> {
    /// The root of the workspace.
    pub workspace: &'a Path,
    /// The checkouts that stand in for fetched sources.
    pub overrides: &'a BTreeMap<Label, PathBuf>,
}

/// What the build of a [`Replay`] made.
pub struct Replayed {
    /// The folder of the packages.
    pub packages: Digest,
    /// The output of each node.
    entries: Vec<Option<Entry>>,
}

impl Replay {
    /// `behaviour` is the behaviour version that its packages are to name. `checkouts` are where the recipe
    /// was taken from, if that is on this machine.
    pub fn new(
        store: &Arc<Store>,
        recipe: &Recipe,
        prelude: Vec<PreludeFile>,
        behaviour: u32,
        fetcher: &Arc<Fetcher>,
        checkouts: Option<Checkouts<'_>>,
    ) -> Result<Self> {
        let scratch = store.scratch()?;
        let materialize = |files: &Files, name: String| {
            let root = scratch.path().join(name);
            hbuild_core::materialize::export(store, files.tree(store)?, &root)?;
            // This refuses links that lead out, before a build file can ask what is behind them.
            import::source(store, &Source::whole(&root, ""), &Default::default())?;
            Ok::<_, Error>(root)
        };
        let root = materialize(&recipe.files, "workspace".to_owned())?;
        let mut overrides = BTreeMap::new();
        for (at, (label, files)) in recipe.overrides.iter().enumerate() {
            overrides.insert(Label::parse(label, "")?, materialize(files, format!("source-{at}"))?);
        }
        let options = BuildOptions {
            gfx: recipe.gfx.clone(),
            sm: recipe.sm.clone(),
            defines: recipe.defines.clone(),
            architecture: recipe.architecture.clone(),
            overrides,
            behaviour: Some(behaviour),
            revisions: Some(recipe.revisions.clone()),
        };
        let label = Label::parse(&recipe.target, "")?;
        let lock = Arc::new(Lock::load(&root.join(LOCK_FILE))?);
        let ignored = recipe.ignored.iter().map(|at| root.join(text::decode(at))).collect();
        let ignore = Ignore::Paths(Arc::new(ignored));
        let services = Services { fetcher: fetcher.clone(), lock, packager: &Packaging };
        let (mut analysis, _) = analyze_one(&root, &label, &options, services, prelude, ignore)?;
        let (Some(identity), Some(&(_, target))) =
            (analysis.releases.remove(&label), analysis.targets.first())
        else {
            return Err(Error::input(format!("{label} is not a release")));
        };
        let originals = &mut analysis.graph.originals;
        originals.insert(root, checkouts.map(|it| it.workspace.to_owned()));
        for (label, copy) in options.overrides {
            originals.insert(copy, checkouts.and_then(|it| it.overrides.get(&label)).cloned());
        }
        let graph = Arc::new(analysis.graph);
        Ok(Self { graph, target, identity, store: store.clone(), _workspace: scratch })
    }

    /// The bill of materials of `entry`, the package `name` that it made, whose files are `subjects`.
    pub(crate) fn sbom(
        &self,
        name: &str,
        entry: &Entry,
        subjects: &[Resource],
    ) -> Result<Option<String>> {
        // An image layout is pinned by its index.
        let index = subjects.iter().find(|it| it.name == format!("{name}/index.json"));
        let main = index.or(subjects.first()).and_then(|main| main.digest.get("sha256"));
        let Some(sha256) = main else { return Ok(None) };
        // Only makepkg or Python's build backend knows the name and version of such a package.
        let own = match entry {
            Entry::File { digest, .. } if name.ends_with(".pkg.tar.zst") => {
                pacman_identity(self.store.reader(*digest)?)?
            }
            Entry::File { digest, .. } if name.ends_with(".whl") => {
                wheel_identity(self.store.open_file(*digest)?)?
            }
            _ => None,
        };
        let identity = own.as_ref().unwrap_or(&self.identity);
        let Materials { sources, toolchain } = Materials::of(&self.graph, self.target)?;
        Ok(Some(sbom::spdx(identity, name, sha256, &sources, &toolchain)))
    }

    /// Builds it with an engine over its store.
    pub async fn build(&self, engine: Arc<Engine>) -> Result<Replayed, Vec<Error>> {
        // Provenance is in BLAKE3, so under another function the files are kept to be hashed again.
        let is_blake3 = self.store.function() == DigestFunction::Blake3;
        let keep = if is_blake3 { Vec::new() } else { self.actions() };
        let goal = Goal { node: self.target, export: None };
        let built = engine.build_keeping(self.graph.clone(), &[goal], &keep).await;
        match built.trees[0].filter(|_| built.errors.is_empty()) {
            Some(packages) => Ok(Replayed { packages, entries: built.entries() }),
            None => Err(built.errors),
        }
    }

    /// The output of each action, as provenance lists them.
    pub(crate) fn steps(&self, replayed: &Replayed) -> Result<Vec<Resource>> {
        let Self { store, graph, .. } = self;
        let step = |id: NodeId| {
            let name = match graph.op(id) {
                Op::Task(task, _) => format!("{} {}", task.kind(), task.subject()),
                Op::Run(run) => format!("{} {}", run.kind, run.subject),
                _ => String::new(),
            };
            let digest = match &replayed.entries[id.index()] {
                Some(Entry::Dir(tree)) => store.blake3_of_tree(*tree)?,
                Some(Entry::File { digest, .. }) => {
                    store.hash_with(DigestFunction::Blake3, *digest)?
                }
                _ => return Err(Error::host(format!("{} has no output", graph.label(id)))),
            };
            let name = format!("{} {name}", graph.label(id)).trim_end().to_owned();
            Ok(Resource::new(name, [("blake3", digest.to_string())]))
        };
        self.actions().into_iter().map(step).collect()
    }

    fn actions(&self) -> Vec<NodeId> {
        let mut nodes = self.graph.needed_by([self.target]);
        nodes.retain(|id| matches!(self.graph.op(*id), Op::Run(_) | Op::Task(..)));
        nodes
    }
}
