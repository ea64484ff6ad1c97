//! Snapshots of an action's writable folders, for remote workers, which cannot see them.
//!
//! A snapshot is only a guess at what a step will read. A wrong one costs a second run, and never a wrong result.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hbuild_store::tree::{MAX_DEPTH, path};
use hbuild_store::{Digest, Entry, Result, TreeEditor};

use super::view::{Live, View};
use crate::threads::blocking;

/// A snapshot leaves out larger files, and stops at these totals.
const LARGEST_FILE: u64 = 16 << 20;
const MOST_BYTES: u64 = 512 << 20;
const MOST_ENTRIES: usize = 100_000;
/// A snapshot serves for this many times as long as it took, which bounds the share of all of them.
const LIFE: u32 = 50;

pub(super) struct Snapshot {
    tree: Digest,
    begun: Instant,
    took: Duration,
}

impl View {
    /// A snapshot that is fresh enough, and was not begun before `since`.
    pub async fn snapshot(self: &Arc<Self>, since: Option<Instant>) -> Result<Digest> {
        let asked = Instant::now();
        let mut latest = self.snapshot.lock().await;
        let serves = |it: &&Snapshot| Some(it.begun) >= since && asked < it.begun + it.took * LIFE;
        if let Some(snapshot) = latest.as_ref().filter(serves) {
            return Ok(snapshot.tree);
        }
        let view = self.clone();
        let begun = Instant::now();
        let tree = blocking(move || take(&view)).await?;
        *latest = Some(Snapshot { tree, begun, took: begun.elapsed() });
        Ok(tree)
    }
}

fn take(view: &View) -> Result<Digest> {
    let mut tree = TreeEditor::new(&view.store);
    let mut pending = view.exec_root.writable.clone();
    let mut entries = 0;
    let mut bytes = 0;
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
                names.retain(|name| !view.tools.is_seldom_read(name));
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
