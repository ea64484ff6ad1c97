//! Finds the last build of some targets among the workspace's logs.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hbuild_core::action::StoredAction;
use hbuild_core::{Error, PastStep, Result, Store, suggest};
use hbuild_starlark_rules::{Label, Pattern};

use crate::build_log::{BuildLog, LogStore, LoggedStep, PortableLog, StepStatus, StoredLog};
use crate::why::{self, Baseline, Block};
use crate::{text, timeline};

/// How many steps a hint names.
const NAMED: usize = 8;

/// The last build of some targets.
pub struct PastBuild {
    /// Opened for the build's digest function.
    pub store: Arc<Store>,
    log: BuildLog,
    /// The builds before it, the newest first.
    earlier: Vec<StoredLog>,
    patterns: Vec<Pattern>,
}

impl PastBuild {
    /// The last build in the workspace at `root` that had any of `patterns`, or with none, the very
    /// last. `labels` are the patterns as they were typed.
    pub fn find(
        store: Store,
        root: &Path,
        labels: &[String],
        patterns: Vec<Pattern>,
    ) -> Result<Self> {
        let mut earlier = LogStore::new(&store, root).logs();
        let has_one = |it: &BuildLog| labels_of(it).any(|label| matches(&patterns, label));
        let Some((at, log)) = (earlier.iter().enumerate())
            .find_map(|(at, stored)| Some((at, stored.get().filter(|it| has_one(it))?.clone())))
        else {
            return Err(never_built(labels, &patterns, &earlier));
        };
        earlier.drain(..=at);
        let store = Arc::new(store.with_function(log.function()));
        Ok(Self { store, log, earlier, patterns })
    }

    /// Why its steps ran, or with `other`, why they differ from that machine's.
    pub fn why(&self, other: Option<&PortableLog>) -> Vec<Block> {
        let read = |digest| {
            let carried = other.and_then(|other| other.message(digest));
            carried.or_else(|| self.store.read(digest).ok())
        };
        let elsewhere = other.map(|other| StoredLog::from(other.log.clone()));
        let baseline =
            elsewhere.as_ref().map_or(Baseline::Earlier(&self.earlier), Baseline::Elsewhere);
        why::explain(&self.log, &self.scope(), baseline, &read)
    }

    /// Its timeline, costs and misses as one HTML page.
    pub fn page(&self) -> String {
        let steps = self.scope().into_iter().cloned().collect();
        timeline::page(&BuildLog { steps, ..self.log.clone() }, &self.why(None))
    }

    /// The targets' own actions whose titles hold `words`. Nested steps print into their action's log.
    pub fn actions_called(&self, words: &str) -> Result<Vec<LoggedStep>> {
        let actions = || self.own().filter(|step| step.parent.is_none());
        let named: Vec<_> = actions().filter(|step| step.is_called(words)).cloned().collect();
        if named.is_empty() && !words.is_empty() {
            let names: Vec<_> = actions().map(LoggedStep::title).collect();
            return Err(Error::input(format!("no action is called `{words}`")).with_hint(format!(
                "a compiler's messages are in the log of its action:\n{}",
                names.join("\n")
            )));
        }
        Ok(named)
    }

