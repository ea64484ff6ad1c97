//! `hbuild build`: from labels to folders in `hbuild-out`.

mod recall;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::farm::Farm;
use hbuild_core::nested::Interceptor;
use hbuild_core::{
    Built, Digest, DigestFunction, Engine, Error, ErrorKind, Event, Goal, Isolation, Listener,
    Memo, Result, SecretKey, Store, suggest,
};
use hbuild_starlark_rules::{Analysis, Label};

use self::recall::{Heading, Name};
use super::{Order, Outcome, Project, blocking, project};
use crate::args::{self, Flags};
use crate::release::{self, Relay, Release};
use crate::settings::sharing::Sharing;
use crate::ui::Progress;
use crate::{outputs, settings};

const LANDLOCK_WARNING: &str = "`--sandbox=landlock` is weaker: actions run the host's own \
    tools, can tell which host files exist, and can change the modes and times of yours";

/// A build that is ready to start.
struct Plan {
    store: Arc<Store>,
    heading: Heading,
    memo: Memo,
    /// Whether the memo is an earlier build's.
    is_recalled: bool,
    /// What the memo is kept under, if it can be.
    name: Option<Name>,
    /// Where each target's output goes.
    folders: Vec<PathBuf>,
    releases: BTreeMap<Label, Release>,
    signer: Option<SecretKey>,
    farm: Option<Arc<Farm>>,
}

pub async fn run(flags: Flags, labels: Vec<String>, progress: Arc<Progress>) -> Result<Outcome> {
    let (own_flags, own_labels, listener) = (flags.clone(), labels.clone(), progress.clone());
    let plan = blocking(move || Plan::recall_or_make(&own_flags, &own_labels, &listener)).await?;
    let is_recalled = plan.is_recalled;
    let outcome = plan.carry_out(&flags, &progress).await;
    if !is_recalled || outcome.errors.iter().all(|error| error.kind != ErrorKind::Damaged) {
        return Ok(outcome);
    }
    let (own_flags, listener) = (flags.clone(), progress.clone());
    let make = move || {
        let order = Order::read(&own_flags, &labels)?;
        Plan::make(
            &order,
            order.analyse(settings::stock(&own_flags)?)?,
            &own_flags,
            None,
            &listener,
        )
    };
    Ok(blocking(make).await?.carry_out(&flags, &progress).await)
}

impl Plan {
    fn recall_or_make(flags: &Flags, labels: &[String], progress: &Arc<Progress>) -> Result<Self> {
        let hint = |error| with_command_hint(error, labels);
        let (stock, order) = (settings::stock(flags)?, Order::read(flags, labels).map_err(hint)?);
        let Order { workspace, settings: wanted, .. } = &order;
        let sharing = Sharing::gather(flags, &wanted.remote, &workspace.root, &()).ok();
        let name = sharing.as_ref().and_then(|sharing| Name::of(&order, flags, sharing));
        let store = name.as_ref().and_then(|_| settings::existing_store(flags));
        let recalled = name.as_ref().zip(store.as_ref()).and_then(|(it, at)| it.recall(&order, at));
        let (store, (heading, memo)) = match (store, recalled) {
            (Some(store), Some(recalled)) => (Arc::new(store), recalled),
            (store, _) => {
                let project = order.analyse(stock).map_err(hint)?;
                return Self::make(&order, project, flags, store, progress);
            }
        };
        heading.messages.iter().for_each(|message| progress.say(message));
        let targets: Vec<_> = heading.targets.iter().collect();
        let folders = outputs::prepare(&workspace.root, &targets, store.folder(), &**progress)?;
        let goals = targets.into_iter().zip(memo.goals().iter().map(|goal| goal.node)).collect();
        let place = (workspace, &wanted.build);
        project::announce(flags, place, (memo.graph(), goals), &store, progress);
        let (releases, signer) = (BTreeMap::new(), None);
        // This time its warnings are shown.
        let sharing = Sharing::gather(flags, &wanted.remote, &workspace.root, &**progress)?;
        let farm = sharing.farm(flags, progress.clone())?;
        Ok(Self { store, heading, memo, is_recalled: true, name, folders, releases, signer, farm })
    }

