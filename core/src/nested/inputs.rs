//! Gathers one job's inputs, by answering its questions from the caller's view.
//!
//! The first answer about a file stands, so a job sees one state even while the outer build goes on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::identity::{self, Identity, RELATIONS};
use super::paths::{Paths, Question};
use super::view::{Answer, Live, View};
use super::{Job, Uncacheable};
use crate::tree::{self, path};
use crate::{Digest, Entry, Result, TreeEditor};

pub struct Inputs {
    pub view: Arc<View>,
    job: Arc<Job>,
    /// The job's known outputs, without symlinks. They count as missing.
    pub outputs: BTreeSet<String>,
    /// Whether the caller has a file at one of them.
    pub hides_a_file: bool,
    /// The first thing that the job met and an input tree cannot describe.
    pub uncacheable: Option<Uncacheable>,
    live: HashMap<String, Option<Entry>>,
    identities: HashMap<String, Option<Identity>>,
}

/// What a list of questions found beyond the toolchain, by path.
pub type Found = BTreeMap<String, Entry>;

impl Inputs {
    pub fn new(view: Arc<View>, job: Arc<Job>, cwd: &str) -> Result<Self> {
        let mut inputs = Self {
            view,
            job: job.clone(),
            outputs: BTreeSet::new(),
            hides_a_file: false,
            uncacheable: None,
            live: HashMap::new(),
            identities: HashMap::new(),
        };
        for output in job.outputs.iter().map(|output| path::join(cwd, output)) {
            let (folder, name) = path::split(&output);
            let Some((folder, Entry::Dir(_))) = &inputs.find(folder)?.found else { continue };
            let output = path::join(folder, name);
            if path::is_name(name) && inputs.view.is_writable(&output) {
                match inputs
                    .view
                    .live
                    .locate(&job.aliases.restore(&output))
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

    /// Notes that the job cannot be cached.
    pub fn give_up(&mut self, reason: Uncacheable) {
        self.uncacheable.get_or_insert(reason);
    }

    /// Whether `at` is among the job's own files, which its caller does not see.
    pub fn is_private(&self, at: &str) -> bool {
        self.job.files.keys().any(|own| path::below(own, at).is_some())
    }

    /// Whether `at` is a place of the caller's that the outer build can change.
    pub fn is_live(&self, at: &str) -> bool {
        self.view.is_writable(at) && !self.is_private(at)
    }

    /// The identity of the caller's file at `at`, which holds no symlink.
    pub fn identity(&mut self, at: &str) -> Result<Option<Identity>> {
        if let Some(known) = self.identities.get(at) {
            return Ok(*known);
        }
        let identity = match &self.find(at)?.found {
            Some((_, entry @ Entry::File { .. })) if !self.is_private(at) => {
                self.view.identity(&self.job.aliases.restore(at), entry)
            }
            _ => None,
        };
        self.identities.insert(at.to_owned(), identity);
        Ok(identity)
    }

    /// Follows the absolute path `target`.
    pub fn find(&mut self, target: &str) -> Result<Arc<Answer>> {
        if let Some(answer) = self.view.recall(target) {
            return Ok(answer);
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
        let answer = Arc::new(self.view.answer(resolution)?);
        if read_only {
            self.view.remember(target, answer.clone());
        }
        Ok(answer)
    }

    /// What one question adds to the inputs. A listing adds all that is directly in the folder.
    pub fn ask(&mut self, question: Question, target: &str) -> Result<Vec<(String, Entry)>> {
        let answer = self.find(target)?;
        let mut inputs = answer.inputs.clone();
        let (Question::List, Some((folder, Entry::Dir(tree)))) = (question, &answer.found) else {
            return Ok(inputs);
        };
        if self.view.is_writable(folder) {
            let names = match self.job.files.contains_key(folder) {
                true => Ok(Vec::new()),
                false => self.view.list(&self.job.aliases.restore(folder)),
            };
            if names.is_err() {
                self.give_up(Uncacheable::SpecialFile);
            }
            let private =
                self.job.files.keys().filter(|file| path::split(file).0 == folder).cloned();
            let all: Vec<_> = names
                .iter()
                .flatten()
                .map(|name| path::join(folder, &self.job.aliases.fix(name)))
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

    /// The input tree of a job that asks these questions.
    pub fn tree_for(&mut self, paths: &Paths) -> Result<Digest> {
        let found = self.found_for(paths)?;
        self.tree_of(paths, &found)
    }

    /// What these questions add to the inputs.
    pub fn found_for(&mut self, paths: &Paths) -> Result<Found> {
        let mut found = Found::new();
        for (question, target) in &paths.0 {
            found.extend(self.ask(*question, target)?);
        }
        Ok(found)
    }

    /// All that has been seen in the caller's writable folders, and seen to be missing.
    pub fn into_known(self) -> BTreeMap<String, Option<Entry>> {
        self.live.into_iter().collect()
    }

    /// The toolchain, the writable folders, what `paths` have `found`, and how those files relate.
    pub fn tree_of(&mut self, paths: &Paths, found: &Found) -> Result<Digest> {
        let relations = identity::relations(self, paths, found)?;
        let mut tree = TreeEditor::open(&self.view.store, self.view.toolchain);
        if !relations.is_empty() {
            let text = self.view.store.put_bytes(relations.as_bytes())?;
            tree.insert(RELATIONS, Entry::file(text, false))?;
        }
        for folder in &self.view.site.writable {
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
            self.job.files.get(at).cloned().map(Some).or_else(|| self.live.get(at).cloned())
        {
            return Ok(entry);
        }
        let entry = match self.view.look(&self.job.aliases.restore(at))? {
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

/// Why a job cannot use a path that leads into `/proc` or `/dev`, unless that stays there and means
/// to the job what it means to its caller. `/dev/null` does, and `/proc/self/cwd/x` does not.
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
