//! Cached steps inside a foreign build.
//!
//! When an action starts a caught program, the executor hands over the call. An [`Interceptor`] turns
//! it into [`Job`]s, and each of those is an action whose inputs are [observed](hbuild_exec::observed).
//! If a job does [what no key can describe](Uncacheable), it is given up, and the call runs in place.

mod caller;
mod delivery;
mod device_calls;
mod failures;
mod input;
mod job;
mod outer;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use caller::Caller;
pub(crate) use device_calls::DEVICE_CALLS;
pub(crate) use failures::{FailedCall, is_error};
use futures_util::future::BoxFuture;
pub use hbuild_exec::Uncacheable;
use hbuild_exec::observed::PathList;
pub use hbuild_exec::observed::{Aliases, KeyedEnv, PathAccess, ReadFile, TimeUse, Tools};
use hbuild_store::{Digest, Entry, Result, Store};
pub(crate) use outer::{Extras, Outer};
pub(crate) use warnings::{WARNINGS, Warnings};

/// Knows which programs to catch, and what to do with their calls.
pub trait Interceptor: Tools {
    /// Whether `toolchain` has any program to catch.
    fn has_compilers(&self, store: &Store, toolchain: Digest) -> Result<bool>;

    /// Whether its file at `real_path`, which holds no symlink, is one.
    fn is_compiler(&self, store: &Store, toolchain: Digest, real_path: &str) -> Result<bool>;

    /// Does what a call asks. An error fails the outer action.
    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>>;

    /// The name of the generator that a program is, if it is a well-known one or among `named`. It is
    /// started by the first of `paths`, which leads to the second. `is_installed` says whether the toolchain has a file.
    fn generator(
        &self,
        _named: &[String],
        _paths: [&str; 2],
        _args: &[String],
        _is_installed: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        None
    }

    /// Whether a probe that has ended with this status and these messages has given an answer that
    /// follows from its inputs, and has not just run out of memory or disk.
    fn is_refusal(&self, _status: u8, _messages: &str) -> bool {
        false
    }

    /// Variables that help the programs of an action whose calls are not caught.
    fn uncaught_env(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Takes variables out of an action's `env`, and so out of its key, if no program of `toolchain`
    /// could use them.
    fn trim_env(
        &self,
        _env: &mut BTreeMap<String, String>,
        _store: &Store,
        _toolchain: Option<Digest>,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether a call with this environment and title is one of configure's trial compiles, in an
    /// action that also builds.
    fn is_probe(&self, _env: &BTreeMap<String, String>, _title: &Title) -> bool {
        false
    }

    /// Whether a job with this title is worth sending to a remote executor.
    fn is_heavy(&self, _title: &Title) -> bool {
        false
    }
}

/// Catches nothing.
impl Interceptor for () {
    fn has_compilers(&self, _: &Store, _: Digest) -> Result<bool> {
        Ok(false)
    }

    fn is_compiler(&self, _: &Store, _: Digest, _: &str) -> Result<bool> {
        Ok(false)
    }

    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>> {
        Box::pin(async {
            Ok(Handled::InPlace { title: Title::default(), args: caller.args.clone() })
        })
    }
}

/// What became of a call.
#[derive(Debug)]
pub enum Handled {
    /// The caller has its files and messages, and is to get this exit status.
    Exited(u8),
    /// It is a wrapper, for which this program is to run in place. That is no step, and its calls are caught.
    Runs {
        /// The program's path.
        program: String,
        /// The arguments, starting with the program's name.
        args: Vec<String>,
    },
    /// It cannot be cached, so the real program is to run in place.
    InPlace {
        /// The call's name.
        title: Title,
        /// The arguments, starting with the program's name.
        args: Vec<String>,
    },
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
    /// Its standard input, from [`Caller::input`].
    pub input: Option<Digest>,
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
    paths: Arc<PathList>,
    /// How many bytes of its input it read.
    input_read: u64,
    /// Where it found something in its caller's writable folders.
    present: BTreeSet<String>,
}

impl Finished {
    /// The absolute paths that it asked about, found or not.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.paths.0.iter().map(|(_, path)| path.as_str())
    }
}
