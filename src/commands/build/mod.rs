//! `hbuild build`: from labels to folders in `hbuild-out`.

mod analysis_cache;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::remote_exec::RemoteExecutor;
use hbuild_core::{
    ActionCache, Built, CachedAnalysis, Digest, Engine, Error, ErrorKind, Event, Goal, Listener,
    Result, SecretKey, Store, suggest,
};
use hbuild_release::rebuild::{Release, capture};
use hbuild_starlark_rules::{Analysis, Label};

use self::analysis_cache::{AnalysisKey, Header};
use super::project::BuildRequest;
use super::{Context, Outcome, Project, args};
use crate::blocking::blocking;
use crate::engine;
use crate::events::WithoutHits;
use crate::outputs;
use crate::settings::cache::{Access, CacheSettings};

pub async fn run(cx: &Context, labels: Vec<String>) -> Result<Outcome> {
    let build = Build::prepare(cx, labels.clone(), true).await?;
    let is_cached = build.targets.is_cached;
    let outcome = build.run(cx).await;
    // The analysis cache holds too little of the graph to make a damaged blob again.
    if is_cached && outcome.errors.iter().any(|error| error.kind == ErrorKind::Damaged) {
        return Ok(Build::prepare(cx, labels, false).await?.run(cx).await);
    }
    Ok(outcome)
}

/// A build that is ready to start.
struct Build {
    cache: Arc<ActionCache>,
    executor: Option<Arc<RemoteExecutor>>,
    signer: Option<SecretKey>,
    /// What its analysis is cached under, if it can be.
    key: Option<AnalysisKey>,
    targets: Targets,
    /// Where each target's output goes.
    folders: Vec<PathBuf>,
}

/// What a build makes.
struct Targets {
    header: Header,
    analysed: CachedAnalysis,
    /// Whether `header` and `analysed` are an earlier build's.
    is_cached: bool,
    releases: BTreeMap<Label, Release>,
}

/// What can be known of a build without the network.
struct Analysed {
    graph: GraphSource,
    key: Option<AnalysisKey>,
    store: Store,
    cache_settings: CacheSettings,
    folders: Vec<PathBuf>,
}

enum GraphSource {
    Cache(Box<Targets>),
    Starlark(Box<Project>),
}

impl Analysed {
    fn new(cx: &Context, labels: &[String], may_use_cache: bool) -> Result<Self> {
        let hint = |error| with_command_hint(error, labels);
        let local_copies = cx.settings.local_copies()?;
        let request = BuildRequest::read(&cx.settings, labels).map_err(hint)?;
        let root = &request.workspace.root;
        let cache_settings = cx.settings.cache(Access::ReadWrite);
        let is_private = cache_settings.value.as_ref().is_ok_and(CacheSettings::is_private);
        let key = is_private.then(|| AnalysisKey::of(&request, &cx.settings.engine)).flatten();
        // A mistake in a build file must not leave a new store behind.
        let has_store = cx.settings.store_folder().is_ok_and(|folder| folder.is_dir());
        let may_hit = may_use_cache && has_store && key.is_some();
        let store = may_hit.then(|| cx.settings.open_store().ok()).flatten();
        let cached = key.as_ref().zip(store.as_ref()).and_then(|(key, store)| {
            let (header, analysed) = key.load(root, store)?;
            Some(Targets { header, analysed, is_cached: true, releases: BTreeMap::new() })
        });
        tracing::debug!(is_cacheable = key.is_some(), is_hit = cached.is_some(), "analysis cache");

        let graph = match cached {
            Some(cached) => GraphSource::Cache(cached.into()),
            None => {
                GraphSource::Starlark(request.clone().analyze(local_copies).map_err(hint)?.into())
            }
        };
        let labels: Vec<_> = match &graph {
            GraphSource::Cache(cached) => {
                cached.header.messages.iter().for_each(|message| cx.say(message));
                cached.header.targets.iter().collect()
            }
            GraphSource::Starlark(project) => {
                project.analysis.messages.iter().for_each(|message| cx.say(message));
                project.analysis.overlap.clone().map_or(Ok(()), Err)?;
                project.analysis.targets.iter().map(|(label, _)| label).collect()
            }
        };
        let cache_settings = cache_settings.warn(&*cx.events)?;
        let store = store.map_or_else(|| cx.settings.open_store(), Ok)?;
        let folders = outputs::prepare(root, &labels, store.folder(), &*cx.events)?;
        if let GraphSource::Cache(cached) = &graph {
            let nodes = cached.analysed.goals().iter().map(|goal| goal.node);
            request.begin_log(cx, &store, cached.analysed.graph(), labels.into_iter().zip(nodes));
        }
        Ok(Self { graph, key, store, cache_settings, folders })
    }
}

