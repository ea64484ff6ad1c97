//! `hbuild lock`: the only writer of `hbuild.lock`.
//!
//! Toolchains are pinned first, since a PKGBUILD must run on one before its sources are known.

use std::sync::Arc;

use hbuild_core::{Entry, Error, Goal, Result, Store, text};
use hbuild_starlark_rules::{Analysis, Pkgbuild};
use hbuild_toolchains::{
    Lock, LockChange, LockOptions, Request, Srcinfo, pin_sources, update_lock,
};

use super::{Outcome, Project, blocking, build};
use crate::args::Flags;
use crate::settings;
use crate::ui::Progress;
use crate::workspace::{LOCK_FILE, Workspace};

pub async fn run(
    flags: Flags,
    labels: Vec<String>,
    update: bool,
    progress: Arc<Progress>,
) -> Result<Outcome> {
    // Other labels or options ask for other pins, so only the plain command knows what is unused.
    let prune = labels.is_empty() && flags.defines.is_empty();
    let labels = if labels.is_empty() { vec!["//...".to_owned()] } else { labels };
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (project, earlier, runnable, mut changed) = blocking(move || {
        let project = Project::load(&own_flags, &labels, &listener)?;
        let (path, requests) = (project.workspace.lock_file(), &project.analysis.requests);
        check_is_inside(&project.workspace)?;
        let earlier = if update { Lock::default() } else { Lock::load(&path)? };
        let needs_store = requests.iter().any(|(_, it)| matches!(it, Request::Pacman(_)));
        let store = needs_store.then(|| settings::open_store(&own_flags)).transpose()?;
        let options = LockOptions { update, prune, store: store.as_ref() };
        let changed =
            show(update_lock(&path, &project.fetcher, requests, options, &*listener)?, &listener);
        // Only this machine's toolchain can run, and it describes the sources of every architecture.
        let recipes = project.analysis.pkgbuilds.iter().map(|recipe| recipe.label.to_string());
        let recipes: Vec<_> = recipes.collect();
        let native = Flags { arch: None, ..own_flags };
        let runnable = (!recipes.is_empty())
            .then(|| Project::load_quietly(&native, &recipes, settings::stock(&native)?));
        Ok((project, earlier, runnable.transpose()?, changed))
    })
    .await?;

    if let Some(runnable) = runnable {
        let own_flags = flags.clone();
        let store = Arc::new(blocking(move || settings::open_store(&own_flags)).await?);
        let described = match describe(&flags, &store, runnable.analysis, &progress).await {
            Ok(described) => described,
            Err(outcome) => return Ok(outcome),
        };
        let listener = progress.clone();
        changed |= blocking(move || pin(&project, &store, &described, &earlier, &listener)).await?;
    }
    progress.say(if changed { "Wrote hbuild.lock" } else { "hbuild.lock is up to date" });
    Ok(Outcome::default())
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
    flags: &Flags,
    store: &Arc<Store>,
    analysis: Analysis,
    progress: &Arc<Progress>,
) -> Result<Vec<(Pkgbuild, Entry)>, Outcome> {
    let goal = |recipe: &Pkgbuild| Goal { node: recipe.described, export: None };
    let goals: Vec<_> = analysis.pkgbuilds.iter().map(goal).collect();
    let engine = build::engine(flags, store.clone(), progress.clone());
    let built = engine.build(Arc::new(analysis.graph), &goals).await;
    if !built.errors.is_empty() {
        return Err(Outcome { errors: built.errors, ..Outcome::default() });
    }
    Ok(analysis
        .pkgbuilds
        .into_iter()
        .zip(built.trees.into_iter().flatten().map(Entry::Dir))
        .collect())
}

fn pin(
    Project { workspace, fetcher, analysis, .. }: &Project,
    store: &Store,
    described: &[(Pkgbuild, Entry)],
    earlier: &Lock,
    progress: &Progress,
) -> Result<bool> {
    let (path, mut requests) = (workspace.lock_file(), Vec::new());
    for Pkgbuild { label, request, folder: own, .. } in &analysis.pkgbuilds {
        let Some((_, folder)) = described.iter().find(|(it, _)| it.label == *label) else {
            continue;
        };
        let label = label.to_string();
        let pinned = Srcinfo::read(store, folder, &request.architecture).and_then(|info| {
            pin_sources(
                (store, fetcher, progress),
                (earlier, &label),
                request,
                &info,
                &workspace.root.join(text::decode(own)),
            )
        });
        requests
            .push((label.clone(), Request::Pkgbuild(pinned.map_err(|it| it.with_label(&label))?)));
    }
    Ok(show(update_lock(&path, fetcher, &requests, LockOptions::default(), progress)?, progress))
}

/// Tells whether there are any.
fn show(changes: Vec<LockChange>, progress: &Progress) -> bool {
    changes.iter().for_each(|change| progress.print(&change.to_string()));
    !changes.is_empty()
}
