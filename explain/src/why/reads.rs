//! Which of the changes in an action's inputs it could see, going by the paths that it asked about.
//!
//! Two runs do the same until one of them sees something else. So that difference is on the list of
//! each, and the later run's list is enough.

use std::collections::BTreeMap;

use hbuild_core::Entry;
use hbuild_core::observed::{PathAccess, PathList, as_seen};
use hbuild_core::tree::path;

use super::inputs::Change;

/// The most that an action learnt of each path.
pub(super) struct Reads(BTreeMap<String, PathAccess>);

impl Reads {
    /// Reads a stored list of paths.
    pub fn decode(list: &[u8]) -> Option<Self> {
        let paths = PathList::decode(list)?.0.into_iter();
        let of_files = paths.filter(|(access, _)| *access <= PathAccess::Whole);
        Some(Self(of_files.map(|(access, at)| (at, access)).collect()))
    }

    /// Whether `change`, or for two folders some change in them, may have shown.
    pub fn shows(&self, change: &Change) -> bool {
        let at = change.path.as_str();
        let inside = format!("{}/", at.trim_end_matches('/'));
        let mut folders = at.match_indices('/').map(|(end, _)| &at[..end.max(1)]);
        if folders.any(|folder| self.0.get(folder) == Some(&PathAccess::Whole))
            || self.0.range(inside.clone()..).next().is_some_and(|(it, _)| it.starts_with(&inside))
        {
            return true;
        }
        let is_listed = self.0.get(path::split(at).0) == Some(&PathAccess::List);
        let Some(&access) = self.0.get(at).or(is_listed.then_some(&PathAccess::Exists)) else {
            return false;
        };
        match (&change.old, &change.new) {
            (Some(Entry::Dir(_)), Some(Entry::Dir(_))) => access >= PathAccess::List,
            (Some(old), Some(new)) => as_seen(access, old) != as_seen(access, new),
            _ => true,
        }
    }
}
