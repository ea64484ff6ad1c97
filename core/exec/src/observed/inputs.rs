//! Gathers one nested step's inputs, by looking at the paths that it asks about in its caller's view.
//!
//! What is first seen of a file stands, so a step sees one state even while the outer build goes on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hbuild_store::action::Command;
use hbuild_store::tree::{self, path};
use hbuild_store::{Digest, Entry, Result, TreeEditor};

use super::identity::{self, Identity, RELATIONS};
use super::paths::{PathAccess, PathList};
use super::view::{Live, Observation, View};
use super::{Overlay, Trace};
use crate::Uncacheable;

/// A larger response file is not searched for paths.
const LARGEST_RESPONSE_FILE: u64 = 16 << 20;

/// What one step has seen so far.
pub struct ObservedInputs {
    /// What its caller sees.
    pub view: Arc<View>,
    overlay: Arc<Overlay>,
    /// The step's known outputs, without symlinks. They count as missing.
    pub outputs: BTreeSet<String>,
    /// Whether the caller has a file at one of them.
    hides_a_file: bool,
    /// The first thing that the step met and an input tree cannot describe.
    pub uncacheable: Option<Uncacheable>,
    live: HashMap<String, Option<Entry>>,
    identities: HashMap<String, Option<Identity>>,
}

/// What a list of accesses found beyond the toolchain, by path.
pub type Found = BTreeMap<String, Entry>;

impl ObservedInputs {
    /// Starts with nothing seen, for a step that runs in `cwd`.
    pub fn new(view: Arc<View>, overlay: Arc<Overlay>, cwd: &str) -> Result<Self> {
        let mut inputs = Self {
            view,
            overlay: overlay.clone(),
            outputs: BTreeSet::new(),
            hides_a_file: false,
            uncacheable: None,
            live: HashMap::new(),
            identities: HashMap::new(),
        };
        for output in overlay.outputs.iter().map(|output| path::join(cwd, output)) {
            let (folder, name) = path::split(&output);
            let Some((folder, Entry::Dir(_))) = &inputs.find(folder)?.found else { continue };
            let output = path::join(folder, name);
            if path::is_name(name) && inputs.view.is_writable(&output) {
                match inputs
                    .view
                    .live
                    .locate(&overlay.aliases.restore(&output))
                    .map(|old| old.metadata())
                {
                    Ok(Ok(old)) if old.is_file() => inputs.hides_a_file = true,
                    Ok(_) => inputs.give_up(Uncacheable::SpecialFile),
                    Err(_) => {}
                }
                inputs.outputs.insert(output);
            }
        }
        Ok(inputs)
    }

    /// Notes that the step cannot be cached.
    pub(super) fn give_up(&mut self, reason: Uncacheable) {
        self.uncacheable.get_or_insert(reason);
    }

    /// Whether `at` is among the step's own files, which its caller does not see.
    pub(super) fn is_private(&self, at: &str) -> bool {
        self.overlay.files.keys().any(|own| path::below(own, at).is_some())
    }

    /// Whether `at` is a place of the caller's that the outer build can change.
    pub(super) fn is_live(&self, at: &str) -> bool {
        self.view.is_writable(at) && !self.is_private(at)
    }

    /// The identity of the caller's file at `at`, which holds no symlink.
    pub(super) fn identity(&mut self, at: &str) -> Result<Option<Identity>> {
        if let Some(known) = self.identities.get(at) {
            return Ok(*known);
        }
        let identity = match &self.find(at)?.found {
            Some((_, entry @ Entry::File { .. })) if !self.is_private(at) => {
                self.view.identity(&self.overlay.aliases.restore(at), entry)
            }
            _ => None,
        };
        self.identities.insert(at.to_owned(), identity);
        Ok(identity)
    }

    /// Follows the absolute path `target`.
    pub fn find(&mut self, target: &str) -> Result<Arc<Observation>> {
        if let Some(observation) = self.view.recall(target) {
            return Ok(observation);
        }
        let mut read_only = true;
        let resolution = tree::resolve(Entry::Dir(self.view.root), target, |folder, at, name| {
            if matches!(at, "/proc" | "/dev") {
                read_only = false;
                self.uncacheable = self.uncacheable.or(kernel_path(target));
                Ok(None)
            } else if self.view.is_writable(at) {
                read_only = false;
                self.look(at)
            } else {
                self.view.store.child(folder, name)
            }
        })?;
        let observation = Arc::new(self.view.observation(resolution)?);
        if read_only {
            self.view.remember(target, observation.clone());
        }
        Ok(observation)
    }

