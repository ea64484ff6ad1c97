//! The task that applies patches to a tree. A patch applies whole or the task fails.

mod hunk;
mod parse;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Entry, Error, Result, Store, Task, TaskContext, TreeEditor, text};
use parse::{Change, ChangeKind};

const SYMLINK_MODE: u32 = 0o120_000;
const APPLIED: &str = "it looks already applied: drop the patch, or this part of it";
const REFRESH: &str = "refresh the patch against this source";

/// A task whose inputs are a tree, then one patch for each of `names`. `strip` is as in `patch -p`.
pub fn patch(names: Vec<String>, strip: usize) -> Arc<dyn Task> {
    Arc::new(Patch { names, strip })
}

struct Patch {
    names: Vec<String>,
    strip: usize,
}

impl Task for Patch {
    fn kind(&self) -> &'static str {
        "patch"
    }

    fn subject(&self) -> String {
        self.names.iter().map(|name| path::split(name).1).collect::<Vec<_>>().join(" ")
    }

    fn edits_first_input(&self) -> bool {
        true
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["v1".to_owned(), self.strip.to_string()])
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let (Some((&Entry::Dir(tree), patches)), true) =
            (inputs.split_first(), inputs.len() == self.names.len() + 1)
        else {
            return Err(Error::input("only a folder can be patched"));
        };
        let store = context.store();
        let mut highest = 0;
        store.walk(tree, &mut |_, entry| {
            if let Entry::File { generation, .. } = entry {
                highest = highest.max(*generation);
            }
            Ok(())
        })?;
        let mut patcher = Patcher {
            store,
            tree: TreeEditor::open(store, tree),
            strip: self.strip,
            generation: highest.saturating_add(1),
        };
        for (name, patch) in self.names.iter().zip(patches) {
            context.check_stopped()?;
            patcher
                .apply(patch)
                .map_err(|error| error.context(format_args!("cannot apply {name}")))?;
        }
        patcher.tree.finish().map(Entry::Dir)
    }
}

struct Patcher<'a> {
    store: &'a Store,
    tree: TreeEditor<'a>,
    strip: usize,
    generation: u16,
}

