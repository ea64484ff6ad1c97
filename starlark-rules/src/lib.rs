//! The Starlark evaluator and the standard rules.
//!
//! [`analyze`] reads `BUILD` files and turns the targets that were asked for into a graph for the
//! engine. It runs nothing and uses no network. Rust supplies a few primitives; every standard
//! rule is Starlark in `prelude/`, over the same primitives that users get.

#![allow(
    unsafe_code,
    reason = "each Starlark value derives an `unsafe impl`, and `abort_guard` has an allocator"
)]
#![allow(
    unexpected_cfgs,
    reason = "the macros of starlark test for systems that rustc does not know"
)]

mod abort_guard;
mod analysis;
mod custom_rules;
mod diagnostic;
mod folders;
mod glob;
mod label;
mod limits;
mod loader;
mod lsp;
mod observation;
mod origins;
pub mod package;
mod prelude;
mod primitives;
mod query;
mod reference;
mod resolve;
mod session;
mod syntax;
mod unbuildable;
mod values;
mod watchdog;
mod workspace;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{Develop, Error, Graph, Ignore, NodeId, Result, Run, Test};
use hbuild_toolchains::{
    CmakeDownloads, FetchedCommit, Fetcher, Lock, PkgbuildRequest, Request, Revision, Settings,
};

pub use abort_guard::GuardedAllocator;
pub use label::{Label, Pattern};
pub use lsp::{CHECK_FLAG, Host, check_document, serve};
pub use prelude::{PreludeFile, prelude};
pub use query::{Declared, Follow, query};
pub use reference::reference;
pub use workspace::{AnalysisInputs, Seen};

use crate::package::{Identity, NoPackager, Packager};
use crate::session::Session;
use crate::workspace::Workspace;

/// What the command line and `hbuild.toml` tell the rules.
#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
pub struct BuildOptions {
    /// AMD GPU targets, sorted and without repeats.
    pub gfx: Vec<String>,
    /// NVIDIA GPU targets, such as `80`.
    pub sm: Vec<String>,
    /// The values of `-D`.
    pub defines: BTreeMap<String, String>,
    /// The CPU: `x86_64` or `aarch64`.
    pub architecture: String,
    /// Absolute paths of folders that stand in for fetched sources.
    pub overrides: BTreeMap<Label, PathBuf>,
    /// The behaviour version that packages name, if not this hbuild's: `verify` rebuilds older ones.
    pub behaviour: Option<u32>,
    /// What stands in for the workspace's git checkouts, in a copy that has none.
    pub revisions: Option<Revisions>,
}

/// The commits of checkouts, each by its top folder in the workspace or by the label that it overrides.
pub type Revisions = BTreeMap<String, Revision>;

/// Where rules get the tasks that fetch, pack and check.
#[derive(Clone)]
pub struct Services {
    /// Performs downloads, once their tasks run.
    pub fetcher: Arc<Fetcher>,
    /// Pins packages and images.
    pub lock: Arc<Lock>,
    /// Makes packages and GPU checks.
    pub packager: &'static dyn Packager,
}

impl Services {
    /// For a graph that is never built: offline, with an empty lock.
    pub fn for_reading() -> Self {
        let fetcher = Fetcher::new(Settings { offline: true, ..Settings::default() });
        Self { fetcher, lock: Arc::default(), packager: &NoPackager }
    }
}

