//! Cached actions inside a foreign build.
//!
//! Some programs in an outer action's sandbox are replaced by a shim, and an [`Interceptor`] turns
//! each call into [`Job`]s. A job's inputs are not predicted but observed: it runs traced, over the
//! outer action's read-only trees, and a file that the outer build can change is copied in from the
//! store at the moment when the job first asks for it. Its input tree is the toolchain plus all
//! that it found, and its result records every path that it asked about, found or not.
//!
//! The invariant: a result is a hit only if asking the caller's filesystem about those same paths
//! gives that same input tree. So a new file that would have been found is always a miss. A job that
//! does [what such a key cannot describe](Uncacheable) is given up, and its call runs in place.

mod aliases;
mod caller;
mod device_calls;
mod folder;
mod guess;
mod identity;
mod in_place;
mod inputs;
mod lookup;
mod outer;
mod paths;
mod process;
mod remote;
mod seniority;
mod step;
mod traced;
mod uncacheable;
mod uncaught;
mod view;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use aliases::Aliases;
pub use caller::Caller;
pub(crate) use folder::LiveFolder;
pub(crate) use outer::{Calls, FailedCall, Interception, Outer};
pub(crate) use remote::run_on_worker;
pub(crate) use seniority::Seniority;
pub use uncacheable::Uncacheable;
pub(crate) use view::View;

use crate::{Digest, Entry, Result, Store};

/// Knows which programs to catch, and what to do with their calls.
pub trait Interceptor: Send + Sync {
    /// The files of `toolchain` to catch, by absolute paths without symlinks.
    fn programs(&self, store: &Store, toolchain: Digest) -> Result<Vec<String>>;

    /// Does what a call asks. An error fails the outer action.
    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>>;

    /// Whether calls become cached jobs. If not, only an action with `force_gpus` has any caught.
    fn caches(&self) -> bool {
        true
    }

    /// Variables that help the programs of an action whose calls are not caught.
    fn uncaught_env(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// The error for a command that must not run, though only a caught call has started it.
    fn refusal(&self, _args: &[String]) -> Option<String> {
        None
    }

    /// What the command `args` does with file times because it reads or writes this content.
    fn time_use(&self, _args: &[String], _content: &mut dyn Read) -> Result<TimeUse> {
        Ok(TimeUse::None)
    }

    /// Whether a job with this title is worth sending to a remote executor.
    fn is_heavy(&self, _title: &Title) -> bool {
        false
    }

    /// Whether a file or folder of this name, which the outer build made, is of no use to most jobs
    /// that do not name it. Workers then get it only where it turns out to be needed.
    fn is_seldom_read(&self, _name: &str) -> bool {
        false
    }
}

/// What became of a call.
#[derive(Debug)]
pub enum Handled {
    /// The caller has its files and messages, and is to get this exit status.
    Exited(u8),
    /// It cannot be cached, so the real program is to run in place.
    InPlace {
        /// The call's name.
        title: Title,
        /// The arguments, starting with the program's name.
        args: Vec<String>,
    },
}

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

/// How a step appears in progress and in the report.
#[derive(Clone, Debug, Default)]
pub struct Title {
    /// The kind of step.
    pub kind: String,
    /// The GPU target that it is for.
    pub gpu: Option<String>,
    /// What it works on.
    pub subject: String,
}

/// One cacheable command, run from the caller's directory.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Its name. This is no part of the key.
    pub title: Title,
    /// The program and its arguments.
    pub args: Vec<String>,
    /// The whole environment.
    pub env: BTreeMap<String, String>,
    /// Files that it is known to write. What the caller has there is hidden from it. Other files
    /// that it leaves behind are outputs too.
    pub outputs: Vec<String>,
    /// What it can see below `/tmp` though the caller cannot, by absolute path. Each folder on the
    /// way needs an entry too.
    pub files: BTreeMap<String, Entry>,
    /// Random names of the caller's, which the job sees as fixed ones. `args`, `env` and `outputs`
    /// hold the fixed ones.
    pub aliases: Aliases,
}

/// A job that ran or was cached.
#[derive(Clone, Debug, Default)]
pub struct Finished {
    /// Its exit status, as a shell would give it.
    pub status: u8,
    /// The files that it wrote, by absolute path. The caller does not have them yet.
    pub outputs: BTreeMap<String, Entry>,
    /// What it printed.
    pub stdout: Option<Digest>,
    /// What it printed as errors.
    pub stderr: Option<Digest>,
    paths: Arc<paths::Paths>,
}

impl Finished {
    /// The absolute paths that it asked about, found or not.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.0.iter().map(|(_, path)| path.as_str())
    }
}
