//! Pins what upstream projects ask of the world while they are configured: CMake's downloads, and git's tags.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{ActionCache, Digest, Entry, Error, Graph, NodeId, Op, Result, Store};
use hbuild_starlark_rules::{Analysis, Label, Trial};
use hbuild_toolchains::{FetchedCommit, Lock, LockOptions, PinContext, Request, update_lock};

use super::show;
use crate::commands::Context;
use crate::commands::project::{BuildRequest, goals};
use crate::commands::trial::Findings;
use crate::settings::cache::CacheSettings;

/// CMake stops at the first download that it lacks, so each takes one more run.
const MOST_RUNS: usize = 200;
/// The commands that download, in lower case.
const DOWNLOADS: [&str; 5] = [
    "cpmaddpackage",
    "cpmfindpackage",
    "fetchcontent_makeavailable",
    "fetchcontent_populate",
    "file(download",
];

#[derive(Clone)]
pub struct Pinner {
    cx: Context,
    cache: Arc<ActionCache>,
    request: BuildRequest,
    /// The pins that are to stay.
    earlier: Arc<Lock>,
}

impl Pinner {
    pub async fn new(cx: &Context, request: BuildRequest, earlier: Lock) -> Result<Self> {
        let cache = cx.open_cache(CacheSettings::default()).await?;
        Ok(Self { cx: cx.clone(), cache, request, earlier: Arc::new(earlier) })
    }

    /// Tells whether the lock has changed. A repository that cannot be reached gets only a warning, since most
    /// builds never ask for their version, and those that do are refused.
    pub async fn pin_histories(&self, commits: Vec<FetchedCommit>) -> Result<bool> {
        self.blocking(move |this| {
            let mut pinned = BTreeMap::<_, Vec<_>>::new();
            for commit in commits {
                match commit.pin(&this.context(&this.earlier)) {
                    Ok(input) => pinned.entry(commit.label).or_default().push(input),
                    Err(cause) => this.cx.warn(&format!(
                        "`git describe` will not work for {}: {}",
                        commit.label, cause.message
                    )),
                }
            }
            let requests = pinned.into_iter().map(|(label, it)| (label, Request::Git(Some(it))));
            this.write(&requests.collect::<Vec<_>>())
        })
        .await
    }

    /// Pins the downloads of each CMake project whose files name a command that downloads, or of `all`. Tells
    /// whether the lock has changed.
    pub async fn pin_downloads(&self, all: bool) -> Result<bool> {
        if self.request.options.architecture != std::env::consts::ARCH {
            return Ok(false);
        }
        let Analysis { graph, trials, .. } = self.analyze().await?;
        let graph = Arc::new(graph);
        let mut has_changed = false;
        for trial in trials.iter().filter(|trial| trial.downloads.is_some()) {
            let label = &trial.label;
            if all || self.may_download(&graph, trial).await? {
                let (findings, is_new) = self.configure(label).await?;
                has_changed |= is_new;
                if let Some(failure) = findings.failure() {
                    self.cx.warn(&format!(
                        "{label} may have more downloads, as it cannot be configured: {failure}"
                    ));
                }
            }
        }
        Ok(has_changed)
    }

    /// Runs the trial of `label` until all that it downloads is pinned. Also tells whether the lock has changed.
    pub async fn configure(&self, label: &Label) -> Result<(Findings, bool)> {
        let mut pins = self.earlier.clone();
        for run in 0..MOST_RUNS {
            let Analysis { graph, trials, .. } = self.analyze().await?;
            let trial = trials.into_iter().find(|trial| trial.label == *label);
            let trial = trial.ok_or_else(|| Error::input(format!("{label} is not configured")))?;
            let outcome = self.build(&Arc::new(graph), trial.outcome).await?;
            let pin = move |this: &Self| {
                let findings = Findings::read(this.cache.store(), outcome)?;
                let Some(downloads) = trial.downloads else { return Ok((findings, None)) };
                let served = this.lock()?;
                let is_complete = findings.has_passed;
                let inputs =
                    downloads.pin(&this.context(&pins), &served, &findings.downloads, is_complete);
                let inputs = inputs.map_err(|error| error.with_label(&downloads.label))?;
                let has_changed = this.write(&[(downloads.label, Request::Cmake(Some(inputs)))])?;
                Ok((findings, has_changed.then(|| this.lock()).transpose()?))
            };
            match self.blocking(pin).await? {
                (findings, None) => return Ok((findings, run > 0)),
                (_, Some(now)) => pins = Arc::new(now),
            }
        }
        Err(Error::input(format!(
            "{label} still asks for new downloads after {MOST_RUNS} runs of CMake"
        ))
        .with_hint("give the project what it needs in the toolchain, or in `deps`"))
    }

