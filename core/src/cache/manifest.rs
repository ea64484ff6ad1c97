//! Decides whether there is a hit for a step by its observed inputs, which are not known beforehand.
//!
//! The step's manifest holds the lists of paths that its command has used. Each list is only a guess at
//! the input tree, and so at the key. A result that is found under such a key counts only if its own
//! list gives the same tree. So manifests need no signature: a wrong one costs a lookup.

use std::collections::{HashMap, HashSet};

use hbuild_exec::events::Status;
use hbuild_exec::observed::{Replay, Trace};
use hbuild_exec::threads::on_disk;
use hbuild_store::action::{ActionResult, Command, ManifestEntry, ResultId, UploadPolicy};
use hbuild_store::index::MANIFEST_ENTRIES;
use hbuild_store::{Digest, Entry, Result, reapi};
use prost::Message;

use super::{ActionCache, CachedResult, Lineage, Need, Query, Remote, Source, Verdict, note_on};

/// The output in which a result keeps its list of paths. No step can write there.
const PATHS: &str = "/.hbuild/paths";

/// A command whose results are kept under the inputs that it was seen to read.
pub struct Observed {
    /// The command as it goes into those keys.
    pub command: Command,
    /// The key of its manifest.
    pub manifest: Digest,
}

/// Says whether a result, with what its step read, is one that is looked for. It may block.
pub type Fits<'a> = dyn Fn(&ActionResult, &Trace) -> Result<bool> + Sync + 'a;

impl ActionCache {
    /// The lists of paths in the manifest `key`, as one place has it.
    pub(crate) async fn manifest(&self, key: Digest, source: Source) -> Result<Vec<Digest>> {
        match (source, &self.remote) {
            (Source::Index, _) => on_disk(|| self.store.index().manifest(key)).await,
            (Source::Remote, Some(remote)) => {
                let lists = remote.manifest(key).await;
                remote.fetch_messages(&lists).await?;
                Ok(lists)
            }
            (Source::Remote, None) => Ok(Vec::new()),
        }
    }

    /// Looks in one place for a result that one of `lists` leads to, and that holds for `files`.
    pub(crate) async fn find_observed(
        &self,
        Observed { command, manifest }: &Observed,
        lists: Vec<Digest>,
        files: Box<dyn Replay>,
        need: Need,
        fits: &Fits<'_>,
        source: Source,
    ) -> Result<Option<CachedResult>> {
        let store = self.store();
        let mut replays = Replays { files, traces: HashMap::new() };
        let mut tried = HashSet::new();
        for list in lists {
            let tree = on_disk(|| replays.trace(list).map(|it| it.map(|it| it.tree.root))).await?;
            let Some(tree) = tree.filter(|tree| tried.insert(*tree)) else { continue };
            let key = command.key(store.function(), tree);
            let id = ResultId { key, upload: UploadPolicy::Whole, manifest: None };
            let check = &mut |result: &ActionResult, _| {
                let Some(Entry::File { digest: own_list, .. }) = result.outputs.get(PATHS) else {
                    return Ok(Verdict::Wrong);
                };
                match replays.trace(*own_list)?.filter(|own| own.tree.root == tree) {
                    Some(own) => fits(result, own).map(Verdict::plausible_if),
                    None => Ok(Verdict::Wrong),
                }
            };
            let query = Query { id, cwd: &command.cwd, need, check };
            let Some(mut hit) = self.find(query, source).await? else { continue };
            let own_list = hit.result.outputs.remove(PATHS).and_then(|paths| paths.digest());
            hit.id.manifest = own_list.map(|paths| ManifestEntry { key: *manifest, paths });
            hit.trace = own_list.and_then(|list| replays.traces.remove(&list));
            if let (Status::RemoteCached, Some(entry), Some(trace)) =
                (hit.status, hit.id.manifest, &hit.trace)
            {
                on_disk(|| {
                    trace.tree.save(store)?;
                    store.put_action(command, tree)?;
                    store.index().add_to_manifest(entry)
                })
                .await?;
            }
            return Ok(Some(hit));
        }
        Ok(None)
    }

    /// Records the result of a step that has just run and read `trace`, and gives its name.
    pub(crate) fn record_observed(
        &self,
        Observed { command, manifest }: &Observed,
        trace: &Trace,
        result: &ActionResult,
        lineage: &Lineage,
    ) -> Result<ResultId> {
        let id = ResultId {
            key: self.store.put_action(command, trace.tree.root)?,
            upload: UploadPolicy::Whole,
            manifest: Some(ManifestEntry { key: *manifest, paths: trace.list }),
        };
        let mut whole = result.clone();
        whole.outputs.insert(PATHS.to_owned(), Entry::file(trace.list, false));
        self.record(id, &command.cwd, &whole, lineage).map(|()| id)
    }
}

/// One look at a step's files, and what each list of paths has found in it.
struct Replays {
    files: Box<dyn Replay>,
    traces: HashMap<Digest, Trace>,
}

impl Replays {
    fn trace(&mut self, list: Digest) -> Result<Option<&Trace>> {
        if !self.traces.contains_key(&list) {
            self.traces.extend(self.files.replay(list)?.map(|trace| (list, trace)));
        }
        Ok(self.traces.get(&list))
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
