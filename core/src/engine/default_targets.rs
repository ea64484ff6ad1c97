//! Keeps the list of `--gfx` out of the keys of actions that could make no use of it.
//!
//! The rules give every command the list, for calls of Clang that name no target. Without Clang in
//! the toolchain there are no such calls, and a new list must not make the action run again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use crate::store::lock;
use crate::{Digest, Entry, Result, Store};

/// The variable that holds the list, with commas between the targets.
pub const DEFAULT_GFX: &str = "HBUILD_GFX";

/// Takes the list out of `env`, unless `toolchain` has Clang.
pub fn drop_if_unused(
    env: &mut BTreeMap<String, String>,
    store: &Store,
    toolchain: Option<Digest>,
) -> Result<()> {
    if env.contains_key(DEFAULT_GFX) && !toolchain.map_or(Ok(false), |it| has_clang(store, it))? {
        env.remove(DEFAULT_GFX);
    }
    Ok(())
}

/// Each toolchain is searched once, from the top down, since programs lie near the top.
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
