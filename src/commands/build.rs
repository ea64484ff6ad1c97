//! `hbuild build`: from labels to folders in `hbuild-out`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::nested::Interceptor;
use hbuild_core::{
    DigestFunction, Engine, Error, ErrorKind, Goal, Isolation, Listener, Result, Store, suggest,
};

use super::{Outcome, Project, blocking};
use crate::args::{self, Flags};
use crate::release::{self, Relay, Release};
use crate::settings::sharing::Sharing;
use crate::ui::Progress;
use crate::{outputs, settings};

const LANDLOCK_WARNING: &str = "`--sandbox=landlock` is weaker: actions run the host's own \
    tools, can tell which host files exist, and can change the modes and times of yours";

pub async fn run(flags: Flags, labels: Vec<String>, progress: Arc<Progress>) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, folders, key, mut releases) = blocking(move || {
        let project = Project::load(&own_flags, &labels, &listener)
            .map_err(|error| with_command_hint(error, &labels))?;
        let Project { workspace, options, fetcher, analysis, remote } = &project;
        analysis.overlap.clone().map_or(Ok(()), Err)?;
        let sharing = Sharing::gather(&own_flags, remote, &workspace.root, &*listener)?;
        let (store, key) = (settings::open_store(&own_flags)?, sharing.signer());
        let targets: Vec<_> = analysis.targets.iter().map(|(label, _)| label).collect();
        let folders = outputs::prepare(&workspace.root, &targets, store.folder(), &*listener)?;
        let store = Arc::new(sharing.apply(store, listener.clone())?);
        project.announce(&own_flags, &store, &listener);
        let mut releases = BTreeMap::new();
        for label in analysis.releases.keys() {
            let recipe = release::capture(&store, workspace, label, options, !own_flags.no_offload);
            let release = recipe.and_then(|recipe| Release::new(&store, recipe, fetcher));
            releases
                .insert(label.clone(), release.map_err(|it| it.with_label(&label.to_string()))?);
        }
        Ok((project.analysis, store, folders, key, releases))
    })
    .await?;

    // Each release has a graph of its own. Building all targets together first keeps the cores busy.
    let targets = || analysis.targets.iter().zip(&folders);
    let is_lone_release = (analysis.targets.len(), releases.len()) == (1, 1);
    let goal = |((label, node), folder): (&(_, _), &PathBuf)| Goal {
        node: *node,
        export: Some(folder.clone()).filter(|_| !releases.contains_key(label)),
    };
    let goals: Vec<_> = targets().filter(|_| !is_lone_release).map(goal).collect();
    let built = engine(&flags, store.clone(), progress.clone());
    let built = built.build(Arc::new(analysis.graph), &goals).await;

    let mut outcome = Outcome { errors: built.errors, ..Outcome::default() };
    for (at, ((label, _), folder)) in targets().enumerate() {
        let tree = match (releases.remove(label), built.trees.get(at)) {
            (Some(release), None | Some(Some(_))) => {
                let engine = engine(&flags, store.clone(), Relay::new(&progress, !is_lone_release));
                let made = release.make(engine, key.clone(), folder.clone()).await;
                made.map_err(|errors| outcome.errors.extend(errors)).ok()
            }
            (_, tree) => tree.copied().flatten(),
        };
        // The store follows the cache's digest function, but a report's digests are always BLAKE3.
        let digest = match (tree, store.clone()) {
            (Some(tree), store) if store.function() != DigestFunction::Blake3 => {
                Some(blocking(move || store.blake3_of_tree(tree)).await)
            }
            (tree, _) => tree.map(Ok),
        };
        match digest {
            Some(Ok(digest)) => {
                progress.built(label.to_string(), format!("blake3:{digest}"));
                outcome.folders.push(folder.clone());
            }
            Some(Err(error)) => outcome.errors.push(error.with_label(&label.to_string())),
            None => {}
        }
    }
    progress.uploading(0);
    Ok(outcome)
}

/// The engine that `flags` ask for.
pub fn engine(flags: &Flags, store: Arc<Store>, listener: Arc<dyn Listener>) -> Arc<Engine> {
    let options = settings::engine_options(flags);
    let compilers: Option<Arc<dyn Interceptor>> =
        if flags.no_offload { None } else { Some(Arc::new(hbuild_offload::Compilers)) };
    if options.isolation == Isolation::Landlock {
        listener.warn(LANDLOCK_WARNING);
    }
    Engine::new(store, options, listener, compilers)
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
