//! Makes the changes between two input trees in a build folder.
//!
//! A file is replaced only while it is as the old tree had it. If the build has changed its copy, as a hook
//! that runs `sed -i` does, that change would be lost, so this is a *conflict*.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, ErrorKind, Result, Store};
use rustix::fs::AtFlags;
use rustix::time::{ClockId, clock_gettime};

use crate::live_folder::{Existing, LiveFolder};
use crate::root::BUILD;

/// How many files of an input are compared with a folder, to tell whether that is a copy of it.
const SAMPLE: usize = 64;

pub struct Mirror<'a> {
    store: &'a Store,
    files: LiveFolder,
}

/// The old and the new of something.
type Change<T> = [T; 2];

impl<'a> Mirror<'a> {
    pub fn new(store: &'a Store, files: &Path) -> Result<Self> {
        Ok(Self { store, files: LiveFolder::new(files)? })
    }

    /// Changes `/build` from one input tree to the other, and so the `copies` that were found for `patterns`.
    /// Returns false after a conflict, or if an input has changed whose copy was not found.
    pub fn update(
        &self,
        roots: Change<Digest>,
        patterns: &[(String, String)],
        copies: &[(String, String)],
    ) -> Result<bool> {
        let at = |at: &str| -> Result<_> {
            Ok([self.store.entry_at(roots[0], at)?, self.store.entry_at(roots[1], at)?])
        };
        let update = || {
            let mut is_whole = self.change(BUILD, at(BUILD)?)?;
            for (_, input) in patterns {
                let [old, new] = at(input)?;
                is_whole &= old == new || copies.iter().any(|(_, of)| of == input);
            }
            for (copy, input) in copies.iter().filter(|(copy, input)| !self.is_link(copy, input)) {
                is_whole &= self.change(copy, at(input)?)?;
            }
            hbuild_sandbox::wait_for_spawns();
            Ok(is_whole)
        };
        // `gc` may have taken the old tree.
        update().or_else(|error: hbuild_store::Error| match error.kind {
            ErrorKind::Damaged => Ok(false),
            _ => Err(error),
        })
    }

    /// The paths that match `pattern`, and are a link to the `input` of `root` or have most of its files.
    pub fn find_copies(&self, root: Digest, pattern: &str, input: &str) -> Result<Vec<String>> {
        let mut sample = Vec::new();
        match self.store.entry_at(root, input)? {
            Some(Entry::Dir(tree)) => self.store.walk(tree, &mut |inner, entry| {
                if matches!(entry, Entry::File { .. }) {
                    sample.push((format!("/{inner}"), entry.clone()));
                }
                Ok(())
            })?,
            other => sample.extend(other.map(|entry| (String::new(), entry))),
        }
        let sample = Vec::from_iter(sample.iter().step_by(sample.len().div_ceil(SAMPLE).max(1)));

        let mut matches = vec!["/".to_owned()];
        for part in path::components(pattern) {
            let inside = |folder: &String| {
                let names = self.files.list(folder).unwrap_or_default().into_iter();
                Vec::from_iter(
                    names
                        .filter(|name| part == "*" || name == part)
                        .map(|name| path::join(folder, &name)),
                )
            };
            matches = matches.iter().flat_map(inside).collect();
        }
        let mut copies = Vec::new();
        for copy in matches {
            let mut same = 0;
            for (inner, entry) in &sample {
                same += usize::from(is_same(
                    self.look(&format!("{copy}{inner}"))?.as_ref(),
                    Some(entry),
                ));
            }
            copies.extend((2 * same > sample.len() || self.is_link(&copy, input)).then_some(copy));
        }
        Ok(copies)
    }

    fn is_link(&self, at: &str, target: &str) -> bool {
        self.files.kind(at, self.store.empty_tree()) == Some(Entry::Symlink(target.to_owned()))
    }

    /// Returns false after a conflict.
    fn change(&self, at: &str, [old, new]: Change<Option<Entry>>) -> Result<bool> {
        let empty = self.store.empty_tree();
        Ok(match (old, new) {
            (old, new) if old == new => true,
            (Some(Entry::Dir(old)), Some(Entry::Dir(new))) => self.change_inside(at, [old, new])?,
            (Some(Entry::Dir(old)), new) => {
                let is_emptied = self.change_inside(at, [old, empty])?;
                // It stays if the build has made files in it.
                let _ = self.files.remove(at, AtFlags::REMOVEDIR);
                is_emptied && self.change(at, [None, new])?
            }
            (old, Some(Entry::Dir(new))) => {
                self.change(at, [old, None])?
                    && self.files.make_folder(at).is_ok()
                    && self.change_inside(at, [empty, new])?
            }
            (old, new) => self.change_file(at, [old, new])?,
        })
    }

    fn change_inside(&self, at: &str, [old, new]: Change<Digest>) -> Result<bool> {
        let folders = [self.store.directory(old)?, self.store.directory(new)?];
        let mut is_whole = true;
        for name in BTreeSet::from_iter(folders.iter().flat_map(|folder| folder.entries.keys())) {
            let [old, new] = folders.each_ref().map(|folder| folder.entries.get(name));
            if old != new {
                is_whole &= self.change(&path::join(at, name), [old.cloned(), new.cloned()])?;
            }
        }
        Ok(is_whole)
    }

    fn change_file(&self, at: &str, [old, new]: Change<Option<Entry>>) -> Result<bool> {
        let now = self.look(at)?;
        if is_same(now.as_ref(), new.as_ref()) {
            return Ok(true);
        } else if !is_same(now.as_ref(), old.as_ref()) {
            return Ok(false);
        }
        // The kernel's coarser clock could give the time that an object from the old content has.
        let time = clock_gettime(ClockId::Realtime);
        Ok(match new {
            Some(new) => {
                self.files.place(self.store, at, &new, Some(time), Existing::Replace)?.is_ok()
            }
            None => self.files.remove(at, AtFlags::empty()).is_ok(),
        })
    }

    /// What is at `at` now. What cannot be read counts as a folder, which equals no file.
    fn look(&self, at: &str) -> Result<Option<Entry>> {
        let empty = self.store.empty_tree();
        let kind = self.files.kind(at, empty);
        if !matches!(kind, Some(Entry::File { .. })) {
            return Ok(kind);
        }
        let file = self.files.read(at).ok().and_then(|file| Some((file.metadata().ok()?, file)));
        Ok(Some(match file.filter(|(about, _)| about.is_file()) {
            Some((about, file)) => {
                Entry::file(self.store.put_file(&file)?.0, about.mode() & 0o100 != 0)
            }
            None => Entry::Dir(empty),
        }))
    }
}

/// Whether a build could not tell them apart, whatever their times.
fn is_same(a: Option<&Entry>, b: Option<&Entry>) -> bool {
    let plain = |entry: &Entry| match entry {
        Entry::File { digest, executable, .. } => Entry::file(*digest, *executable),
        other => other.clone(),
    };
    a.map(plain) == b.map(plain)
}