/// The work that some targets need.
#[derive(Default)]
pub struct Analysis {
    /// The work.
    pub graph: Graph,
    /// The targets that were asked for, sorted. Each node yields a folder.
    pub targets: Vec<(Label, NodeId)>,
    /// The tests among them.
    pub tests: BTreeMap<Label, Test>,
    /// Those of them that can be run.
    pub programs: BTreeMap<Label, Program>,
    /// Those of them whose outputs are packages.
    pub releases: BTreeMap<Label, Identity>,
    /// Those of them that have a build folder to work in.
    pub build_folders: BTreeMap<Label, Develop>,
    /// Those of them that are toolchains or their layers, and that only a wildcard has asked for.
    pub toolchains: BTreeSet<Label>,
    /// The `-D` names that build files have asked for.
    pub options_read: BTreeSet<String>,
    /// Why they cannot be built together, if two of their outputs overlap. They can be locked.
    pub overlap: Option<Error>,
    /// What `hbuild.lock` must pin for them, by label.
    pub requests: Vec<(String, Request)>,
    /// The PKGBUILDs among all that they need, whose `requests` are only known once they have run.
    pub pkgbuilds: Vec<Pkgbuild>,
    /// The targets among all that they need whose configure step can be tried.
    pub trials: Vec<Trial>,
    /// The fetched commits whose history a build can ask about.
    pub commits: Vec<FetchedCommit>,
    /// The checkouts whose history a build can ask about.
    pub revisions: Revisions,
    /// The output of `print`, and warnings.
    pub messages: Vec<String>,
    /// What it read, besides the options and the lock.
    pub inputs: AnalysisInputs,
}

/// A target that builds a PKGBUILD.
#[derive(Clone, Debug)]
pub struct Pkgbuild {
    /// The target.
    pub label: Label,
    /// The PKGBUILD's folder in the workspace.
    pub folder: String,
    /// Yields the folder with the PKGBUILD's `SRCINFO`.
    pub described: NodeId,
    /// What it asks of the lock.
    pub request: PkgbuildRequest,
    /// Other names by which recipes depend on it.
    pub provides: Vec<String>,
}

/// A run of a target's configure step that only finds out what the project offers and lacks.
#[derive(Clone, Debug)]
pub struct Trial {
    /// The target.
    pub label: Label,
    /// Yields the project's source.
    pub source: NodeId,
    /// Yields a folder with the `status` and the `log` of the step, the project's `options`, the
    /// `downloads` that it has asked for, and the `plan` of its build.
    pub outcome: NodeId,
    /// What it asks of the lock, if it is a CMake project.
    pub downloads: Option<CmakeDownloads>,
}

/// How to run a target.
#[derive(Clone, Debug)]
pub struct Program {
    /// The command, with its runtime.
    pub run: Run,
    /// Whether the rule only guesses that the target's output has a program of that name.
    pub is_guess: bool,
}

/// Analyses the targets that `patterns` match in the workspace at `root`, and all that they need.
///
/// It blocks. If a build file outgrows its memory or time inside one built-in call, the error comes
/// back while a thread is still in that call, so the process should then end. The program's global
/// allocator must be a [`GuardedAllocator`], or one huge value can abort it.
pub fn analyze(
    root: &Path,
    patterns: &[Pattern],
    options: &BuildOptions,
    services: Services,
) -> Result<Analysis> {
    let patterns = patterns.to_vec();
    Session::run(Workspace::open(root)?, options.clone(), services, move |session| {
        analysis::run(session, &prelude(), &patterns)
    })
}

/// What an analysis depended on, besides the content of sources.
pub struct Footprint {
    /// What it found in the workspace. A copy with only that gives the same graph.
    pub paths: BTreeSet<(String, Seen)>,
    /// The `-D` names that it asked for.
    pub options: BTreeSet<String>,
}

/// Does as [`analyze`] for one target, with `prelude` for the standard rules. Source folders and
/// globs leave out what `ignore` says.
pub fn analyze_one(
    root: &Path,
    target: &Label,
    options: &BuildOptions,
    services: Services,
    prelude: Vec<PreludeFile>,
    ignore: Ignore,
) -> Result<(Analysis, Footprint)> {
    let workspace = Workspace::open(root)?.for_provenance(ignore);
    let target = Pattern::Target(target.clone());
    Session::run(workspace, options.clone(), services, move |session| {
        let analysis = analysis::run(session.clone(), &prelude, &[target])?;
        let options = analysis.options_read.clone();
        Ok((analysis, Footprint { paths: session.workspace.seen(), options }))
    })
}
