//! `hbuild lock`: the only writer of `hbuild.lock`.
//!
//! Toolchains are pinned first, since a PKGBUILD or CMake must run on one before its downloads are known.

mod projects;

use std::sync::Arc;

use hbuild_core::{ActionCache, Entry, Error, Result, Trust, text};
use hbuild_starlark_rules::{Analysis, Pkgbuild};
use hbuild_toolchains::{
    Lock, LockChange, LockOptions, PinContext, Request, Srcinfo, pin_sources, update_lock,
};

pub use self::projects::Pinner;
use super::project::{BuildRequest, goals};
use super::{Context, Outcome, Project};
use crate::settings::cache::CacheSettings;
use crate::workspace::{LOCK_FILE, Workspace};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Args {
    /// Move existing pins to the newest packages, tags and branches too
    #[arg(long)]
    update: bool,
    /// Configure every CMake target to find its downloads, even if its `deps` must be built for that
    #[arg(long)]
    configure: bool,
    /// Pin only what these targets need, and keep all other pins
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

/// A workspace whose toolchains are pinned.
struct Pinned {
    project: Project,
    /// The pins that are to stay.
    earlier: Lock,
    /// The PKGBUILDs as this machine can run them, if there are any.
    recipes: Option<Analysis>,
    has_changed: bool,
}

pub async fn run(cx: &Context, Args { update, configure, labels }: Args) -> Result<Outcome> {
    let Pinned { project, earlier, recipes, mut has_changed } =
        cx.blocking(move |cx| pin_toolchains(cx, labels, update)).await?;
    let Analysis { commits, trials, .. } = &project.analysis;
    if !commits.is_empty() || trials.iter().any(|trial| trial.downloads.is_some()) {
        let pinner = Pinner::new(cx, project.request.clone(), earlier.clone()).await?;
        has_changed |= pinner.pin_histories(commits.clone()).await?;
        has_changed |= pinner.pin_downloads(configure).await?;
    }
    if let Some(recipes) = recipes {
        let cache = cx.open_cache(CacheSettings::default()).await?;
        let described = match describe(cx, &cache, recipes).await {
            Ok(described) => described,
            Err(errors) => return Ok(errors.into()),
        };
        has_changed |=
            cx.blocking(move |cx| pin_recipes(cx, &project, &cache, &described, &earlier)).await?;
    }
    cx.say(if has_changed { "Wrote hbuild.lock" } else { "hbuild.lock is up to date" });
    Ok(Outcome::default())
}

fn pin_toolchains(cx: &Context, labels: Vec<String>, update: bool) -> Result<Pinned> {
    // Other labels or options ask for other pins, so only the plain command knows what is unused.
    let prune = labels.is_empty() && cx.settings.flags.defines.is_empty();
    let labels = if labels.is_empty() { vec!["//...".to_owned()] } else { labels };
    let project = Project::load(cx, &labels)?;
    let path = project.request.workspace.lock_file();
    let requests = &project.analysis.requests;
    check_is_inside(&project.request.workspace)?;
    let earlier = if update { Lock::default() } else { Lock::load(&path)? };
    let needs_store = requests.iter().any(|(_, it)| matches!(it, Request::Pacman(_)));
    let store = needs_store.then(|| cx.settings.open_store()).transpose()?;
    let cache = store.map(|store| ActionCache::new(Arc::new(store), Trust::default()));
    let options = LockOptions { update, prune, cache: cache.as_ref() };
    let changes = update_lock(&path, &project.request.fetcher, requests, options, &*cx.events)?;
    let has_changed = show(cx, changes);

    let labels = Vec::from_iter(project.analysis.pkgbuilds.iter().map(|it| it.label.to_string()));
    let mut recipes = None;
    if !labels.is_empty() {
        let mut request = BuildRequest::read(&cx.settings, &labels, cx.settings.local_copies()?)?;
        // Only this machine's toolchain can run, and it describes the sources of every architecture.
        request.options.architecture = std::env::consts::ARCH.into();
        recipes = Some(request.analyze()?);
    }
    Ok(Pinned { project, earlier, recipes, has_changed })
}

/// A checkout must not rewrite another workspace's pins through a symlink.
fn check_is_inside(workspace: &Workspace) -> Result<()> {
    match workspace.lock_file().canonicalize() {
        Ok(real) if !real.starts_with(&workspace.root) => {
            let message =
                format!("{LOCK_FILE} is a link to {}, outside the workspace", real.display());
            Err(Error::input(message).with_hint("replace the link with a copy of that file"))
        }
        _ => Ok(()),
    }
}

/// Runs each PKGBUILD of `analysis` in the sandbox, for the folder that describes it.
pub async fn describe(
    cx: &Context,
    cache: &Arc<ActionCache>,
    analysis: Analysis,
) -> Result<Vec<(Pkgbuild, Entry)>, Vec<Error>> {
    let goals = goals(analysis.pkgbuilds.iter().map(|recipe| recipe.described));
    let built = cx.engine(cache).build(Arc::new(analysis.graph), &goals).await;
    if !built.errors.is_empty() {
        return Err(built.errors);
    }
    let folders = built.trees.into_iter().flatten().map(Entry::Dir);
    Ok(analysis.pkgbuilds.into_iter().zip(folders).collect())
}

fn pin_recipes(
    cx: &Context,
    Project { request: BuildRequest { workspace, fetcher, .. }, analysis }: &Project,
    cache: &ActionCache,
    described: &[(Pkgbuild, Entry)],
    earlier: &Lock,
) -> Result<bool> {
    let path = workspace.lock_file();
    let mut requests = Vec::new();
    for Pkgbuild { label, request, folder: own, .. } in &analysis.pkgbuilds {
        let Some((_, folder)) = described.iter().find(|(it, _)| it.label == *label) else {
            continue;
        };
        let label = label.to_string();
        let context = PinContext { cache, fetcher, listener: &*cx.events, lock: earlier };
        let own = workspace.root.join(text::decode(own));
        let pinned = Srcinfo::read(cache.store(), folder, &request.architecture)
            .and_then(|info| pin_sources(context, &label, request, &info, &own))
            .map_err(|error| error.with_label(&label))?;
        requests.push((label, Request::Pkgbuild(pinned)));
    }
    Ok(show(cx, update_lock(&path, fetcher, &requests, LockOptions::default(), &*cx.events)?))
}

/// Tells whether there are any.
fn show(cx: &Context, changes: Vec<LockChange>) -> bool {
    changes.iter().for_each(|change| cx.print(&change.to_string()));
    !changes.is_empty()
}
