//! Finds the last build of some targets among the workspace's journals.

use std::time::{Duration, SystemTime};

use hbuild_core::{Error, Result, Store, suggest};
use hbuild_starlark_rules::{Label, Pattern};

use crate::args::Flags;
use crate::journal::{Action, Journal, Shelf, Shelved};
use crate::workspace::Workspace;
use crate::{settings, ui};

/// A past build.
pub struct Past {
    pub workspace: Workspace,
    /// Opened for the build's digest function.
    pub store: Store,
    pub journal: Journal,
    /// The builds before it, the newest first.
    pub earlier: Vec<Shelved>,
    patterns: Vec<Pattern>,
}

impl Past {
    /// The last build that had any of `labels`, or with none, the very last.
    pub fn find(flags: &Flags, labels: &[String]) -> Result<Self> {
        let (workspace, store) = (Workspace::find()?, settings::open_store(flags)?);
        let patterns = workspace.patterns(labels)?;
        let mut earlier = Shelf::new(&store, &workspace.root).journals();
        let has_one = |it: &Journal| labels_of(it).any(|label| matches(&patterns, label));
        let Some((at, journal)) = (earlier.iter().enumerate())
            .find_map(|(at, shelved)| Some((at, shelved.get().filter(|it| has_one(it))?.clone())))
        else {
            return Err(never_built(labels, &patterns, &earlier));
        };
        earlier.drain(..=at);
        let store = match journal.function() {
            function if function == store.function() => store,
            function => Store::open(store.folder(), function)?,
        };
        Ok(Self { workspace, store, journal, earlier, patterns })
    }

    /// The steps of the targets, and all that they need.
    pub fn scope(&self) -> Vec<&Action> {
        self.journal.scope(|label| matches(&self.patterns, label))
    }

    /// The steps of the targets themselves.
    pub fn own(&self) -> impl Iterator<Item = &Action> {
        self.journal.steps.iter().filter(|step| matches(&self.patterns, &step.label))
    }

    /// Such as `3 min 10 s ago`.
    pub fn age(&self) -> String {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        match now.saturating_sub(self.journal.time) {
            ..60 => "just now".to_owned(),
            seconds @ ..172_800 => format!("{} ago", ui::duration(Duration::from_secs(seconds))),
            seconds => format!("{} days ago", seconds / 86_400),
        }
    }
}

/// Whether the title of `step` holds each word of `text`.
pub fn is_called(step: &Action, text: &str) -> bool {
    let title = step.title();
    let own = title.strip_prefix(&step.label).unwrap_or(&title);
    text.split_whitespace().all(|word| own.contains(word))
}

fn labels_of(journal: &Journal) -> impl Iterator<Item = &str> {
    let steps = journal.steps.iter().map(|step| step.label.as_str());
    journal.targets.iter().map(String::as_str).chain(steps)
}

fn matches(patterns: &[Pattern], label: &str) -> bool {
    let Ok(label) = Label::parse(label, "") else { return patterns.is_empty() };
    let is_match = |pattern: &Pattern| match pattern {
        Pattern::Target(target) => *target == label,
        Pattern::Package(package) => package == label.package(),
        Pattern::Below(folder) => std::path::Path::new(label.package()).starts_with(folder),
    };
    patterns.is_empty() || patterns.iter().any(is_match)
}

fn never_built(labels: &[String], patterns: &[Pattern], journals: &[Shelved]) -> Error {
    let what = if labels.is_empty() { "this workspace".to_owned() } else { labels.join(" ") };
    let known = journals.iter().filter_map(Shelved::get).flat_map(labels_of);
    let similar = match patterns {
        [Pattern::Target(label)] => suggest(&label.to_string(), known),
        _ => None,
    };
    Error::input(format!("the store has no record of a build of {what}")).with_hint(match similar {
        Some(label) => format!("did you mean `{label}`?"),
        None => "build first, or name the store of that build with `--store DIR`".to_owned(),
    })
}
