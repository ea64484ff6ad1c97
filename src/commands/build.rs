//! `hbuild build`: from labels to folders in `hbuild-out`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hbuild_core::{
    ActionCache, Built, CachedAnalysis, Digest, Engine, Error, ErrorKind, Event, Goal, Listener,
    Result, SecretKey, Store, suggest,
};
use hbuild_release::rebuild::{Checkouts, Release, capture};
use hbuild_starlark_rules::Analysis;

use super::analysis_cache::{AnalysisKey, Header};
use super::project::BuildRequest;
use super::{Context, Outcome, args, blocking};
use crate::events::WithoutHits;
use crate::outputs;
use crate::settings::cache::{Access, CacheSettings};

pub async fn run(cx: &Context, labels: Vec<String>) -> Result<Outcome> {
    let prepare = |may_use_cache| {
        let labels = labels.clone();
        cx.blocking(move |cx| Build::prepare(cx, &labels, may_use_cache))
    };
    let build = prepare(true).await?;
    let is_cached = build.is_cached;
    let outcome = build.run(cx).await?;
    // The analysis cache holds too little of the graph to make a damaged blob again.
    if is_cached && outcome.errors.iter().any(|error| error.kind == ErrorKind::Damaged) {
        return prepare(false).await?.run(cx).await;
    }
    Ok(outcome)
}

/// What can be known of a build without the network.
struct Build {
    request: BuildRequest,
    header: Header,
    analysed: CachedAnalysis,
    /// Whether `header` and `analysed` are an earlier build's.
    is_cached: bool,
    /// What they are cached under, if they can be.
    key: Option<AnalysisKey>,
    store: Store,
    cache_settings: CacheSettings,
}

impl Build {
    fn prepare(cx: &Context, labels: &[String], may_use_cache: bool) -> Result<Self> {
        let hint = |error| with_command_hint(error, labels);
        let local_copies = cx.settings.local_copies()?;
        let request = BuildRequest::read(&cx.settings, labels, local_copies).map_err(hint)?;
        let root = &request.workspace.root;
        // These are shown only if the build files are sound.
        let mut warnings = Vec::new();
        let cache_settings =
            cx.settings.cache(Access::ReadWrite, &mut |it| warnings.push(it.to_owned()));
        let is_private = cache_settings.as_ref().is_ok_and(CacheSettings::is_private);
        let key =
            is_private.then(|| AnalysisKey::of("build", &request, &cx.settings.engine)).flatten();
        // A mistake in a build file must not leave a new store behind.
        let has_store = cx.settings.store_folder().is_ok_and(|folder| folder.is_dir());
        let may_hit = may_use_cache && has_store && key.is_some();
        let store = may_hit.then(|| cx.settings.open_store().ok()).flatten();
        let cached =
            key.as_ref().zip(store.as_ref()).and_then(|(key, store)| key.load(root, store, None));
        let is_cached = cached.is_some();
        tracing::debug!(is_cacheable = key.is_some(), is_hit = is_cached, "analysis cache");

        let (header, analysed) = match cached {
            Some(cached) => cached,
            None => split(request.analyze().map_err(hint)?, root),
        };
        header.messages.iter().for_each(|message| cx.say(message));
        header.overlap.clone().map_or(Ok(()), Err)?;
        warnings.iter().for_each(|warning| cx.warn(warning));
        let cache_settings = cache_settings?;
        let store = store.map_or_else(|| cx.settings.open_store(), Ok)?;
        outputs::prepare(root, &header.targets, store.folder(), &*cx.events)?;
        let key = key.filter(|_| header.releases.is_empty());
        Ok(Self { request, header, analysed, is_cached, key, store, cache_settings })
    }

    async fn run(self, cx: &Context) -> Result<Outcome> {
        let Self { request, header, mut analysed, key, store, cache_settings, .. } = self;
        let signer = cache_settings.signer.clone();
        cx.use_executor(&cache_settings).await?;
        let cache = cx.connect(store, cache_settings).await?;
        request.begin_log(cx, cache.store(), analysed.graph(), &header.targets);
        let mut releases = BTreeMap::new();
        for label in &header.releases {
            let BuildRequest { workspace, options, fetcher, .. } = request.clone();
            let store = cache.store().clone();
            let target = label.clone();
            let offload = cx.settings.engine.offload;
            let release = blocking(move || {
                let recipe = capture(&store, &workspace.root, &target, &options, offload)?;
                let checkouts =
                    Checkouts { workspace: &workspace.root, overrides: &options.overrides };
                Release::new(&store, recipe, &fetcher, checkouts)
            });
            releases.insert(label, release.await.map_err(|it| it.with_label(&label.to_string()))?);
        }
        let (Built { trees, errors, .. }, is_worth_saving) =
            analysed.build(cx.engine(&cache)).await;

        let mut outcome = Outcome::from(errors);
        for (at, (label, _)) in header.targets.iter().enumerate() {
            let folder = outputs::folder(&request.workspace.root, label);
            let tree = match (releases.remove(label), trees.get(at)) {
                (Some(release), built @ (None | Some(Some(_)))) => {
                    let listener: Arc<dyn Listener> = match built {
                        Some(_) => Arc::new(WithoutHits(cx.events.clone())),
                        None => cx.events.clone(),
                    };
                    let engine = cx.engine_with(&cache, cx.settings.engine.clone(), listener);
                    let made = make_release(cx, release, engine, &cache, signer.clone(), &folder);
                    made.await.map_err(|errors| outcome.errors.extend(errors)).ok()
                }
                (_, tree) => tree.copied().flatten(),
            };
            let Some(tree) = tree else { continue };
            match cx.record_output(cache.store(), label.to_string(), tree).await {
                Ok(()) if header.toolchains.contains(label) => {}
                Ok(()) => outcome.folders.push(folder),
                Err(error) => outcome.errors.push(error.with_label(&label.to_string())),
            }
        }
        cx.events.on(Event::UploadsPending(0));
        if let Some(key) = key.filter(|_| is_worth_saving) {
            // A build is no worse for failing at this, as it does where a path is not UTF-8.
            let _ = blocking(move || key.save(&header, &analysed, cache.store())).await;
        }
        Ok(outcome)
    }
}

/// Puts a fresh analysis of the workspace at `root` into the form that the analysis cache holds.
fn split(analysis: Analysis, root: &Path) -> (Header, CachedAnalysis) {
    let Analysis { graph, targets, releases, toolchains, overlap, inputs, messages, .. } = analysis;
    // Each release is built from a graph of its own. With several targets, building them all
    // together first keeps the cores busy, and leaves the releases only cache hits.
    let is_lone_release = targets.len() == 1 && releases.len() == 1;
    let mut goals = Vec::new();
    for (label, node) in targets.iter().filter(|_| !is_lone_release) {
        let is_exported = !releases.contains_key(label) && !toolchains.contains(label);
        let export = is_exported.then(|| outputs::folder(root, label));
        goals.push(Goal { node: *node, export });
    }
    let releases = releases.into_keys().collect();
    let header = Header { inputs, targets, releases, toolchains, overlap, messages, develop: None };
    (header, CachedAnalysis::new(Arc::new(graph), goals))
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
