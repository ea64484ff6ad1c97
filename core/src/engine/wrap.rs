//! Puts a rule's own script in the place of a program, so that it sees calls by any name or path.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_store::text::shell_quoted;
use hbuild_store::tree::{self, path};
use hbuild_store::{Entry, Result, Store, TreeEditor};

/// Replaces each program that `wrappers` names, in every folder of `search_path`, with a shell script
/// that runs `WRAPPER REAL ARGUMENTS...`. The real one stays in its folder, where it finds its
/// libraries and data.
pub fn wrap(
    store: &Store,
    tree: &mut TreeEditor,
    wrappers: &BTreeMap<String, String>,
    search_path: &str,
) -> Result<()> {
    for (name, wrapper) in wrappers {
        let mut programs = BTreeSet::new();
        for folder in search_path.split(':').chain(["/usr/bin"]) {
            let root = Entry::Dir(store.empty_tree());
            let found = tree::resolve(root, &path::join(folder, name), |_, at, _| tree.get(at))?;
            if let Some((program, Entry::File { executable: true, .. })) = found.found {
                programs.insert(program);
            }
        }
        for program in programs {
            let (folder, file) = path::split(&program);
            let real = path::join(folder, &format!(".{file}-wrapped"));
            let script = format!(
                "#!/bin/sh\nexec {} {} \"$@\"\n",
                shell_quoted(wrapper),
                shell_quoted(&real)
            );
            if let Some(entry) = tree.remove(&program)? {
                tree.insert(&real, entry)?;
            }
            tree.insert(&program, Entry::file(store.put_bytes(script.as_bytes())?, true))?;
        }
    }
    Ok(())
}
