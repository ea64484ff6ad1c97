//! Watches an action whose inputs are declared, to learn which of them it reads.
//!
//! It has all of its input tree from the start, so nothing has to be put in place. Where it does what
//! a list of paths cannot describe, it has simply read everything.

use std::sync::{Arc, Mutex};

use hbuild_sandbox::Access;
use hbuild_store::action::{ActionResult, Command};
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, lock};

use super::access_log::{AccessLog, is_the_kernels, leads_back};
use super::input_tree::{self, Files, InputTree, VARIABLES};
use super::paths::{PathAccess, PathList};
use super::variables::VariableWatch;
use super::{Replay, Tools, Trace, Watcher};
use crate::Uncacheable;
use crate::live_folder::LiveFolder;
use crate::root::ExecRoot;

/// An action's declared inputs.
pub struct DeclaredInputs {
    store: Arc<Store>,
    root: Digest,
    /// A digest of its watched variables.
    variables: Digest,
}

impl DeclaredInputs {
    /// Those of `command` in the tree `root`.
    pub fn new(store: Arc<Store>, tools: &dyn Tools, command: &Command, root: Digest) -> Self {
        let variables = store.function().hash(tools.keyed_env(&command.env).watched.as_bytes());
        Self { store, root, variables }
    }

    fn trace(&mut self, paths: PathList, list: Digest) -> Result<Trace> {
        let found = input_tree::look_at(self, &paths)?;
        let variables =
            paths.has(PathAccess::Variables, "/").then_some((VARIABLES, self.variables));
        let tree = InputTree::new(&self.store, &found, variables.as_slice())?;
        Ok(Trace::new(paths, list, tree))
    }
}

impl Replay for DeclaredInputs {
    fn replay(&mut self, list: Digest) -> Result<Option<Trace>> {
        PathList::load(&self.store, list).map(|paths| self.trace(paths, list)).transpose()
    }
}

impl Files for DeclaredInputs {
    fn store(&self) -> &Store {
        &self.store
    }

    fn root(&self) -> Entry {
        Entry::Dir(self.root)
    }

    fn child(&mut self, folder: &Entry, _: &str, name: &str) -> Result<Option<Entry>> {
        self.store.child(folder, name)
    }

    fn names(&mut self, folder: Digest, _: &str) -> Result<Vec<String>> {
        Ok(self.store.directory(folder)?.entries.keys().cloned().collect())
    }
}

/// The [`Watcher`] of such an action.
pub struct Tracker {
    log: Mutex<AccessLog<DeclaredInputs>>,
    writable: Vec<String>,
}

impl Tracker {
    /// Starts on `command`, whose input tree `root` has been written to `exec_root`.
    pub fn new(
        store: Arc<Store>,
        tools: Arc<dyn Tools>,
        command: &Command,
        root: Digest,
        exec_root: Arc<ExecRoot>,
    ) -> Result<Arc<Self>> {
        let inputs = DeclaredInputs::new(store, &*tools, command, root);
        let live = LiveFolder::new(&exec_root.host("/"))?;
        let variables = VariableWatch::new(tools.clone(), command)?;
        let writable = exec_root.writable.clone();
        let mut log = AccessLog::new(inputs, tools, exec_root, live, variables);
        for folder in command.outputs.iter().chain([&command.cwd]) {
            log.access(0, folder, Access::Exists)?;
        }
        Ok(Arc::new(Self { log: Mutex::new(log), writable }))
    }

    /// What the action has read, now that it has ended with `result`.
    pub fn finish(&self, result: &ActionResult) -> Result<Trace> {
        let log = &mut *lock(&self.log);
        let store = log.files.store.clone();
        let mut paths = log.take_paths()?;
        // One entry says all about a folder that starts empty, whatever random names were tried in it.
        for folder in &self.writable {
            if store.entry_at(log.files.root, folder)? == Some(Entry::Dir(store.empty_tree())) {
                paths.0.retain(|(_, at)| path::below(folder, at).is_none());
                paths.add(PathAccess::List, folder);
            }
        }
        if log.gap.is_some() {
            paths = PathList([(PathAccess::Whole, "/".to_owned())].into());
        }
        if log.gap.is_some() || log.variables.conclude(&store, result)? {
            paths.add(PathAccess::Variables, "/");
        }
        let list = paths.save(&store)?;
        log.files.trace(paths, list)
    }
}

impl Watcher for Tracker {
    fn access(&self, thread: u32, target: &str, access: Access) -> Result<()> {
        let log = &mut *lock(&self.log);
        if log.gap.is_none()
            && let Some(at) = log.access(thread, target, access)?.missing
            && is_the_kernels(&at)
            // A symlink in `/dev/shm` could lead anywhere.
            && (leads_back(&at) || access == Access::Symlink)
        {
            log.give_up(Uncacheable::KernelPath);
        }
        Ok(())
    }

    fn lose_track(&self) {
        lock(&self.log).give_up(Uncacheable::Other);
    }

    fn add(&self, paths: &PathList) {
        let log = &mut *lock(&self.log);
        // The times of its inputs follow from their entries.
        for entry in paths.0.iter().take_while(|(access, _)| *access <= PathAccess::Variables) {
            if entry.0 == PathAccess::Variables {
                log.variables.note_use();
            } else if !log.paths.0.contains(entry) {
                log.paths.0.insert(entry.clone());
            }
        }
    }

    fn written(&self, at: &str) -> Result<()> {
        lock(&self.log).written(at)
    }
}