impl Patcher<'_> {
    fn apply(&mut self, patch: &Entry) -> Result<()> {
        let Entry::File { digest, .. } = patch else {
            return Err(Error::input(format!("it is a {}, not a file", patch.noun())));
        };
        parse::parse(&self.store.read(*digest)?)?
            .chunk_by(|a, b| a.commit == b.commit)
            .try_for_each(|commit| self.commit(commit))
    }

    /// git's renames, copies and deletions refer to the tree before the commit, whatever their order.
    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let mut originals = BTreeMap::new();
        let mut earlier = BTreeSet::new();
        for change in changes {
            let Some(old) = change.old.as_deref().and_then(|old| stripped(old, self.strip)) else {
                continue;
            };
            // Where diffs were concatenated, an earlier one may have changed the file that goes.
            let goes = (change.kind == ChangeKind::Renamed || change.new.is_none())
                && !earlier.contains(&old);
            if change.kind == ChangeKind::Same && change.new.is_some() {
                earlier.insert(old);
            } else if let Some(entry) =
                self.file(&old)?.filter(|_| goes || change.kind == ChangeKind::Copied)
            {
                originals.insert(old, (entry, goes));
            }
        }
        for (old, _) in originals.iter().filter(|(_, (_, goes))| *goes) {
            self.remove(old)?;
        }
        for change in changes {
            let old = change.old.as_deref().and_then(|old| stripped(old, self.strip));
            let original = old.and_then(|old| Some((originals.get(&old)?.0.clone(), old)));
            let reads_original = change.kind != ChangeKind::Same || change.new.is_none();
            self.change(change, original.filter(|_| reads_original))?;
        }
        Ok(())
    }

    fn change(&mut self, change: &Change, original: Option<(Entry, String)>) -> Result<()> {
        let [old, new] = [&change.old, &change.new]
            .map(|name| name.as_deref().and_then(|name| stripped(name, self.strip)));
        if let Some(name) =
            old.iter().chain(&new).find(|name| path::components(name).any(|part| part == ".."))
        {
            return Err(Error::input(format!("`{name}` escapes the source's folder through `..`")));
        }
        // The two names of a plain diff may differ, as in `main.c.orig` and `main.c`.
        let mut names: Vec<_> =
            old.iter().chain(new.iter().filter(|_| change.kind == ChangeKind::Same)).collect();
        names.sort_by_key(|name| name.len());
        let taken_early = original.is_some();
        let mut source = original;
        for name in names {
            if source.is_none() {
                source = self.file(name)?.map(|entry| (entry, name.clone()));
            }
        }
        let from_nothing = matches!(&change.hunks[..], [hunk] if hunk.old_start == 0 && hunk.lines.iter().all(|line| line.side == hunk::Side::New));
        let at = match (&source, &new) {
            (Some((_, at)), _) if change.kind == ChangeKind::Same => at,
            (Some(_), Some(new)) => new,
            (None, Some(new))
                if change.old.is_none() || (from_nothing && change.kind == ChangeKind::Same) =>
            {
                new
            }
            _ => {
                return Err(self.missing(change, old.as_ref().or(new.as_ref()), new.as_deref())?);
            }
        };
        let before = match &source {
            Some((Entry::File { digest, .. }, _)) => self.store.read(*digest)?,
            Some((Entry::Symlink(target), _)) => text::decode(target).into_vec(),
            _ => Vec::new(),
        };
        let creates = change.old.is_none() || change.kind != ChangeKind::Same || source.is_none();
        if creates && self.tree.get(at)?.is_some() {
            let error = Error::input(format!("it creates `{at}`, which exists"));
            let same = hunk::apply(&[], &change.hunks).is_ok_and(|content| content == before);
            return Err(error.with_hint(if same { APPLIED } else { REFRESH }));
        }
        let after = hunk::apply(&before, &change.hunks).map_err(|failed| {
            let number = failed.hunk + 1;
            let line = change.hunks[failed.hunk].line;
            let error = Error::input(format!(
                "hunk {number} (line {line} of the patch) does not match `{at}`"
            ));
            match failed.difference {
                _ if failed.applied => error.with_hint(APPLIED),
                Some(difference) => error
                    .with_output(difference)
                    .with_hint("refresh the patch: its context must match exactly"),
                None => error.with_hint(REFRESH),
            }
        })?;
        if let Some((_, from)) = &source
            && change.kind == ChangeKind::Renamed
            && !taken_early
        {
            self.remove(from)?;
        }
        match (change.new.is_none(), after.is_empty(), change.dated_absent) {
            (true, false, _) if !(change.dated_absent && change.hunks.is_empty()) => Err(
                Error::input(format!("it deletes `{at}`, which has lines that the patch lacks")),
            ),
            (true, ..) if taken_early => Ok(()),
            (true, ..) | (_, true, true) => self.remove(at),
            _ => self.write(at, &after, change.mode, source.as_ref().map(|(entry, _)| entry)),
        }
    }

    fn write(
        &mut self,
        at: &str,
        content: &[u8],
        mode: Option<u32>,
        was: Option<&Entry>,
    ) -> Result<()> {
        let was_link = matches!(was, Some(Entry::Symlink(_)));
        let entry = if mode.map_or(was_link, |mode| mode == SYMLINK_MODE) {
            if content.is_empty() || content.contains(&0) || content.contains(&b'\n') {
                return Err(Error::input(format!("it gives the symlink `{at}` no usable target")));
            }
            Entry::Symlink(text::from_bytes(content))
        } else {
            let was_executable = matches!(was, Some(Entry::File { executable: true, .. }));
            let executable = mode.map_or(was_executable, |mode| mode & 0o100 != 0);
            let mode = match was {
                Some(&Entry::File { executable: old, mode, .. }) if old == executable => mode,
                _ => None,
            };
            let digest = self.store.put_bytes(content)?;
            Entry::File { digest, executable, mode, generation: self.generation }
        };
        self.tree.insert(at, entry)
    }

    /// Removes a file, and the folders that this leaves empty.
    fn remove(&mut self, mut at: &str) -> Result<()> {
        self.tree.remove(at)?;
        while let Some((folder, _)) = at.rsplit_once('/')
            && self.tree.get(folder)? == Some(Entry::Dir(self.store.empty_tree()))
        {
            self.tree.remove(folder)?;
            at = folder;
        }
        Ok(())
    }

    /// The file or symlink at `at`.
    fn file(&self, at: &str) -> Result<Option<Entry>> {
        Ok(self.tree.get(at)?.filter(|entry| !matches!(entry, Entry::Dir(_))))
    }

    /// Why the file to change is not there. `sought` and `new` are its names after stripping.
    fn missing(
        &self,
        change: &Change,
        sought: Option<&String>,
        new: Option<&str>,
    ) -> Result<Error> {
        let written: Vec<_> = change.old.iter().chain(&change.new).collect();
        let error = Error::input(match sought {
            Some(name) => format!("the source has no file `{name}`"),
            None => format!("`strip = {}` leaves nothing of the name `{}`", self.strip, written[0]),
        });
        if change.kind == ChangeKind::Renamed
            && new.map(|new| self.file(new)).transpose()?.flatten().is_some()
        {
            return Ok(error.with_hint(APPLIED));
        }
        for strip in (0..=written[0].matches('/').count()).filter(|strip| *strip != self.strip) {
            for name in written.iter().filter_map(|name| stripped(name, strip)) {
                if self.file(&name)?.is_some() {
                    return Ok(error.with_hint(format!(
                        "the strip level looks wrong: `strip = {strip}` finds `{name}`"
                    )));
                }
            }
        }
        Ok(error.with_hint(if change.new.is_none() {
            APPLIED
        } else {
            "check that the patch is for this version of the source"
        }))
    }
}

/// `name` without its first `strip` folders. As to `patch`, a leading slash counts as one.
fn stripped(name: &str, strip: usize) -> Option<String> {
    let rest = (0..strip)
        .try_fold(name, |rest, _| Some(rest.split_once('/')?.1.trim_start_matches('/')))?;
    Some(path::components(rest).collect::<Vec<_>>().join("/"))
        .filter(|name| !name.is_empty() && !rest.starts_with('/'))
}
