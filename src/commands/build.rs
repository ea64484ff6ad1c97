//! `hbuild build`: from labels to folders in `hbuild-out`.

use std::sync::Arc;

use hbuild_core::nested::Interceptor;
use hbuild_core::{Engine, Error, ErrorKind, Goal, Isolation, Listener, Result, Store, suggest};

use super::{Outcome, Project, blocking};
use crate::args::{COMMANDS, Flags};
use crate::settings::sharing::Sharing;
use crate::ui::Progress;
use crate::{outputs, settings};

const LANDLOCK_WARNING: &str = "`--sandbox=landlock` is weaker: actions run the host's own \
    tools, can tell which host files exist, and can change the modes and times of yours";

pub async fn run(flags: Flags, labels: Vec<String>, progress: Arc<Progress>) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, folders) = blocking(move || {
        let Project { workspace, analysis, remote, .. } = Project::load(&flags, &labels, &listener)
            .map_err(|error| with_command_hint(error, &labels))?;
        analysis.overlap.clone().map_or(Ok(()), Err)?;
        let sharing = Sharing::gather(&flags, &remote, &workspace.root, &*listener)?;
        let store = settings::open_store(&flags)?;
        let targets: Vec<_> = analysis.targets.iter().map(|(label, _)| label).collect();
        let folders = outputs::prepare(&workspace.root, &targets, store.folder(), &*listener)?;
        Ok((analysis, Arc::new(sharing.apply(store, listener)?), folders))
    })
    .await?;

    let targets = || analysis.targets.iter().zip(&folders);
    let goals: Vec<_> = targets()
        .map(|((_, node), folder)| Goal { node: *node, export: Some(folder.clone()) })
        .collect();
    let engine = engine(&own_flags, store.clone(), &progress);
    let built = engine.build(Arc::new(analysis.graph), &goals).await;
    progress.uploading(0);

    // The store follows the cache's digest function, but a report's digests are always BLAKE3.
    let in_blake3 = move |tree: Option<_>| tree.map(|tree| store.blake3_of_tree(tree));
    let digests: Vec<_> =
        blocking(move || Ok(built.trees.into_iter().map(in_blake3).collect())).await?;

    let mut outcome = Outcome { errors: built.errors, ..Outcome::default() };
    for (((label, _), folder), digest) in targets().zip(digests) {
        match digest {
            Some(Ok(digest)) => {
                progress.built(label.to_string(), format!("blake3:{digest}"));
                outcome.folders.push(folder.clone());
            }
            Some(Err(error)) => outcome.errors.push(error.with_label(&label.to_string())),
            None => {}
        }
    }
    Ok(outcome)
}

/// The engine that `flags` ask for.
pub fn engine(flags: &Flags, store: Arc<Store>, progress: &Arc<Progress>) -> Arc<Engine> {
    let options = settings::engine_options(flags);
    let compilers: Option<Arc<dyn Interceptor>> =
        if flags.no_offload { None } else { Some(Arc::new(hbuild_offload::Compilers)) };
    if options.isolation == Isolation::Landlock {
        progress.warn(LANDLOCK_WARNING);
    }
    Engine::new(store, options, progress.clone(), compilers)
}

/// A misspelt command arrives here as a label.
fn with_command_hint(error: Error, labels: &[String]) -> Error {
    let bare_word = labels.first().filter(|word| !word.contains([':', '/']));
    match bare_word.and_then(|word| suggest(word, COMMANDS)) {
        Some(command) if error.kind == ErrorKind::Input => {
            error.with_hint(format!("did you mean `hbuild {command}`?"))
        }
        _ => error,
    }
}