    /// What one access adds to the inputs. A listing adds all that is directly in the folder.
    pub(super) fn observe(
        &mut self,
        access: PathAccess,
        target: &str,
    ) -> Result<Vec<(String, Entry)>> {
        let observation = self.find(target)?;
        let mut inputs = observation.inputs.clone();
        let (PathAccess::List, Some((folder, Entry::Dir(tree)))) = (access, &observation.found)
        else {
            return Ok(inputs);
        };
        if self.view.is_writable(folder) {
            let names = match self.overlay.files.contains_key(folder) {
                true => Ok(Vec::new()),
                false => self.view.list(&self.overlay.aliases.restore(folder)),
            };
            if names.is_err() {
                self.give_up(Uncacheable::SpecialFile);
            }
            let private =
                self.overlay.files.keys().filter(|file| path::split(file).0 == folder).cloned();
            let all: Vec<_> = names
                .iter()
                .flatten()
                .map(|name| path::join(folder, &self.overlay.aliases.fix(name)))
                .chain(private)
                .collect();
            for at in all {
                inputs.extend(self.look(&at)?.map(|entry| (at, entry)));
            }
        } else {
            for (name, entry) in &self.view.store.directory(*tree)?.entries {
                let at = path::join(folder, name);
                if !self.view.is_toolchain(&at, entry)? {
                    inputs.push((at, entry.clone()));
                }
            }
        }
        Ok(inputs)
    }

    /// What a step would have read, had it asked about the stored `list` of paths here. Gives nothing
    /// if that list cannot be read, or the step could not be cached.
    pub fn replay(&mut self, list: Digest) -> Result<Option<Trace>> {
        let Some(paths) = PathList::load(&self.view.store, list) else { return Ok(None) };
        let found = self.found_for(&paths)?;
        let trace = self.trace(paths, list, &found)?;
        Ok(self.uncacheable.is_none().then_some(trace))
    }

    /// Looks at the paths that `command` names, before it has run.
    pub fn look_at_arguments(&mut self, command: &Command) -> Result<()> {
        let view = self.view.clone();
        let mut read = |file: &str| match self.find(&path::join(&command.cwd, file))?.found {
            Some((_, Entry::File { digest, .. })) if digest.size <= LARGEST_RESPONSE_FILE => {
                view.store.read(digest).map(Some)
            }
            _ => Ok(None),
        };
        let named = view.tools.named_paths(&command.args, &mut read)?;
        named.iter().try_for_each(|word| self.find(&path::join(&command.cwd, word)).map(drop))
    }

    pub(super) fn trace(&mut self, paths: PathList, list: Digest, found: &Found) -> Result<Trace> {
        Ok(Trace {
            tree: self.tree_of(&paths, found)?,
            paths: Arc::new(paths),
            list,
            read: found.values().filter_map(Entry::digest).collect(),
            hid_a_file: self.hides_a_file,
        })
    }

    /// What these accesses add to the inputs.
    fn found_for(&mut self, paths: &PathList) -> Result<Found> {
        let mut found = Found::new();
        for (access, target) in &paths.0 {
            found.extend(self.observe(*access, target)?);
        }
        Ok(found)
    }

    /// All that has been seen in the caller's writable folders, and seen to be missing.
    pub fn into_known(self) -> BTreeMap<String, Option<Entry>> {
        self.live.into_iter().collect()
    }

    /// The toolchain, the writable folders, what `paths` have `found`, and how those files relate.
    fn tree_of(&mut self, paths: &PathList, found: &Found) -> Result<Digest> {
        let relations = identity::relations(self, paths, found)?;
        let mut tree = TreeEditor::open(&self.view.store, self.view.toolchain);
        if !relations.is_empty() {
            let text = self.view.store.put_bytes(relations.as_bytes())?;
            tree.insert(RELATIONS, Entry::file(text, false))?;
        }
        for folder in &self.view.exec_root.writable {
            tree.insert(folder, Entry::Dir(self.view.store.empty_tree()))?;
        }
        for (at, entry) in found {
            match entry {
                Entry::Dir(_) => tree.make_folder(at)?,
                _ => tree.insert(at, entry.clone())?,
            }
        }
        tree.finish()
    }

    fn look(&mut self, at: &str) -> Result<Option<Entry>> {
        if self.outputs.contains(at) {
            return Ok(None);
        }
        if let Some(entry) =
            self.overlay.files.get(at).cloned().map(Some).or_else(|| self.live.get(at).cloned())
        {
            return Ok(entry);
        }
        let entry = match self.view.look(&self.overlay.aliases.restore(at))? {
            Live::Found(entry) => Some(entry),
            Live::Missing => None,
            Live::Other => {
                self.give_up(Uncacheable::SpecialFile);
                None
            }
        };
        self.live.insert(at.to_owned(), entry.clone());
        Ok(entry)
    }
}

/// Why a step cannot use a path that leads into `/proc` or `/dev`, unless that stays there and means
/// to the step what it means to its caller. `/dev/null` does, and `/proc/self/cwd/x` does not.
fn kernel_path(target: &str) -> Option<Uncacheable> {
    match path::components(target).collect::<Vec<_>>()[..] {
        ["dev", "stdin"] => Some(Uncacheable::Input),
        ["dev", "stdout" | "stderr" | "fd", ..] | ["proc", _, "fd", _, ..] => {
            Some(Uncacheable::Descriptor)
        }
        ["dev", "shm", ..] => Some(Uncacheable::KernelPath),
        ["dev" | "proc", ref rest @ ..] => {
            let leaves = rest.iter().any(|name| matches!(*name, ".." | "cwd" | "root"));
            leaves.then_some(Uncacheable::KernelPath)
        }
        // A symlink has led there, perhaps to a descriptor.
        _ => Some(Uncacheable::Descriptor),
    }
}