    /// Whether the project is worth configuring unasked. That must not start a build that could take hours.
    async fn may_download(&self, graph: &Arc<Graph>, trial: &Trial) -> Result<bool> {
        let runs_commands = |node: NodeId| {
            let needed = graph.needed_by([node]).into_iter();
            needed.filter(|id| *id != trial.outcome).any(|id| matches!(graph.op(id), Op::Run(_)))
        };
        if runs_commands(trial.source) {
            return Ok(false);
        }
        // The build says what is wrong with a source that cannot be had.
        let quiet = self.cx.engine_with(&self.cache, self.cx.settings.engine.clone(), Arc::new(()));
        let Some(source) = quiet.build(graph.clone(), &goals([trial.source])).await.trees[0] else {
            return Ok(false);
        };
        if !self.blocking(move |this| names_a_download(this.cache.store(), source)).await? {
            return Ok(false);
        }
        let needs_a_build = runs_commands(trial.outcome);
        if needs_a_build {
            let label = &trial.label;
            self.cx.say(&format!(
                "note: if {label} downloads, `hbuild lock --configure {label}` builds its `deps` and pins that"
            ));
        }
        Ok(!needs_a_build)
    }

    async fn build(&self, graph: &Arc<Graph>, node: NodeId) -> Result<Digest> {
        let built = self.cx.engine(&self.cache).build(graph.clone(), &goals([node])).await;
        built.trees[0].ok_or_else(|| built.errors.into_iter().next().unwrap_or_else(Error::stopped))
    }

    /// Reads the build files and the lock as they are now.
    async fn analyze(&self) -> Result<Analysis> {
        self.blocking(|this| {
            let lock = Lock::read(&this.request.workspace.lock_file())?;
            BuildRequest { lock, ..this.request.clone() }.analyze()
        })
        .await
    }

    /// The toolchain of the trial of `label`, if it has one, and the store that holds it.
    pub async fn toolchain_of(&self, label: &Label) -> Result<Option<(Arc<Store>, Digest)>> {
        let Analysis { graph, trials, .. } = self.analyze().await?;
        let trial = trials.iter().find(|trial| trial.label == *label);
        let Some(Op::Run(run)) = trial.map(|trial| graph.op(trial.outcome)) else {
            return Ok(None);
        };
        let Some(toolchain) = run.toolchain else { return Ok(None) };
        Ok(Some((self.cache.store().clone(), self.build(&Arc::new(graph), toolchain).await?)))
    }

    /// Pins the toolchains that the build files now ask for, and keeps all other pins.
    pub async fn pin_toolchains(&self) -> Result<()> {
        let requests = self.analyze().await?.requests;
        self.blocking(move |this| {
            super::check_is_inside(&this.request.workspace)?;
            this.write(&requests).map(drop)
        })
        .await
    }

    fn lock(&self) -> Result<Lock> {
        Lock::load(&self.request.workspace.lock_file())
    }

    fn context<'a>(&'a self, lock: &'a Lock) -> PinContext<'a> {
        PinContext {
            cache: &self.cache,
            fetcher: &self.request.fetcher,
            listener: &*self.cx.events,
            lock,
        }
    }

    fn write(&self, requests: &[(String, Request)]) -> Result<bool> {
        let BuildRequest { workspace, fetcher, .. } = &self.request;
        let options = LockOptions::default();
        let changes =
            update_lock(&workspace.lock_file(), fetcher, requests, options, &*self.cx.events)?;
        Ok(show(&self.cx, changes))
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.cx.blocking(move |_| work(&this)).await
    }
}

fn names_a_download(store: &Store, source: Digest) -> Result<bool> {
    let mut is_found = false;
    store.walk(source, &mut |at, entry| {
        if let Entry::File { digest, .. } = entry
            && !is_found
            && (at.ends_with("CMakeLists.txt") || at.ends_with(".cmake"))
        {
            let code = String::from_utf8_lossy(&store.read(*digest)?).to_lowercase();
            is_found = DOWNLOADS.iter().any(|command| code.contains(command));
        }
        Ok(())
    })?;
    Ok(is_found)
}
