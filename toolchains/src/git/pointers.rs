//! Looks for Git LFS pointers in the repositories that a recipe clones for itself. An action has no
//! network to fetch their objects from.

use std::collections::BTreeSet;

use hbuild_core::lfs::{self, Pointer};
use hbuild_core::{Entry, Error, Result, TaskContext};

use super::History;
use super::history::{INDEX, PACK};
use super::repository::Repository;
use crate::lock::LockedInput;
use crate::net::Monitor;

/// Fails if a commit that the recipe may check out has a file in Git LFS. Those are the pinned
/// branches, and the submodules that they name in any of `sources`.
///
/// Each source comes with what [`History`] yielded for it.
pub fn refuse_lfs(context: &TaskContext, sources: &[(&LockedInput, &Entry)]) -> Result<()> {
    let store = context.store();
    let monitor = Monitor::of_task(context);
    let mut repositories = Vec::new();
    let mut pending = Vec::new();
    for (LockedInput { name, pins: refs, .. }, entry) in sources {
        let part = |path| {
            let file = entry.digest().map(|tree| store.entry_at(tree, path)).transpose()?.flatten();
            let missing = || Error::host(format!("the source {name} lacks {path}"));
            store.reader(file.and_then(|file| file.digest()).ok_or_else(missing)?)
        };
        let repository = Repository::create(store, monitor, &refs[History::HEAD])?;
        repository.add_pack(part(PACK)?, part(INDEX)?)?;
        repositories.push((name, repository));
        let branches = refs.iter().filter(|(name, _)| name.starts_with(History::HEAD));
        pending.extend(branches.map(|(_, commit)| commit.clone()));
    }
    let mut seen = BTreeSet::new();
    while let Some(commit) = pending.pop() {
        context.check_stopped()?;
        if !seen.insert(commit.clone()) {
            continue;
        }
        for (name, repository) in &repositories {
            let Some(listing) = repository.output(&["ls-tree", "-r", &commit])? else { continue };
            let listing = String::from_utf8_lossy(&listing);
            let links = listing.lines().filter_map(|line| line.strip_prefix("160000 commit "));
            pending.extend(links.filter_map(|it| it.split('\t').next()).map(str::to_owned));
            if let Some(path) = first_pointer(repository, &commit)? {
                return Err(Error::input(format!(
                    "the source {name} keeps `{path}` in Git LFS, and makepkg would get only a pointer"
                ))
                .with_hint(format!(
                    "declare the commit {commit} with `git(...)`, which fetches such files, and \
                     name that target for `{name}` in `replace_sources`"
                )));
            }
        }
    }
    Ok(())
}

fn first_pointer(repository: &Repository, commit: &str) -> Result<Option<String>> {
    let grep = |pattern, files| repository.output(&["grep", "-lz", pattern, commit, "--", files]);
    if grep("filter=lfs", "*.gitattributes")?.is_none() {
        return Ok(None);
    }
    let found = grep("^oid sha256:", "*")?.unwrap_or_default();
    for name in String::from_utf8_lossy(&found).split_terminator('\0') {
        let path = name.split_once(':').map_or(name, |(_, path)| path);
        // A name that is not UTF-8 cannot be asked for again, and is taken for a pointer.
        if repository.file(commit, path)?.is_none_or(|content| Pointer::parse(&content).is_some())
            && lfs::is_tracked(path, |file| repository.file(commit, file))?
        {
            return Ok(Some(path.to_owned()));
        }
    }
    Ok(None)
}
