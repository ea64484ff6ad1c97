//! Observed inputs: finds what a nested step reads by watching it, where other tools predict it.
//!
//! A step runs traced, over the outer action's read-only trees. A file that the outer build can change
//! is copied in from the store at the moment when the step first asks for it. The step's input tree is
//! the toolchain plus all that it found, and its result lists every path that it asked about, found or not.
//!
//! So [`ObservedInputs::replay`] can tell from that list alone whether a result still holds: looking
//! at the same paths now must give the same input tree. A new file that the step would have found
//! changes the tree. A step that does [what no such tree can describe](crate::Uncacheable) is given up.

mod aliases;
mod identity;
mod inputs;
mod paths;
mod recorder;
mod snapshot;
mod view;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

pub use aliases::Aliases;
use hbuild_store::{Digest, Entry, Result};
pub use inputs::ObservedInputs;
pub use paths::{PathAccess, PathList};
pub use recorder::Recorder;
pub use view::{Observation, View};

/// What observing needs to know about the programs that it watches.
pub trait Tools: Send + Sync {
    /// The error for a command that must not run, though only a caught call has started it.
    fn refusal(&self, _args: &[String]) -> Option<String> {
        None
    }

    /// What the command `args` does with file times because it reads or writes this content.
    fn time_use(&self, _args: &[String], _content: &mut dyn Read) -> Result<TimeUse> {
        Ok(TimeUse::None)
    }

    /// Whether a file or folder of this name, which the outer build made, is of no use to most steps
    /// that do not name it. Remote workers then get it only where it turns out to be needed.
    fn is_seldom_read(&self, _name: &str) -> bool {
        false
    }

    /// The words of the command `args` that may be paths. `read` gives a response file's content.
    fn named_paths(&self, args: &[String], _read: &mut ReadFile<'_>) -> Result<Vec<String>> {
        Ok(args.to_vec())
    }
}

/// Knows no programs.
impl Tools for () {}

/// Gives the content of the file at a path, if there is one.
pub type ReadFile<'a> = dyn FnMut(&str) -> Result<Option<Vec<u8>>> + 'a;

/// How a file's content makes a compiler depend on file times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUse {
    /// In no way.
    None,
    /// Its time is compared with that of each file of equal content, as for `#pragma once`.
    Compared,
    /// It asks for the time of some file, as `__TIMESTAMP__` does.
    Asks,
    /// It holds the times of the files that it was made from, as a precompiled header does.
    Holds,
}

/// How the files that a nested step sees differ from its caller's.
#[derive(Clone, Debug, Default)]
pub struct Overlay {
    /// Files that it is known to write. What the caller has there is hidden from it.
    pub outputs: Vec<String>,
    /// What it can see below `/tmp` though the caller cannot, by absolute path.
    pub files: BTreeMap<String, Entry>,
    /// Random names of the caller's, which it sees as fixed ones.
    pub aliases: Aliases,
}

/// What a nested step was seen to read.
pub struct Trace {
    /// The paths that it asked about.
    pub paths: Arc<PathList>,
    /// That list in the store.
    pub list: Digest,
    /// The input tree that those paths gave.
    pub tree: Digest,
    /// The files in that tree that are not the toolchain's.
    pub read: Vec<Digest>,
    /// Whether the caller had a file at one of its outputs.
    pub hid_a_file: bool,
}