impl Targets {
    fn new(
        cx: &Context,
        project: Project,
        store: &Arc<Store>,
        folders: &[PathBuf],
    ) -> Result<Self> {
        project.begin_log(cx, store);
        let Project { request, fetcher, analysis } = project;
        let mut releases = BTreeMap::new();
        let BuildRequest { workspace, options, .. } = &request;
        for label in analysis.releases.keys() {
            let release =
                capture(store, &workspace.root, label, options, cx.settings.engine.offload)
                    .and_then(|recipe| Release::new(store, recipe, &fetcher));
            releases
                .insert(label.clone(), release.map_err(|it| it.with_label(&label.to_string()))?);
        }

        // Each release is built from a graph of its own. With several targets, building them all
        // together first keeps the cores busy, and leaves the releases only cache hits.
        let Analysis { graph, targets, inputs, messages, .. } = analysis;
        let is_lone_release = targets.len() == 1 && releases.len() == 1;
        let mut goals = Vec::new();
        for ((label, node), folder) in targets.iter().zip(folders).filter(|_| !is_lone_release) {
            let export = (!releases.contains_key(label)).then(|| folder.clone());
            goals.push(Goal { node: *node, export });
        }
        let analysed = CachedAnalysis::new(Arc::new(graph), goals);
        let targets = targets.into_iter().map(|(label, _)| label).collect();
        Ok(Self {
            header: Header { inputs, targets, messages },
            analysed,
            is_cached: false,
            releases,
        })
    }
}

impl Build {
    async fn prepare(cx: &Context, labels: Vec<String>, may_use_cache: bool) -> Result<Self> {
        let Analysed { graph, key, store, cache_settings, folders } =
            cx.blocking(move |cx| Analysed::new(cx, &labels, may_use_cache)).await?;
        let signer = cache_settings.signer.clone();
        let executor = cx.executor(&cache_settings).await?;
        let cache = engine::connect(store, cache_settings, cx.events.clone()).await?;
        cx.blocking(move |cx| {
            let targets = match graph {
                GraphSource::Starlark(project) => {
                    Targets::new(cx, *project, cache.store(), &folders)?
                }
                GraphSource::Cache(targets) => *targets,
            };
            let key = key.filter(|_| targets.releases.is_empty());
            Ok(Self { cache, executor, signer, key, targets, folders })
        })
        .await
    }

    async fn run(self, cx: &Context) -> Outcome {
        let Self { cache, executor, signer, key, targets, folders } = self;
        let Targets { header, mut analysed, is_cached, mut releases } = targets;
        let engine = |listener: Arc<dyn Listener>| {
            engine::new(cx.settings.engine.clone(), &cache, listener, executor.clone())
        };
        let (Built { trees, errors, .. }, is_worth_saving) =
            analysed.build(engine(cx.events.clone())).await;

        let mut outcome = Outcome::from(errors);
        for (at, (label, folder)) in header.targets.iter().zip(folders).enumerate() {
            let tree = match (releases.remove(label), trees.get(at)) {
                (Some(release), built @ (None | Some(Some(_)))) => {
                    let engine = match built {
                        Some(_) => engine(Arc::new(WithoutHits(cx.events.clone()))),
                        None => engine(cx.events.clone()),
                    };
                    let made = make_release(cx, release, engine, &cache, signer.clone(), &folder);
                    made.await.map_err(|errors| outcome.errors.extend(errors)).ok()
                }
                (_, tree) => tree.copied().flatten(),
            };
            let Some(tree) = tree else { continue };
            match cx.record_output(cache.store(), label.into(), tree).await {
                Ok(()) => outcome.folders.push(folder),
                Err(error) => outcome.errors.push(error.with_label(&label.to_string())),
            }
        }
        cx.events.on(Event::UploadsPending(0));
        let save = move || {
            if let Some(key) = key.filter(|_| is_worth_saving) {
                key.save(&header, &analysed, cache.store());
            }
            // The process is about to end, and a cached graph holds nothing but memory.
            if is_cached {
                std::mem::forget((header, analysed));
            }
        };
        outcome.background = std::thread::Builder::new().spawn(save).ok();
        outcome
    }
}

/// Builds `release` into `folder`. Gives the tree of the packages alone, which is the same whoever
/// signs their provenance.
async fn make_release(
    cx: &Context,
    release: Release,
    engine: Arc<Engine>,
    cache: &ActionCache,
    mut signer: Option<SecretKey>,
    folder: &Path,
) -> Result<Digest, Vec<Error>> {
    let label = release.recipe.target.clone();
    let folder = folder.to_owned();
    let replayed = release.replay.build(engine).await?;
    if cache.rests_on_an_executor() && signer.take().is_some() {
        cx.warn(&format!(
            "{label} is not signed, as it rests on results of an executor that was not trusted; \
             `--trusted-key` with your own key builds those again"
        ));
    }
    let export =
        move || release.export(&replayed, signer.as_ref(), &folder).map(|()| replayed.packages);
    blocking(export).await.map_err(|error| vec![error.with_label(&label)])
}

/// A misspelt command arrives here as a label.
fn with_command_hint(error: Error, labels: &[String]) -> Error {
    let bare_word = labels.first().filter(|word| !word.contains([':', '/']));
    let commands = args::commands();
    match bare_word.and_then(|word| suggest(word, commands.iter().map(String::as_str))) {
        Some(command) if error.kind == ErrorKind::Input => {
            error.with_hint(format!("did you mean `hbuild {command}`?"))
        }
        _ => error,
    }
}
