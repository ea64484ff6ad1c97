//! Decides whether there is a hit for a nested step, whose inputs are not known beforehand.
//!
//! The step's manifest holds the lists of paths that its command has used. Each list is only a guess at
//! the input tree, and so at the key. A result that is found under such a key counts only if its own
//! list gives the same tree. So manifests need no signature: a wrong one costs a lookup.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hbuild_exec::events::Status;
use hbuild_exec::observed::{ObservedInputs, Overlay, Trace, View};
use hbuild_exec::threads::on_disk;
use hbuild_store::action::{ActionResult, Command, ManifestEntry, ResultId, UploadPolicy};
use hbuild_store::index::MANIFEST_ENTRIES;
use hbuild_store::{Digest, Entry, Result, reapi};
use prost::Message;

use super::{ActionCache, CachedResult, Need, Query, Remote, Source, Verdict, note_on};

/// The output in which a result keeps its list of paths. No step can write there.
pub const PATHS: &str = "/.hbuild/paths";

/// Looks in one place for a result of `command` that holds for the caller's files as they are now.
pub async fn find_observed(
    cache: &ActionCache,
    command: &Command,
    manifest: Digest,
    view: &Arc<View>,
    overlay: &Arc<Overlay>,
    source: Source,
) -> Result<Option<CachedResult>> {
    let store = cache.store();
    let lists = match (source, &cache.remote) {
        (Source::Index, _) => on_disk(|| store.index().manifest(manifest)).await?,
        (Source::Remote, Some(remote)) => {
            let lists = remote.manifest(manifest).await;
            remote.fetch_messages(&lists).await?;
            lists
        }
        (Source::Remote, None) => Vec::new(),
    };
    if lists.is_empty() {
        return Ok(None);
    }
    let inputs =
        on_disk(|| ObservedInputs::new(view.clone(), overlay.clone(), &command.cwd)).await?;
    let mut replays = Replays { inputs, traces: HashMap::new() };
    let mut tried = HashSet::new();
    for list in lists {
        let Some(tree) =
            on_disk(|| replays.tree_for(list)).await?.filter(|tree| tried.insert(*tree))
        else {
            continue;
        };
        let id = ResultId {
            key: command.key(store.function(), tree),
            upload: UploadPolicy::Whole,
            manifest: None,
        };
        let check =
            &mut |result: &ActionResult, _| replays.fits(result, tree).map(Verdict::plausible_if);
        let query = Query { id, cwd: &command.cwd, need: Need::Files, check };
        let Some(mut hit) = cache.find(query, source).await? else { continue };
        let own_list = hit.result.outputs.remove(PATHS).and_then(|paths| paths.digest());
        hit.id.manifest = own_list.map(|paths| ManifestEntry { key: manifest, paths });
        hit.trace = own_list.and_then(|list| replays.traces.remove(&list));
        if let (Status::RemoteCached, Some(entry)) = (hit.status, hit.id.manifest) {
            on_disk(|| {
                store.put_action(command, tree).and_then(|_| store.index().add_to_manifest(entry))
            })
            .await?;
        }
        return Ok(Some(hit));
    }
    Ok(None)
}

/// One look at the caller's files, and what each list of paths has found in it.
struct Replays {
    inputs: ObservedInputs,
    traces: HashMap<Digest, Trace>,
}

impl Replays {
    /// Whether `result` is one that the step could give on the input tree `tree`.
    fn fits(&mut self, result: &ActionResult, tree: Digest) -> Result<bool> {
        let Some(Entry::File { digest: own_list, .. }) = result.outputs.get(PATHS) else {
            return Ok(false);
        };
        let is_possible =
            |(at, entry): (&String, &Entry)| at == PATHS || self.inputs.view.can_hold(at, entry);
        Ok(result.outputs.iter().all(is_possible) && self.tree_for(*own_list)? == Some(tree))
    }

    fn tree_for(&mut self, list: Digest) -> Result<Option<Digest>> {
        if !self.traces.contains_key(&list) {
            self.traces.extend(self.inputs.replay(list)?.map(|trace| (list, trace)));
        }
        Ok(self.traces.get(&list).map(|trace| trace.tree))
    }
}

/// The note whose outputs are the lists of the manifest `key`, the latest first.
pub fn note(key: Digest) -> Command {
    note_on(key, &["paths"])
}

impl Remote {
    async fn manifest(&self, key: Digest) -> Vec<Digest> {
        let message = self.note(&note(key)).await.unwrap_or_default();
        let files = reapi::ActionResult::decode(&message[..]).unwrap_or_default().output_files;
        files
            .into_iter()
            .filter_map(|file| reapi::digest(file.digest))
            .take(MANIFEST_ENTRIES)
            .collect()
    }

    /// The result that adds `new` to the cache's manifest `key`, unless that has them.
    pub(super) async fn extended_manifest(&self, key: Digest, new: &[Digest]) -> Option<Vec<u8>> {
        let old = self.manifest(key).await;
        let mut lists: Vec<_> = new.iter().filter(|list| !old.contains(list)).collect();
        lists.sort();
        lists.dedup();
        if lists.is_empty() {
            return None;
        }
        let file = |(number, list): (usize, &Digest)| reapi::OutputFile {
            path: format!("{number:02}"),
            digest: Some((*list).into()),
            ..Default::default()
        };
        let output_files =
            lists.into_iter().chain(&old).take(MANIFEST_ENTRIES).enumerate().map(file).collect();
        Some(reapi::ActionResult { output_files, ..Default::default() }.encode_to_vec())
    }
}
