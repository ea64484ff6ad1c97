//! Gathers one nested step's inputs, by looking at the paths that it asks about in its caller's view.
//!
//! What is first seen of a file stands, so a step sees one state even while the outer build goes on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use hbuild_store::action::Command;
use hbuild_store::tree::{self, Resolution, path};
use hbuild_store::{Digest, Entry, Result, Store};

use super::access_log::{is_the_kernels, leads_back};
use super::identity::{self, Identity, RELATIONS};
use super::input_tree::{self, Cursor, Files, Found, InputTree, VARIABLES};
use super::paths::{PathAccess, PathList};
use super::view::{Live, View};
use super::{Overlay, Replay, Trace};
use crate::Uncacheable;

/// A larger response file is not searched for paths.
const LARGEST_RESPONSE_FILE: u64 = 16 << 20;

/// What one step has seen so far.
pub struct ObservedInputs {
    /// What its caller sees.
    pub view: Arc<View>,
    pub(super) overlay: Arc<Overlay>,
    /// The step's known outputs, without symlinks. They count as missing.
    pub outputs: BTreeSet<String>,
    /// Those of them at which the caller has a file.
    hidden: Vec<String>,
    /// A digest of its watched variables.
    variables: Digest,
    /// The first thing that the step met and an input tree cannot describe.
    pub uncacheable: Option<Uncacheable>,
    live: HashMap<String, Option<Entry>>,
    listings: HashMap<String, Vec<String>>,
    identities: HashMap<String, Option<Identity>>,
}

