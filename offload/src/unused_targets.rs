//! Keeps the list of `--gfx` out of the keys of actions that could make no use of it.
//!
//! The rules give every command the list, for calls of Clang that name no target. Without Clang in
//! the toolchain there are no such calls, and a new list must not make the action run again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use hbuild_core::{Digest, Entry, Result, Store, lock};

use crate::targets::DEFAULT_GFX;

/// Removes `HBUILD_GFX` from the variables `env` of an action, unless its `toolchain` has Clang.
pub fn drop_unused_targets(
    env: &mut BTreeMap<String, String>,
    store: &Store,
    toolchain: Option<Digest>,
) -> Result<()> {
    if env.contains_key(DEFAULT_GFX) && !toolchain.map_or(Ok(false), |it| has_clang(store, it))? {
        env.remove(DEFAULT_GFX);
    }
    Ok(())
}

/// Whether a `bin` folder holds a file with `clang` in its name. Each toolchain is searched once,
/// breadth first, since programs lie near the top.
fn has_clang(store: &Store, toolchain: Digest) -> Result<bool> {
    static KNOWN: Mutex<BTreeMap<Digest, bool>> = Mutex::new(BTreeMap::new());
    let mut known = lock(&KNOWN);
    if let Some(answer) = known.get(&toolchain) {
        return Ok(*answer);
    }
    let mut folders = VecDeque::from([(false, toolchain)]);
    let mut is_found = false;
    while let Some((is_bin, folder)) = folders.pop_front().filter(|_| !is_found) {
        for (name, entry) in &store.directory(folder)?.entries {
            match entry {
                Entry::Dir(inner) => folders.push_back((name == "bin", *inner)),
                _ => is_found |= is_bin && name.contains("clang"),
            }
        }
    }
    known.insert(toolchain, is_found);
    Ok(is_found)
}

#[cfg(test)]
mod tests {
    use hbuild_core::{DigestFunction, TreeEditor};

    use super::*;

    #[test]
    fn only_a_toolchain_with_clang_keeps_the_list() {
        let folder = tempfile::tempdir().unwrap();
        let store = &Store::open(folder.path(), DigestFunction::Blake3).unwrap();
        let names_with = |program: Option<&str>| {
            let toolchain = program.map(|path| {
                let mut tree = TreeEditor::new(store);
                tree.insert(path, Entry::Symlink("elsewhere".to_owned())).unwrap();
                tree.finish().unwrap()
            });
            let mut env = ["CC", "HBUILD_GFX"].map(|name| (name.into(), "x".into())).into();
            drop_unused_targets(&mut env, store, toolchain).unwrap();
            Vec::from_iter(env.into_keys())
        };
        assert_eq!(names_with(Some("opt/rocm/bin/amdclang++")), ["CC", "HBUILD_GFX"]);
        for program in [Some("usr/bin/gcc"), Some("usr/lib/libclang.so"), None] {
            assert_eq!(names_with(program), ["CC"], "{program:?}");
        }
    }
}