    fn make(
        order: &Order,
        project: Project,
        flags: &Flags,
        store: Option<Store>,
        progress: &Arc<Progress>,
    ) -> Result<Self> {
        let Project { workspace, options, fetcher, analysis, remote } = &project;
        analysis.messages.iter().for_each(|message| progress.say(message));
        analysis.overlap.clone().map_or(Ok(()), Err)?;
        let sharing = Sharing::gather(flags, remote, &workspace.root, &**progress)?;
        let store = store.map_or_else(|| settings::open_store(flags), Ok)?;
        let name = Name::of(order, flags, &sharing).filter(|_| analysis.releases.is_empty());
        let (signer, farm) = (sharing.signer(), sharing.farm(flags, progress.clone())?);
        let targets: Vec<_> = analysis.targets.iter().map(|(label, _)| label).collect();
        let folders = outputs::prepare(&workspace.root, &targets, store.folder(), &**progress)?;
        let store = Arc::new(sharing.apply(store, progress.clone())?);
        project.announce(flags, &store, progress);
        let mut releases = BTreeMap::new();
        for label in analysis.releases.keys() {
            let recipe = release::capture(&store, workspace, label, options, !flags.no_offload);
            let release = recipe.and_then(|recipe| {
                recipe.refuse_passwords()?;
                Release::new(&store, recipe, fetcher)
            });
            releases
                .insert(label.clone(), release.map_err(|it| it.with_label(&label.to_string()))?);
        }

        // Each release has a graph of its own. Building all targets together first keeps the cores busy.
        let Analysis { graph, targets, inputs, messages, .. } = project.analysis;
        let is_lone_release = (targets.len(), releases.len()) == (1, 1);
        let goal = |((label, node), folder): (&(_, _), &PathBuf)| Goal {
            node: *node,
            export: Some(folder.clone()).filter(|_| !releases.contains_key(label)),
        };
        let goals = targets.iter().zip(&folders).filter(|_| !is_lone_release).map(goal).collect();
        let memo = Memo::new(Arc::new(graph), goals);
        let targets = targets.into_iter().map(|(label, _)| label).collect();
        let heading = Heading { inputs, targets, messages };
        Ok(Self { store, heading, memo, is_recalled: false, name, folders, releases, signer, farm })
    }

    async fn carry_out(self, flags: &Flags, progress: &Arc<Progress>) -> Outcome {
        let Self { store, heading, mut memo, is_recalled, name, folders, mut releases, .. } = self;
        let engine = |listener: Arc<dyn Listener>| {
            with_farm(engine(flags, store.clone(), listener), &self.farm)
        };
        let (Built { trees, errors, .. }, is_news) =
            engine(progress.clone()).build_from(&mut memo).await;

        let mut outcome = Outcome { errors, ..Outcome::default() };
        for (at, (label, folder)) in heading.targets.iter().zip(folders).enumerate() {
            let tree = match (releases.remove(label), trees.get(at)) {
                (Some(release), built @ (None | Some(Some(_)))) => {
                    let engine = engine(Relay::new(progress, built.is_some()));
                    let made =
                        release.make(engine, self.signer.clone(), folder.clone(), progress).await;
                    made.map_err(|errors| outcome.errors.extend(errors)).ok()
                }
                (_, tree) => tree.copied().flatten(),
            };
            let Some(tree) = tree else { continue };
            match blake3_of(&store, tree).await {
                Ok(digest) => {
                    progress.built(label.into(), format!("blake3:{digest}"));
                    outcome.folders.push(folder);
                }
                Err(error) => outcome.errors.push(error.with_label(&label.to_string())),
            }
        }
        progress.on(Event::UploadsPending(0));
        outcome.chore = std::thread::Builder::new()
            .spawn(move || {
                if let Some(name) = name.filter(|_| is_news) {
                    name.remember(&heading, &memo, &store);
                }
                // The process is about to end, and a recalled graph holds nothing but memory.
                if is_recalled {
                    std::mem::forget((heading, memo));
                }
            })
            .ok();
        outcome
    }
}

/// The store follows the cache's digest function, but a report's digests are always BLAKE3.
async fn blake3_of(store: &Arc<Store>, tree: Digest) -> Result<Digest> {
    if store.function() == DigestFunction::Blake3 {
        return Ok(tree);
    }
    let store = store.clone();
    blocking(move || store.blake3_of_tree(tree)).await
}

/// The engine that `flags` ask for.
pub fn engine(flags: &Flags, store: Arc<Store>, listener: Arc<dyn Listener>) -> Arc<Engine> {
    let options = settings::engine_options(flags);
    let compilers: Arc<dyn Interceptor> =
        Arc::new(hbuild_offload::Compilers { caches: !flags.no_offload });
    if options.isolation == Isolation::Landlock {
        listener.warn(LANDLOCK_WARNING);
    }
    Engine::new(store, options, listener, Some(compilers))
}

pub fn with_farm(engine: Arc<Engine>, farm: &Option<Arc<Farm>>) -> Arc<Engine> {
    farm.iter().for_each(|farm| engine.use_farm(farm.clone()));
    engine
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