impl ObservedInputs {
    /// Starts with nothing seen, for a step that runs `command`.
    pub fn new(view: Arc<View>, overlay: Arc<Overlay>, command: &Command) -> Result<Self> {
        let watched = view.tools.keyed_env(&command.env).watched;
        let mut inputs = Self {
            variables: view.store.function().hash(watched.as_bytes()),
            view,
            overlay: overlay.clone(),
            outputs: BTreeSet::new(),
            hidden: Vec::new(),
            uncacheable: None,
            live: HashMap::new(),
            listings: HashMap::new(),
            identities: HashMap::new(),
        };
        for output in overlay.outputs.iter().map(|output| path::join(&command.cwd, output)) {
            let (folder, name) = path::split(&output);
            let Some((folder, Entry::Dir(_))) = &inputs.find(folder)?.found else { continue };
            let output = path::join(folder, name);
            if path::is_name(name) && inputs.view.is_writable(&output) {
                match inputs.view.metadata(&overlay.aliases.restore(&output))? {
                    Some(old) if old.is_file() => inputs.hidden.push(output.clone()),
                    Some(_) => inputs.give_up_for(Uncacheable::SpecialFile, &output),
                    None => {}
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

    /// Notes that the step cannot be cached because of the file `at`.
    pub(super) fn give_up_for(&mut self, reason: Uncacheable, at: &str) {
        self.overlay.culprit.get_or_init(|| (reason, self.overlay.aliases.restore(at)));
        self.give_up(reason);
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
        let identity = match &self.entry(at)? {
            Some(entry @ Entry::File { .. }) if !self.is_private(at) => {
                self.view.identity(&self.overlay.aliases.restore(at), entry)
            }
            _ => None,
        };
        self.identities.insert(at.to_owned(), identity);
        Ok(identity)
    }

    /// What is at `at`, which holds no symlink.
    pub(super) fn entry(&mut self, at: &str) -> Result<Option<Entry>> {
        let reached = Cursor::default().go(self, at)?;
        Ok(reached.filter(|(place, _)| *place == at).map(|(_, entry)| entry))
    }

    /// Follows the absolute path `target`.
    pub fn find(&mut self, target: &str) -> Result<Resolution> {
        let resolution = tree::resolve(self.root(), target, |folder, at, name| match at {
            "/proc" | "/dev" => Ok(None),
            _ => self.child(folder, at, name),
        })?;
        self.uncacheable = self.uncacheable.or(kernel_path(&resolution));
        Ok(resolution)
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

    /// What the step has read, if it asked about `paths`, which are stored as `list`.
    pub(super) fn trace(&mut self, paths: PathList, list: Digest) -> Result<Trace> {
        let found = input_tree::look_at(self, &paths)?;
        let relations = identity::relations(self, &paths, &found)?;
        let mut notes = Vec::new();
        if !relations.is_empty() {
            notes.push((RELATIONS, self.view.store.function().hash(relations.as_bytes())));
        }
        if paths.has(PathAccess::Variables, "/") {
            notes.push((VARIABLES, self.variables));
        }
        let tree = InputTree::new(&self.view.store, &found, &notes)?;
        let live: Found = found.into_iter().filter(|(at, _)| self.view.is_writable(at)).collect();
        let read = live.values().filter(|(access, _)| *access >= PathAccess::Content);
        Ok(Trace {
            read: read.filter_map(|(_, entry)| entry.digest()).collect(),
            hid_a_file: paths.0.iter().any(|(_, at)| self.hidden.contains(at)),
            present: live.into_keys().collect(),
            ..Trace::new(paths, list, tree)
        })
    }

    /// All that has been seen in the caller's writable folders, and seen to be missing.
    pub fn into_known(self) -> BTreeMap<String, Option<Entry>> {
        self.live.into_iter().collect()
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
        // A file that has appeared since its folder was listed must not be seen.
        let (folder, name) = path::split(at);
        if self
            .listings
            .get(folder)
            .is_some_and(|names| names.binary_search_by(|it| it.as_str().cmp(name)).is_err())
        {
            return Ok(None);
        }
        let entry = match self.view.look(&self.overlay.aliases.restore(at))? {
            Live::Found(entry) => Some(entry),
            Live::Missing => None,
            Live::Other => {
                self.give_up_for(Uncacheable::SpecialFile, at);
                None
            }
        };
        self.live.insert(at.to_owned(), entry.clone());
        Ok(entry)
    }
}

impl Files for ObservedInputs {
    fn store(&self) -> &Store {
        &self.view.store
    }

    fn root(&self) -> Entry {
        Entry::Dir(self.view.root)
    }

    fn child(&mut self, folder: &Entry, at: &str, name: &str) -> Result<Option<Entry>> {
        match self.view.is_writable(at) {
            true => self.look(at),
            false => self.view.store.child(folder, name),
        }
    }

    fn names(&mut self, folder: Digest, at: &str) -> Result<Vec<String>> {
        if !self.view.is_writable(at) {
            return Ok(self.view.store.directory(folder)?.entries.keys().cloned().collect());
        } else if let Some(names) = self.listings.get(at) {
            return Ok(names.clone());
        }
        let callers = match self.overlay.files.contains_key(at) {
            true => Ok(Vec::new()),
            false => self.view.list(&self.overlay.aliases.restore(at)),
        };
        if callers.is_err() {
            self.give_up_for(Uncacheable::SpecialFile, at);
        }
        // What has been seen there stands, even if the outer build has removed it since.
        let seen = self.live.iter().filter(|(_, entry)| entry.is_some()).map(|(file, _)| file);
        let others = seen.chain(self.overlay.files.keys()).map(|file| path::split(file));
        let others = others.filter(|(folder, _)| *folder == at).map(|(_, name)| name.to_owned());
        let callers = callers.iter().flatten().map(|name| self.overlay.aliases.fix(name));
        let names = Vec::from_iter(callers.chain(others).collect::<BTreeSet<_>>());
        self.listings.insert(at.to_owned(), names.clone());
        Ok(names)
    }
}

impl Replay for ObservedInputs {
    fn replay(&mut self, list: Digest) -> Result<Option<Trace>> {
        let Some(paths) = PathList::load(&self.view.store, list) else { return Ok(None) };
        let trace = self.trace(paths, list)?;
        Ok(self.uncacheable.is_none().then_some(trace))
    }
}

/// Why a step cannot use a path that has led into `/proc` or `/dev`, unless that stays there and means
/// to the step what it means to its caller. `/dev/null` does, and `/proc/self/cwd/x` does not.
pub(super) fn kernel_path(resolution: &Resolution) -> Option<Uncacheable> {
    let at = resolution.missing.as_deref().filter(|at| is_the_kernels(at))?;
    match path::components(at).collect::<Vec<_>>()[..] {
        ["dev", "stdin"] => Some(Uncacheable::Input),
        ["dev", "stdout" | "stderr" | "fd", ..] | ["proc", _, "fd", _, ..] => {
            Some(Uncacheable::Descriptor)
        }
        ["dev", "shm", ..] => Some(Uncacheable::KernelPath),
        _ => leads_back(at).then_some(Uncacheable::KernelPath),
    }
}
