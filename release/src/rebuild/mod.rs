//! Builds a release from its recipe, and writes the recipe beside each package.
//!
//! A release is built from a copy of the workspace that holds only what its provenance carries. So
//! the provenance cannot lack anything, and `hbuild verify` rebuilds it with the same code.

mod capture;
mod replay;

use std::path::Path;
use std::sync::Arc;

use hbuild_core::action::BEHAVIOUR_VERSION;
use hbuild_core::{Entry, Result, SecretKey, Store, TreeEditor, materialize};
use hbuild_starlark_rules::prelude;
use hbuild_toolchains::Fetcher;

pub use self::capture::capture;
pub use self::replay::{Checkouts, Replay, Replayed};
use crate::provenance::{self, Maker, Materials, Provenance, Recipe, Resource};
use crate::sbom;

/// The name of the lock at the root of a workspace, and so in a recipe.
pub const LOCK_FILE: &str = "hbuild.lock";

/// A release that is about to be built.
pub struct Release {
    /// What to build.
    pub replay: Replay,
    /// What its provenance will carry.
    pub recipe: Recipe,
}

impl Release {
    /// It fails if `recipe` holds a password, which its provenance would publish.
    pub fn new(
        store: &Arc<Store>,
        recipe: Recipe,
        fetcher: &Arc<Fetcher>,
        checkouts: Checkouts<'_>,
    ) -> Result<Self> {
        recipe.refuse_passwords()?;
        let replay =
            Replay::new(store, &recipe, prelude(), BEHAVIOUR_VERSION, fetcher, Some(checkouts))?;
        Ok(Self { replay, recipe })
    }

    /// Writes the packages to `folder`, with provenance and a bill of materials beside each.
    pub fn export(
        &self,
        replayed: &Replayed,
        key: Option<&SecretKey>,
        folder: &Path,
    ) -> Result<()> {
        let store = &*self.replay.store;
        let steps = self.replay.steps(replayed)?;
        let materials = Materials::of(&self.replay.graph, self.replay.target)?;
        let mut tree = TreeEditor::open(store, replayed.packages);
        for (name, entry) in &store.directory(replayed.packages)?.entries {
            let subjects = Resource::subjects(store, name, entry)?;
            let Some(bill) = self.replay.sbom(name, entry, &subjects)? else { continue };
            let provenance = Provenance {
                subjects,
                recipe: self.recipe.clone(),
                prelude: prelude(),
                pins: materials.all().map(Resource::from).collect(),
                steps: steps.clone(),
                maker: Maker::this(),
            };
            for (suffix, text) in
                [(provenance::SUFFIX, provenance.to_json(key)), (sbom::SUFFIX, bill)]
            {
                let file = Entry::file(store.put_bytes(text.as_bytes())?, false);
                tree.merge(&format!("{name}{suffix}"), &file)?;
            }
        }
        materialize::export(store, tree.finish()?, folder).map(drop)
    }
}
