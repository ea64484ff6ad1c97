//! Finds a job's result without running it.
//!
//! Earlier lists of paths are only guesses at its input tree. A result is checked against its own.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::inputs::Inputs;
use super::paths::Paths;
use crate::action::{ActionResult, Command};
use crate::sharing::{Filing, Hint, Hit, Need, Query};
use crate::store::Draft;
use crate::{Digest, Entry, Result, Sharing, Status, Store, Verdict};

/// The output in which a result keeps its list of paths. No job can write there.
pub const PATHS: &str = "/.hbuild/paths";

/// A job's result from a cache.
pub struct Cached {
    pub hit: Hit,
    pub filing: Filing,
    /// What the job asked about when it ran.
    pub paths: Arc<Paths>,
}

/// `family` is the name under which the lists of paths of `command` are kept. A search that
/// `is_local` leaves the remote cache alone.
pub fn look_up(
    store: &Store,
    family: Digest,
    command: &Command,
    inputs: Inputs,
    is_local: bool,
) -> Result<Option<Cached>> {
    let mut search = Search { store, family, command, inputs, trees: HashMap::new() };
    let found = match search.among(store.index().hints(family)?, Store::find_here)? {
        None if !is_local => search.among(store.remote_hints(family)?, Store::find_remote)?,
        found => found,
    };
    match &found {
        Some(Cached { hit, filing, .. }) if hit.status == Status::Cached => {
            store.offer(*filing, &hit.origin)?
        }
        Some(Cached { filing: Filing { hint: Some(hint), .. }, .. }) => {
            store.index().put_hint(family, hint.paths)?
        }
        _ => {}
    }
    Ok(found)
}

struct Search<'a> {
    store: &'a Store,
    family: Digest,
    command: &'a Command,
    inputs: Inputs,
    /// Each list of paths that has been read, and the input tree that it gave.
    trees: HashMap<Digest, (Arc<Paths>, Digest)>,
}

impl Search<'_> {
    fn among(
        &mut self,
        guesses: Vec<Digest>,
        find: impl Fn(&Store, &mut Query) -> Result<Option<Hit>>,
    ) -> Result<Option<Cached>> {
        let (store, command, mut tried) = (self.store, self.command, HashSet::new());
        for guess in guesses {
            let Some(tree) = self.tree_for(guess)?.filter(|tree| tried.insert(*tree)) else {
                continue;
            };
            let (key, sharing) = (command.key(store, tree), Sharing::Whole);
            let judge =
                &mut |result: &ActionResult, _| self.fits(result, tree).map(Verdict::plausible_if);
            let (cwd, need, draft) = (&command.cwd, Need::Files, &Draft::NONE);
            if let Some(mut hit) =
                find(store, &mut Query { key, cwd, sharing, need, judge, draft })?
            {
                if hit.status != Status::Cached {
                    command.save(store, tree)?;
                }
                let list = hit.result.outputs.remove(PATHS).and_then(|paths| paths.digest());
                let hint = list.map(|paths| Hint { family: self.family, paths });
                let read = list.and_then(|list| self.trees.get(&list));
                let paths = read.map(|(paths, _)| paths.clone()).unwrap_or_default();
                return Ok(Some(Cached { hit, filing: Filing { key, sharing, hint }, paths }));
            }
        }
        Ok(None)
    }

    /// Whether `result` is one that the job could give on the input tree `tree`.
    fn fits(&mut self, result: &ActionResult, tree: Digest) -> Result<bool> {
        let Some(Entry::File { digest: own, .. }) = result.outputs.get(PATHS) else {
            return Ok(false);
        };
        let is_possible =
            |(at, entry): (&String, &Entry)| at == PATHS || self.inputs.view.can_hold(at, entry);
        Ok(result.outputs.iter().all(is_possible) && self.tree_for(*own)? == Some(tree))
    }

    fn tree_for(&mut self, list: Digest) -> Result<Option<Digest>> {
        if let Some((_, tree)) = self.trees.get(&list) {
            return Ok(Some(*tree));
        }
        let Some(paths) = Paths::load(self.store, list) else { return Ok(None) };
        let tree =
            Some(self.inputs.tree_for(&paths)?).filter(|_| self.inputs.uncacheable.is_none());
        self.trees.extend(tree.map(|tree| (list, (Arc::new(paths), tree))));
        Ok(tree)
    }
}
