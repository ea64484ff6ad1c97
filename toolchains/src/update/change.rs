//! Says in one line what happened to an entry of the lock.

use std::collections::BTreeMap;
use std::fmt;

use crate::lock::{Entry, EntryKey, Kind, LockedImage, LockedInput, LockedRecipe, Pins};

/// What happened to one entry. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockChange {
    /// The target.
    pub label: String,
    /// The CPU architecture.
    pub architecture: String,
    pub(super) kind: Kind,
    what: String,
}

impl fmt::Display for LockChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.label, self.architecture, self.what)
    }
}

impl LockChange {
    pub(super) fn between(earlier: Option<&Entry>, entry: &Entry) -> Self {
        let what = match &entry.pins {
            Pins::Packages(_) => describe(earlier, entry),
            Pins::Image(image) => describe_image(earlier.and_then(|it| it.pins.image()), image),
            Pins::Recipe(_) if entry.kind == Kind::Git => {
                "pinned what `git describe` needs".to_owned()
            }
            Pins::Recipe(recipe) => {
                describe_recipe(earlier.map_or(&[], |it| it.pins.inputs()), recipe)
            }
        };
        Self::of(entry, what)
    }

    pub(super) fn removal(entry: &Entry) -> Self {
        Self::of(entry, "removed pins that nothing uses".to_owned())
    }

    fn of(entry: &Entry, what: String) -> Self {
        let label = entry.label.clone();
        let architecture = entry.architecture.clone();
        Self { label, architecture, kind: entry.kind, what }
    }

    pub(super) fn key(&self) -> EntryKey<'_> {
        (&self.label, &self.architecture, self.kind)
    }
}

fn total(noun: &str, sizes: Vec<u64>) -> String {
    let megabytes = sizes.iter().fold(0.0, |sum, &size| sum + size as f64) / 1e6;
    format!("{} {noun}{}, {megabytes:.1} MB", sizes.len(), if sizes.len() == 1 { "" } else { "s" })
}

fn describe_image(earlier: Option<&LockedImage>, image: &LockedImage) -> String {
    let total = total("layer", image.layers.iter().map(|layer| layer.size).collect());
    let short = |image: &LockedImage| format!("sha256:{}", const_hex::encode(&image.manifest[..6]));
    match earlier {
        None => format!("pinned {}; {total}", short(image)),
        Some(old) if old == image => format!("the same {total}, for a changed request"),
        Some(old) => format!("updated {} -> {}; now {total}", short(old), short(image)),
    }
}

fn describe_recipe(
    earlier: &[LockedInput],
    LockedRecipe { inputs, local }: &LockedRecipe,
) -> String {
    let new = inputs.iter().filter(|input| !earlier.contains(input));
    match new.map(|input| input.name.as_str()).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() && !local.is_empty() => format!("takes {}", local.join(", ")),
        _ if inputs.is_empty() => "no source needs a pin".to_owned(),
        names if names.is_empty() => "dropped or reordered sources".to_owned(),
        names => format!("pinned {names}"),
    }
}

fn describe(earlier: Option<&Entry>, entry: &Entry) -> String {
    let noun = if entry.kind == Kind::Conda { "conda package" } else { "package" };
    let total = total(noun, entry.packages().map(|pin| pin.size).collect());
    let Some(earlier) = earlier else { return format!("pinned {total}") };
    let mut before: BTreeMap<_, _> = earlier.packages().map(|pin| (&pin.name, pin)).collect();
    let mut added = Vec::new();
    let mut updated = Vec::new();
    for pin in entry.packages() {
        match before.remove(&pin.name) {
            None => added.push(pin.to_string()),
            Some(old) if old != pin => updated.push(format!("{old} -> {}", pin.version)),
            Some(_) => {}
        }
    }
    let removed = before.values().map(|pin| pin.to_string()).collect();
    let lists = [("updated", updated), ("added", added), ("removed", removed)]
        .into_iter()
        .filter(|(_, list)| !list.is_empty());
    let parts: Vec<_> = lists
        .map(|(verb, list)| match list.len() {
            ..=3 => format!("{verb} {}", list.join(", ")),
            length => format!("{verb} {} and {} more", list[..2].join(", "), length - 2),
        })
        .collect();
    if parts.is_empty() {
        format!("the same {total}, for a changed request")
    } else {
        format!("{}; now {total}", parts.join("; "))
    }
}
