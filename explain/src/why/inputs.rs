//! What differs between two input trees.

use std::collections::BTreeSet;

use hbuild_core::tree::{MAX_DEPTH, path};
use hbuild_core::{Digest, Entry};

use super::Messages;

/// So many changes in one action are as good as all.
const MOST: usize = 2000;

/// One path at which the trees differ.
pub(super) struct Change {
    pub path: String,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Change {
    /// The sentence for it, where the path is called `name`.
    pub fn describe(&self, name: &str) -> String {
        let what = match (&self.old, &self.new) {
            (None, _) => "was added",
            (_, None) => "was removed",
            (Some(Entry::File { digest: old, .. }), Some(Entry::File { digest: new, .. }))
                if old == new =>
            {
                "has another mode or age"
            }
            _ => "changed",
        };
        format!("{name} {what}")
    }

    pub fn digests(&self) -> [Option<Digest>; 2] {
        [&self.old, &self.new].map(|entry| entry.as_ref().and_then(Entry::digest))
    }
}

/// The deepest differences that can be told below `top`, in order. `visit` hears of each on the way
/// down, and says whether it counts. What is in a folder that only one side has counts too.
pub(super) fn compare(
    messages: &Messages,
    top: Change,
    mut visit: impl FnMut(&Change) -> bool,
) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut pending = vec![top];
    for _ in 0..MOST * 8 {
        let Some(change) = pending.pop().filter(|_| changes.len() < MOST) else { break };
        if change.old == change.new || !visit(&change) {
            continue;
        }
        let folder = |entry: &Option<Entry>| match entry {
            Some(Entry::Dir(digest)) => messages.folder(*digest),
            None => Some(Default::default()),
            _ => None,
        };
        match (folder(&change.old), folder(&change.new)) {
            (Some(old), Some(new))
                if old != new && path::components(&change.path).count() < MAX_DEPTH =>
            {
                let names: BTreeSet<_> = old.entries.keys().chain(new.entries.keys()).collect();
                let differing = names
                    .into_iter()
                    .filter(|name| old.entries.get(*name) != new.entries.get(*name));
                pending.extend(differing.rev().map(|name| Change {
                    path: path::join(&change.path, name),
                    old: old.entries.get(name).cloned(),
                    new: new.entries.get(name).cloned(),
                }));
            }
            _ => changes.push(change),
        }
    }
    changes
}

/// The change from the input tree `old` to `new`.
pub(super) fn roots(old: Digest, new: Digest) -> Change {
    Change { path: "/".to_owned(), old: Some(Entry::Dir(old)), new: Some(Entry::Dir(new)) }
}
