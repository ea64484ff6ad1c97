//! Observed inputs: finds what a step reads by watching it, where other tools predict it.
//!
//! A step runs traced. Its result lists every path that it asked about, found or not, and its input tree
//! holds just what those paths showed: in the sources, in the outer build and in the toolchain.
//!
//! So a [`Replay`] can tell from that list alone whether a result still holds: looking at the same paths
//! now must give the same input tree. A new file that the step would have found changes the tree.
//!
//! An action of the graph has all its files from the start, and a [`Tracker`] watches it. A nested step
//! has a [`Recorder`], which copies each file that the outer build can change in from the store at the
//! moment when the step first asks for it. If it does [what no tree can describe](Uncacheable), it is
//! given up.

mod access_log;
mod aliases;
mod copies;
mod identity;
mod input_tree;
mod inputs;
mod loader_cache;
mod paths;
mod recorder;
mod snapshot;
mod tracker;
mod untouched;
mod variables;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::{Arc, OnceLock};

pub use aliases::Aliases;
use hbuild_sandbox::{Access, Inherited};
use hbuild_store::action::Command;
use hbuild_store::{Digest, Entry, Result};
pub use input_tree::{InputTree, as_seen, is_placeholder};
pub use inputs::ObservedInputs;
pub use loader_cache::LIBRARY_INDEX;
pub use paths::{PathAccess, PathList};
pub use recorder::Recorder;
pub use tracker::{DeclaredInputs, Tracker};
pub use untouched::Untouched;
pub use variables::KeyedEnv;
pub use view::View;

use crate::Uncacheable;

/// The folder of what hbuild adds to results and input trees. No step sees it, or can write there.
pub const NOTES: &str = "/.hbuild";
/// The output that says how many bytes of its standard input a nested step has read, in decimal.
pub const INPUT_READ: &str = "/.hbuild/input-read";

/// Hears what a running step does, and what the calls inside it do on its behalf.
pub trait Watcher: Send + Sync {
    /// Its `thread` is about to use the absolute path `target`.
    fn access(&self, thread: u32, target: &str, access: Access) -> Result<()>;

    /// It is about to use paths that cannot be reported.
    fn lose_track(&self);

    /// It has started a program with these arguments.
    fn command(&self, _args: &[String]) {}

    /// It has used something that it expects of its caller.
    fn inherited(&self, _what: Inherited) {}

    /// Whether it has been given up, and should be stopped.
    fn is_done(&self) -> bool {
        false
    }

    /// A call inside it is about to look at the real path `at`, in a writable folder.
    fn prepare(&self, _access: PathAccess, _at: &str) -> Result<()> {
        Ok(())
    }

    /// A call inside it has used these paths.
    fn add(&self, paths: &PathList);

    /// A call inside it is about to write the real path `at`.
    fn written(&self, at: &str) -> Result<()>;
}

/// The files that a step would start with now.
pub trait Replay: Send {
    /// What the step would have read, had it asked about the stored `list` of paths here. Gives nothing
    /// if that list cannot be read, or the step could not be cached.
    fn replay(&mut self, list: Digest) -> Result<Option<Trace>>;
}

/// `command`, as it goes into a key with an observed input tree.
pub fn keyed(command: &Command, tools: &dyn Tools) -> Command {
    let mut command = Command { env: tools.keyed_env(&command.env).keyed, ..command.clone() };
    command.properties.insert("hbuild.observed".to_owned(), String::new());
    command
}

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

    /// How much a program of this name uses of what `stat` tells it: [`PathAccess::Exists`],
    /// [`PathAccess::Age`] or [`PathAccess::Size`]. `args` gives its arguments.
    fn stat_use(&self, _program: &str, _args: &dyn Fn() -> Vec<String>) -> PathAccess {
        PathAccess::Size
    }

    /// Whether the files that this program reads can be scripts that make it use all of that.
    fn runs_scripts(&self, _program: &str) -> bool {
        false
    }

    /// Whether a script of this text may do so.
    fn script_uses_stat(&self, _text: &[u8]) -> bool {
        true
    }

    /// Sorts a command's variables into those that always count, and those that count if they are read.
    fn keyed_env(&self, env: &BTreeMap<String, String>) -> KeyedEnv {
        KeyedEnv { keyed: env.clone(), watched: String::new() }
    }

    /// Whether a step that opens the file at this path may read the watched variables because of it.
    fn names_watched(&self, _path: &str, _content: &mut dyn Read) -> Result<bool> {
        Ok(true)
    }

    /// Whether content that a step has written shows that it has read the variables `watched`.
    fn shows_watched(&self, _watched: &str, _content: &mut dyn Read) -> Result<bool> {
        Ok(true)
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
    /// Its standard input. Without one, it is given up if it reads any.
    pub input: Option<Digest>,
    /// Whether it is a generator: any program, which may run others and make folders and symlinks.
    pub is_generator: bool,
    /// Set when the step is given up because of one file: the reason, and that file's path.
    pub culprit: OnceLock<(Uncacheable, String)>,
}

/// What a step was seen to read.
pub struct Trace {
    /// The paths that it asked about.
    pub paths: Arc<PathList>,
    /// That list in the store.
    pub list: Digest,
    /// The input tree that those paths gave.
    pub tree: InputTree,
    /// For a nested step, the files that it read in writable folders.
    pub read: Vec<Digest>,
    /// For a nested step, the paths in writable folders at which it found something.
    pub present: BTreeSet<String>,
    /// Whether a nested step asked about one of its outputs, at which its caller had a file.
    pub hid_a_file: bool,
}

impl Trace {
    fn new(paths: PathList, list: Digest, tree: InputTree) -> Self {
        let paths = Arc::new(paths);
        Self { paths, list, tree, read: Vec::new(), present: BTreeSet::new(), hid_a_file: false }
    }
}
