//! Builds a release from its recipe, and writes the recipe beside each package.
//!
//! A release is built from a copy of the workspace that holds only what its provenance carries. So
//! the provenance cannot lack anything, and `hbuild verify` takes the very same way.

mod capture;
mod relay;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::action::BEHAVIOUR_VERSION;
use hbuild_core::{Digest, Engine, Entry, Error, Listener, Result, SecretKey, Store, TreeEditor};
use hbuild_release::provenance::{self, Maker, Materials, Provenance, Recipe, Resource};
use hbuild_release::sbom;
use hbuild_toolchains::Fetcher;

pub use self::capture::capture;
pub use self::relay::{Relay, Yielded};
pub use self::replay::Replay;
use crate::commands::blocking;
use crate::ui::Progress;

/// A release that is about to be built.
pub struct Release {
    store: Arc<Store>,
    recipe: Recipe,
    replay: Replay,
}

impl Release {
    pub fn new(store: &Arc<Store>, recipe: Recipe, fetcher: &Arc<Fetcher>) -> Result<Self> {
        let prelude = hbuild_starlark_rules::prelude();
        let replay = Replay::new(store, &recipe, prelude, BEHAVIOUR_VERSION, fetcher)?;
        Ok(Self { store: store.clone(), recipe, replay })
    }

    /// Builds it into `folder`. Gives the tree of the packages alone, which no key changes.
    pub async fn make(
        self,
        engine: Arc<Engine>,
        mut key: Option<SecretKey>,
        folder: PathBuf,
        progress: &Progress,
    ) -> Result<Digest, Vec<Error>> {
        let (packages, steps) = self.replay.build(engine).await?;
        if self.store.rests_on_an_executor() && key.take().is_some() {
            progress.warn(&format!(
                "{} is not signed, as it rests on results of an executor that was not trusted; \
                 `--trusted-key` with your own key builds those again",
                self.recipe.target
            ));
        }
        let export = move || {
            let tree = self.with_papers(packages, &steps, key.as_ref());
            let exported = tree.and_then(|tree| self.store.export(tree, &folder));
            exported.map(|()| packages).map_err(|error| error.with_label(&self.recipe.target))
        };
        blocking(export).await.map_err(|error| vec![error])
    }

    /// The tree `packages`, with provenance and a bill of materials beside each.
    fn with_papers(
        &self,
        packages: Digest,
        steps: &[Resource],
        key: Option<&SecretKey>,
    ) -> Result<Digest> {
        let (store, materials) =
            (&*self.store, Materials::of(&self.replay.graph, self.replay.target)?);
        let mut tree = TreeEditor::open(store, packages);
        for (name, entry) in &store.directory(packages)?.entries {
            let subjects = Resource::subjects(store, name, entry)?;
            let Some(bill) = self.replay.sbom(name, entry, &subjects)? else { continue };
            let provenance = Provenance {
                subjects,
                recipe: self.recipe.clone(),
                prelude: hbuild_starlark_rules::prelude(),
                pins: materials.all().map(Resource::from).collect(),
                steps: steps.to_vec(),
                maker: Maker::this(),
            };
            for (suffix, text) in
                [(provenance::SUFFIX, provenance.to_json(key)), (sbom::SUFFIX, bill)]
            {
                let file = Entry::file(store.put_bytes(text.as_bytes())?, false);
                tree.merge(&format!("{name}{suffix}"), &file)?;
            }
        }
        tree.finish()
    }
}
