//! Guesses what a job will read of its caller's writable folders, which a worker cannot see.
//!
//! A wrong guess costs a second run, and never a wrong result.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::inputs::Inputs;
use super::paths::Paths;
use super::view::Live;
use super::{Interceptor, View};
use crate::action::Command;
use crate::engine::blocking;
use crate::tree::{MAX_DEPTH, path};
use crate::{Digest, Entry, Result, TreeEditor, text};

/// A snapshot leaves out larger files, and stops at these totals.
const LARGEST_FILE: u64 = 16 << 20;
const MOST_BYTES: u64 = 512 << 20;
const MOST_ENTRIES: usize = 100_000;
/// A snapshot serves for this many times as long as it took, which bounds the share of all of them.
const LIFE: u32 = 50;

/// The latest snapshot of an action's writable folders.
#[derive(Default)]
pub struct Snapshots(tokio::sync::Mutex<Option<Snapshot>>);

struct Snapshot {
    tree: Digest,
    begun: Instant,
    took: Duration,
}

impl Snapshots {
    /// One that is fresh enough, and was not begun before `since`.
    pub async fn get(
        &self,
        view: &Arc<View>,
        interceptor: &Arc<dyn Interceptor>,
        since: Option<Instant>,
    ) -> Result<Digest> {
        let (asked, mut latest) = (Instant::now(), self.0.lock().await);
        let serves = |it: &&Snapshot| Some(it.begun) >= since && asked < it.begun + it.took * LIFE;
        if let Some(snapshot) = latest.as_ref().filter(serves) {
            return Ok(snapshot.tree);
        }
        let (view, interceptor, begun) = (view.clone(), interceptor.clone(), Instant::now());
        let tree = blocking(move || take(&view, &*interceptor)).await?;
        *latest = Some(Snapshot { tree, begun, took: begun.elapsed() });
        Ok(tree)
    }
}

fn take(view: &View, interceptor: &dyn Interceptor) -> Result<Digest> {
    let (mut tree, mut pending) = (TreeEditor::new(&view.store), view.site.writable.clone());
    let (mut entries, mut bytes) = (0, 0);
    while let Some(at) = pending.pop().filter(|_| entries < MOST_ENTRIES && bytes < MOST_BYTES) {
        // The outer build goes on, so anything may be gone by now.
        let Ok(Ok(found)) = view.live.locate(&at).map(|found| found.metadata()) else { continue };
        let is_program = found.mode() & 0o100 != 0;
        if found.is_file() && (found.len() > LARGEST_FILE || is_program) {
            continue;
        }
        match view.look(&at)? {
            Live::Found(Entry::Dir(_)) if path::components(&at).count() < MAX_DEPTH - 1 => {
                tree.make_folder(&at)?;
                let mut names = view.list(&at).unwrap_or_default();
                names.retain(|name| !interceptor.is_seldom_read(name));
                names.sort_unstable();
                pending.extend(names.iter().map(|name| path::join(&at, name)));
            }
            Live::Found(Entry::Dir(_)) | Live::Missing | Live::Other => {}
            Live::Found(entry) => {
                bytes += found.len();
                tree.insert(&at, entry)?;
            }
        }
        entries += 1;
    }
    tree.finish()
}

/// What is now at the paths that `command` names, and at those that it asked about when it last ran.
pub fn known(
    mut inputs: Inputs,
    command: &Command,
    family: Digest,
) -> Result<BTreeMap<String, Option<Entry>>> {
    let store = inputs.view.store.clone();
    if let Some(paths) =
        store.index().hints(family)?.first().and_then(|it| Paths::load(&store, *it))
    {
        inputs.found_for(&paths)?;
    }
    let mut args = command.args.clone();
    for file in command.args.iter().filter_map(|arg| arg.strip_prefix('@')) {
        if let Some((_, Entry::File { digest, .. })) =
            inputs.find(&path::join(&command.cwd, file))?.found
            && digest.size <= LARGEST_FILE
        {
            args.extend(text::from_bytes(&store.read(digest)?).lines().map(str::to_owned));
        }
    }
    let parts = args.iter().flat_map(|arg| arg.split([' ', '"', '\'', '=', ',', '@']));
    // A path can follow a short option with nothing between them, as in `-Iinclude`.
    let words =
        parts.filter_map(|part| if part.starts_with('-') { part.get(2..) } else { Some(part) });
    for word in words.chain(args.iter().map(String::as_str)).chain(["."]) {
        if !word.starts_with('-') && !word.contains('\0') {
            inputs.find(&path::join(&command.cwd, word))?;
        }
    }
    Ok(inputs.into_known())
}
