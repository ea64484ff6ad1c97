//! From a command line to the analysed targets of a workspace.

use std::sync::Arc;

use hbuild_core::{Graph, NodeId, Result, Store};
use hbuild_release::package::Packaging;
use hbuild_starlark_rules::{Analysis, BuildOptions, Label, Pattern, Services};
use hbuild_toolchains::{Fetcher, Lock, Stock};

use crate::args::Flags;
use crate::journal::{Estimate, Setting, Shelf};
use crate::settings::{self, Settings, remote};
use crate::ui::Progress;
use crate::workspace::Workspace;

/// What is asked of the workspace around the current folder. No build file has been read yet.
pub struct Order {
    pub workspace: Workspace,
    pub settings: Settings,
    pub patterns: Vec<Pattern>,
    /// The bytes of the lock, if there is one.
    pub lock: Option<Vec<u8>>,
}

/// The workspace around the current folder, with the targets that some labels name.
pub struct Project {
    pub workspace: Workspace,
    pub options: BuildOptions,
    pub fetcher: Arc<Fetcher>,
    pub analysis: Analysis,
    pub remote: remote::Table,
}

impl Order {
    pub fn read(flags: &Flags, labels: &[String]) -> Result<Self> {
        let workspace = Workspace::find()?;
        let settings = Settings::gather(flags, &workspace)?;
        let patterns = workspace.patterns(labels)?;
        let lock = Lock::read(&workspace.lock_file())?;
        Ok(Self { workspace, settings, patterns, lock })
    }

    pub fn analyse(&self, stock: Stock) -> Result<Project> {
        let Self { workspace, settings, patterns, lock } = self;
        let Settings { build: options, fetch, remote } = settings.clone();
        let fetcher = Fetcher::with_stock(fetch, stock);
        let lock = Arc::new(Lock::parse(lock.as_deref(), &workspace.lock_file())?);
        let services = Services { fetcher: fetcher.clone(), lock, packager: &Packaging };
        let analysis =
            hbuild_starlark_rules::analyze(&workspace.root, patterns, &options, services)?;
        Ok(Project { workspace: workspace.clone(), options, fetcher, analysis, remote })
    }
}

impl Project {
    pub fn load(flags: &Flags, labels: &[String], progress: &Progress) -> Result<Self> {
        Self::load_with(flags, labels, settings::stock(flags)?, progress)
    }

    pub fn load_with(
        flags: &Flags,
        labels: &[String],
        stock: Stock,
        progress: &Progress,
    ) -> Result<Self> {
        let project = Self::load_quietly(flags, labels, stock)?;
        project.analysis.messages.iter().for_each(|message| progress.say(message));
        Ok(project)
    }

    pub fn load_quietly(flags: &Flags, labels: &[String], stock: Stock) -> Result<Self> {
        Order::read(flags, labels)?.analyse(stock)
    }

    /// Tells `progress` of the build that is about to begin in `store`, so that it leaves a journal.
    pub fn announce(&self, flags: &Flags, store: &Store, progress: &Progress) {
        let Analysis { graph, targets, .. } = &self.analysis;
        let targets = targets.iter().map(|(label, node)| (label, *node)).collect();
        announce(flags, (&self.workspace, &self.options), (graph, targets), store, progress);
    }
}

/// Does as [`Project::announce`], for any graph.
pub fn announce(
    flags: &Flags,
    (workspace, options): (&Workspace, &BuildOptions),
    (graph, targets): (&Graph, Vec<(&Label, NodeId)>),
    store: &Store,
    progress: &Progress,
) {
    let (shelf, jobs) = (Shelf::new(store, &workspace.root), settings::engine_options(flags).jobs);
    let labels = || {
        let nodes = graph.needed_by(targets.iter().map(|(_, node)| *node));
        nodes.into_iter().map(|node| &**graph.label(node))
    };
    let estimate = Estimate::new(&shelf, labels, [options.gfx.len(), options.sm.len()], jobs);
    let setting = Setting {
        workspace: workspace.root.clone(),
        store: store.folder().to_owned(),
        function: store.function(),
        shelf,
        targets: targets.iter().map(|(label, _)| String::from(*label)).collect(),
        jobs,
    };
    progress.begin(setting, estimate);
}
