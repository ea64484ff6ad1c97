//! Why steps missed the cache: compares each with its namesake in an earlier build, and follows
//! changed inputs back to what a user can edit.
//!
//! It reads the very messages that keys are digests of, so no difference in a key goes unnamed.

mod blocks;
mod command;
mod inputs;
mod nested;
mod outer;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use hbuild_core::action::Saved;
use hbuild_core::{Digest, Directory};

pub use self::blocks::{Block, blocks, render};
use crate::journal::{Action, Journal, Shelved};

/// A reason for a miss, in words. Those that are likelier to be the user's own doing sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause(Rank, pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Gpu,
    Source,
    Pin,
    Command,
    Other,
}

type Causes = BTreeSet<Cause>;

/// Why one step missed.
#[derive(Clone, Default)]
pub struct Reason {
    pub causes: Rc<Causes>,
    /// For a nested step, what those led to in its own inputs, such as a generated header.
    pub through: Rc<Causes>,
}

/// What to compare with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The builds before this one, the newest first.
    Earlier(&'a [Shelved]),
    /// One build on another machine.
    Elsewhere(&'a Shelved),
}

/// Reads messages by digest, wherever they are.
pub struct Messages<'a> {
    read: &'a dyn Fn(Digest) -> Option<Vec<u8>>,
    folders: RefCell<HashMap<Digest, Option<Rc<Directory>>>>,
}

impl<'a> Messages<'a> {
    pub fn new(read: &'a dyn Fn(Digest) -> Option<Vec<u8>>) -> Self {
        Self { read, folders: RefCell::default() }
    }

    fn action(&self, step: &Action) -> Option<Saved> {
        Saved::load(step.key?.0, self.read)
    }

    fn folder(&self, digest: Digest) -> Option<Rc<Directory>> {
        let mut folders = self.folders.borrow_mut();
        if folders.len() > 10_000 {
            folders.clear();
        }
        let read = || Directory::decode(&(self.read)(digest)?).map(Rc::new);
        folders.entry(digest).or_insert_with(read).clone()
    }
}

/// The reason for each of `steps` that needs one, by id: those that missed the cache, or those that
/// differ from another machine's.
pub fn explain(
    journal: &Journal,
    steps: &[&Action],
    baseline: Baseline,
    messages: &Messages,
) -> BTreeMap<u64, Reason> {
    let mut outer = outer::Comparison::new(journal, baseline, messages);
    let (children, mut reasons) = (journal.children(), BTreeMap::new());
    for step in steps.iter().filter(|step| step.parent.is_none()) {
        let Some(finding) = outer.explain(step) else { continue };
        if let Baseline::Earlier(earlier) = baseline {
            reasons.extend(nested::explain(step, &children, &finding, earlier, messages));
        }
        reasons.insert(step.id, Reason { causes: finding.causes, ..Reason::default() });
    }
    reasons
}

fn cause(rank: Rank, text: impl Into<String>) -> Cause {
    Cause(rank, text.into())
}
