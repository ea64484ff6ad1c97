//! From a command line to the analysed targets of a workspace.

use std::sync::Arc;

use hbuild_core::{Goal, Graph, NodeId, Result, Store};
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
    pub downloads: hbuild_toolchains::Settings,
    pub patterns: Vec<Pattern>,
    /// The bytes of the lock, if there is one.
    pub lock: Option<Vec<u8>>,
}

/// The workspace, with the targets that some labels name.
pub struct Project {
    pub request: BuildRequest,
    pub fetcher: Arc<Fetcher>,
    pub analysis: Analysis,
}

impl BuildRequest {
    pub fn read(settings: &Settings, labels: &[String]) -> Result<Self> {
        let workspace = settings.workspace()?;
        Ok(Self {
            workspace: workspace.clone(),
            options: settings.build_options()?,
            downloads: settings.layers()?.downloads(),
            patterns: workspace.patterns(labels)?,
            lock: Lock::read(&workspace.lock_file())?,
        })
    }

    pub fn analyze(self, local_copies: LocalCopies) -> Result<Project> {
        let fetcher = Fetcher::with_local_copies(self.downloads.clone(), local_copies);
        let lock = Arc::new(Lock::parse(self.lock.as_deref(), &self.workspace.lock_file())?);
        let services = Services { fetcher: fetcher.clone(), lock, packager: &Packaging };
        let analysis = analyze(&self.workspace.root, &self.patterns, &self.options, services)?;
        Ok(Project { request: self, fetcher, analysis })
    }

    /// Makes the build of `targets` that is about to begin leave a log in `store`, and show the time
    /// that it has left.
    pub fn begin_log<'a>(
        &self,
        cx: &Context,
        store: &Store,
        graph: &Graph,
        targets: impl Iterator<Item = (&'a Label, NodeId)>,
    ) {
        let (targets, nodes): (_, Vec<_>) =
            targets.map(|(label, node)| (String::from(label), node)).unzip();
        let log_store = LogStore::new(store, &self.workspace.root);
        let jobs = cx.settings.engine.jobs;
        let labels = || graph.needed_by(nodes).into_iter().map(|node| &**graph.label(node));
        let gpus = [self.options.gfx.len(), self.options.sm.len()];
        cx.events.terminal.set_estimate(Estimate::new(&log_store, labels, gpus, jobs));
        cx.events.build_log.begin(BuildInfo {
            workspace: self.workspace.root.clone(),
            store: store.folder().to_owned(),
            function: store.function(),
            log_store,
            targets,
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
        let project = BuildRequest::read(&cx.settings, labels)?.analyze(local_copies)?;
        project.analysis.messages.iter().for_each(|message| cx.say(message));
        Ok(project)
    }

    /// See [`BuildRequest::begin_log`].
    pub fn begin_log(&self, cx: &Context, store: &Store) {
        let targets = self.analysis.targets.iter().map(|(label, node)| (label, *node));
        self.request.begin_log(cx, store, &self.analysis.graph, targets);
    }
}

/// Goals that build `nodes`, and copy nothing out of the store.
pub fn goals(nodes: impl IntoIterator<Item = NodeId>) -> Vec<Goal> {
    nodes.into_iter().map(|node| Goal { node, export: None }).collect()
}
