//! From a command line to the analysed targets of a workspace.

use std::collections::BTreeSet;
use std::sync::Arc;

use hbuild_core::{Error, Goal, Graph, NodeId, Result, Store, suggest};
use hbuild_explain::Estimate;
use hbuild_explain::build_log::{BuildInfo, LogStore};
use hbuild_release::package::Packaging;
use hbuild_starlark_rules::{Analysis, BuildOptions, Label, Pattern, Services, analyze};
use hbuild_toolchains::{Fetcher, LocalCopies, Lock};

use super::Context;
use crate::settings::Settings;
use crate::workspace::Workspace;

/// What is asked of the workspace. No build file has been read yet.
#[derive(Clone)]
pub struct BuildRequest {
    pub workspace: Workspace,
    pub options: BuildOptions,
    /// The names of the `-D` options on the command line.
    pub typed: BTreeSet<String>,
    pub downloads: hbuild_toolchains::Settings,
    pub fetcher: Arc<Fetcher>,
    pub patterns: Vec<Pattern>,
    /// The bytes of the lock, if there is one.
    pub lock: Option<Vec<u8>>,
}

/// The workspace, with the targets that some labels name.
pub struct Project {
    pub request: BuildRequest,
    pub analysis: Analysis,
}

impl BuildRequest {
    pub fn read(settings: &Settings, labels: &[String], local_copies: LocalCopies) -> Result<Self> {
        let workspace = settings.workspace()?.clone();
        let options = settings.build_options()?;
        let downloads = settings.layers()?.downloads();
        let fetcher = Fetcher::with_local_copies(downloads.clone(), local_copies);
        let patterns = workspace.patterns(labels)?;
        let lock = Lock::read(&workspace.lock_file())?;
        let typed = settings.flags.defines.iter().map(|(name, _)| name.clone()).collect();
        Ok(Self { workspace, options, typed, downloads, fetcher, patterns, lock })
    }

    pub fn analyze(&self) -> Result<Analysis> {
        let lock = Arc::new(Lock::parse(self.lock.as_deref(), &self.workspace.lock_file())?);
        let services = Services { fetcher: self.fetcher.clone(), lock, packager: &Packaging };
        let analysis = analyze(&self.workspace.root, &self.patterns, &self.options, services)?;
        match self.typed.difference(&analysis.options_read).next() {
            Some(name) => Err(unread(name, &analysis.options_read)),
            None => Ok(analysis),
        }
    }

    /// Makes the build of `targets` that is about to begin leave a log in `store`, and show the time
    /// that it has left.
    pub fn begin_log(
        &self,
        cx: &Context,
        store: &Store,
        graph: &Graph,
        targets: &[(Label, NodeId)],
    ) {
        let log_store = LogStore::new(store, &self.workspace.root);
        let jobs = cx.settings.engine.jobs;
        let nodes = graph.needed_by(targets.iter().map(|(_, node)| *node));
        let labels: BTreeSet<_> = nodes.iter().map(|node| &**graph.label(*node)).collect();
        let labels = labels.into_iter().map(str::to_owned).collect();
        cx.events.live_logs.build.get_or_init(|| (log_store.clone(), labels));
        let gpus = [self.options.gfx.len(), self.options.sm.len()];
        cx.events.terminal.set_estimate(Estimate::new(&log_store, graph, &nodes, gpus, jobs));
        cx.events.build_log.info.get_or_init(|| BuildInfo {
            workspace: self.workspace.root.clone(),
            store: store.folder().to_owned(),
            function: store.function(),
            log_store,
            targets: targets.iter().map(|(label, _)| label.to_string()).collect(),
            jobs,
        });
    }
}

impl Project {
    /// Analyses `labels`, and shows what the build files print.
    pub fn load(cx: &Context, labels: &[String]) -> Result<Self> {
        Self::load_with(cx, labels, cx.settings.local_copies()?)
    }

    /// Does as [`Self::load`], with other places to take downloads from.
    pub fn load_with(cx: &Context, labels: &[String], local_copies: LocalCopies) -> Result<Self> {
        let request = BuildRequest::read(&cx.settings, labels, local_copies)?;
        let analysis = request.analyze()?;
        analysis.messages.iter().for_each(|message| cx.say(message));
        Ok(Self { request, analysis })
    }
}

/// Those who know CMake expect a `-D` to reach it, and would get a build without it.
fn unread(name: &str, read: &BTreeSet<String>) -> Error {
    let hint = match suggest(name, read.iter().map(String::as_str)) {
        Some(similar) => format!("did you mean `{similar}`?"),
        None => format!(
            "pass it on in the BUILD file, as in `defines = {{{name:?}: options.get({name:?}, \"DEFAULT\")}}` \
             for cmake, or `variables` for make"
        ),
    };
    Error::input(format!("no recipe reads `-D {name}`")).with_hint(hint)
}

/// Goals that build `nodes`, and copy nothing out of the store.
pub fn goals(nodes: impl IntoIterator<Item = NodeId>) -> Vec<Goal> {
    nodes.into_iter().map(|node| Goal { node, export: None }).collect()
}