    /// The step whose title holds `words`, or else the one that failed, or else the last action. It
    /// comes with what reopens its sandbox. `label` is the target as it was typed.
    pub fn sandbox(&self, label: &str, words: Option<&str>) -> Result<(&LoggedStep, PastStep)> {
        let is_named = |step: &&LoggedStep| words.is_none_or(|words| step.is_called(words));
        // An action that succeeded can have tried things that failed.
        let has_failed = |step: &LoggedStep| step.status == StepStatus::Failed;
        let mut failed = self.scope();
        failed.retain(|step| has_failed(step) && self.outer(step).is_some_and(has_failed));
        failed.sort_by_key(|step| (step.parent.is_none(), step.start_ms + step.wall_ms));
        let mut others: Vec<_> = self.own().collect();
        if words.is_none() {
            others.retain(|step| step.parent.is_none());
            others.reverse();
        }
        let mut candidates = failed.into_iter().chain(others).filter(is_named);
        candidates.find_map(|step| Some((step, self.sandbox_of(step)?))).ok_or_else(|| {
            let steps = self.own().filter(|step| self.sandbox_of(step).is_some());
            let names: Vec<_> = steps.take(NAMED).map(LoggedStep::title).collect();
            match words {
                Some(words) if !names.is_empty() => Error::input(format!("no step is called `{words}`"))
                    .with_hint(format!("the last build had steps such as:\n{}", names.join("\n"))),
                _ => Error::input(format!("{label} had no step with a sandbox"))
                    .with_hint("hbuild downloads, unpacks and patches by itself; name a target that runs a command"),
            }
        })
    }

    /// The action that `step` is, or runs inside.
    fn outer<'a>(&'a self, step: &'a LoggedStep) -> Option<&'a LoggedStep> {
        step.parent.map_or(Some(step), |id| self.log.step(id))
    }

    fn sandbox_of(&self, step: &LoggedStep) -> Option<PastStep> {
        let outer = self.outer(step)?;
        let action = outer.key?.0;
        let nested = (step.id != outer.id).then_some(step.key?.0);
        // The key of a built-in task describes no sandbox.
        let saved = StoredAction::load(action, |digest| self.store.read(digest).ok());
        if saved.is_some_and(|it| !it.command.properties.contains_key("hbuild.writable")) {
            return None;
        }
        let files = outer.files.as_deref().map(|folder| hbuild_core::text::decode(folder).into());
        Some(PastStep { action, nested, toolchain: outer.toolchain.map(|tree| tree.0), files })
    }

    /// The steps of the targets, and all that they need.
    pub fn scope(&self) -> Vec<&LoggedStep> {
        self.log.scope(|label| matches(&self.patterns, label))
    }

    /// The steps of the targets themselves.
    fn own(&self) -> impl Iterator<Item = &LoggedStep> {
        self.log.steps.iter().filter(|step| matches(&self.patterns, &step.label))
    }

    /// Such as `3 min 10 s ago`.
    pub fn age(&self) -> String {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        match now.saturating_sub(self.log.time) {
            ..60 => "just now".to_owned(),
            seconds @ ..172_800 => format!("{} ago", text::duration(Duration::from_secs(seconds))),
            seconds => format!("{} days ago", seconds / 86_400),
        }
    }
}

fn labels_of(log: &BuildLog) -> impl Iterator<Item = &str> {
    let steps = log.steps.iter().map(|step| step.label.as_str());
    log.targets.iter().map(String::as_str).chain(steps)
}

/// Whether `label` is among `patterns`. With none, every label is.
pub fn matches(patterns: &[Pattern], label: &str) -> bool {
    let Ok(label) = Label::parse(label, "") else { return patterns.is_empty() };
    let is_match = |pattern: &Pattern| match pattern {
        Pattern::Target(target) => *target == label,
        Pattern::Package(package) => package == label.package(),
        Pattern::Below(folder) => Path::new(label.package()).starts_with(folder),
    };
    patterns.is_empty() || patterns.iter().any(is_match)
}

fn never_built(labels: &[String], patterns: &[Pattern], logs: &[StoredLog]) -> Error {
    let what = if labels.is_empty() { "this workspace".to_owned() } else { labels.join(" ") };
    let known = logs.iter().filter_map(StoredLog::get).flat_map(labels_of);
    let similar = match patterns {
        [Pattern::Target(label)] => suggest(&label.to_string(), known),
        _ => None,
    };
    Error::input(format!("the store has no record of a build of {what}")).with_hint(match similar {
        Some(label) => format!("did you mean `{label}`?"),
        None => "build first, or name the store of that build with `--store DIR`".to_owned(),
    })
}
