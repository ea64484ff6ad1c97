//! Puts a rule's own script in the place of a program, so that it sees calls by any name or path.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_store::text::shell_quoted;
use hbuild_store::tree::{self, path};
use hbuild_store::{Entry, Error, Result, Store, TreeEditor};

/// Replaces each program that `wrappers` names, in every folder of `search_path`, with a shell script
/// that runs `WRAPPER REAL ARGUMENTS...`. The real one stays in its folder, where it finds its
/// libraries and data. A file that is named by its path is replaced with the wrapper itself.
pub fn wrap(
    store: &Store,
    tree: &mut TreeEditor,
    wrappers: &BTreeMap<String, String>,
    search_path: &str,
) -> Result<()> {
    for (name, wrapper) in wrappers {
        if name.starts_with('/') {
            let missing = || Error::input(format!("the wrapper {wrapper} is not among the inputs"));
            let replacement = tree.get(wrapper)?.ok_or_else(missing)?;
            for file in matching(store, tree, name)? {
                replace(tree, &file, replacement.clone())?;
            }
            continue;
        }
        let mut programs = BTreeSet::new();
        for folder in search_path.split(':').chain(["/usr/bin"]) {
            let root = Entry::Dir(store.empty_tree());
            let found = tree::resolve(root, &path::join(folder, name), |_, at, _| tree.get(at))?;
            if let Some((program, Entry::File { executable: true, .. })) = found.found {
                programs.insert(program);
            }
        }
        for program in programs {
            let real = shell_quoted(&set_aside(&program));
            let script = format!("#!/bin/sh\nexec {} {real} \"$@\"\n", shell_quoted(wrapper));
            replace(tree, &program, Entry::file(store.put_bytes(script.as_bytes())?, true))?;
        }
    }
    Ok(())
}

/// Where the file at `at` goes when it is replaced.
fn set_aside(at: &str) -> String {
    let (folder, file) = path::split(at);
    path::join(folder, &format!(".{file}-wrapped"))
}

fn replace(tree: &mut TreeEditor, at: &str, replacement: Entry) -> Result<()> {
    if let Some(entry) = tree.remove(at)? {
        tree.insert(&set_aside(at), entry)?;
    }
    tree.insert(at, replacement)
}

/// The paths that match `pattern`, in which a name may end with `*`. No symlink is followed.
fn matching(store: &Store, tree: &TreeEditor, pattern: &str) -> Result<Vec<String>> {
    let mut found = vec!["/".to_owned()];
    for part in path::components(pattern) {
        let fits = |name: &&String| match part.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => *name == part,
        };
        for folder in std::mem::take(&mut found) {
            if let Some(Entry::Dir(inner)) = tree.get(&folder)? {
                let inner = store.directory(inner)?;
                found.extend(inner.entries.keys().filter(fits).map(|it| path::join(&folder, it)));
            }
        }
    }
    Ok(found)
}
