//! Uploads a batch of results to the remote cache: their blobs, then the results, then their manifests.
//!
//! So a reader never finds something before what it leads to.

use std::collections::{BTreeMap, HashSet};

use hbuild_exec::threads::on_disk;
use hbuild_store::action::Command;
use hbuild_store::{Digest, Result, Store, reapi};
use prost::Message;

use super::upload_queue::Queued;
use super::{ActionCache, Remote, SecretKey, manifest, signed};

/// Entries for the cache, and the blobs that it must have first.
#[derive(Default)]
pub struct Upload {
    blobs: Vec<Digest>,
    results: Vec<(Digest, Vec<u8>)>,
}

/// Returns the results that the cache did not take.
pub async fn upload(cache: &ActionCache, remote: &Remote, batch: Vec<Queued>) -> Vec<Queued> {
    let mut sent = Vec::new();
    let mut uploads = Vec::new();
    for queued in batch {
        // What cannot be read here cannot be sent. A build that needs it finds that out for itself.
        if let Ok(Some(upload)) = prepare(cache, remote, queued).await {
            sent.push(queued);
            uploads.push(upload);
        }
    }
    let mut taken = remote.send(uploads).await;

    let mut manifests = BTreeMap::<_, Vec<_>>::new();
    for (position, queued) in sent.iter().enumerate().filter(|(position, _)| taken[*position]) {
        if let Some(entry) = queued.id.manifest {
            manifests.entry(entry.key).or_default().push((position, entry.paths));
        }
    }
    let mut uploads = Vec::new();
    for (key, members) in &manifests {
        let lists: Vec<_> = members.iter().map(|(_, paths)| *paths).collect();
        let mut upload = Upload::default();
        if let Some(result) = remote.extended_manifest(*key, &lists).await {
            let note =
                on_disk(|| Upload::of_note(&cache.store, &manifest::note(*key), result, lists));
            upload = note.await.unwrap_or_default();
        }
        uploads.push(upload);
    }
    for (members, is_taken) in manifests.values().zip(remote.send(uploads).await) {
        members.iter().for_each(|(position, _)| taken[*position] = is_taken);
    }

    let mut left = Vec::new();
    on_disk(|| {
        for (queued, is_taken) in sent.into_iter().zip(taken) {
            match is_taken {
                // Without this record it is merely offered again.
                true => _ = cache.store.index().put_sent(&remote.name, queued.id.key),
                false => left.push(queued),
            }
        }
    })
    .await;
    left
}

/// Gives nothing if the store no longer holds a result of its own for `id`.
async fn prepare(
    cache: &ActionCache,
    remote: &Remote,
    Queued { id, is_new, .. }: Queued,
) -> Result<Option<Upload>> {
    let store = &cache.store;
    // A step's row may have been replaced since, by a build that used another cache.
    let row = on_disk(|| cache.row(id.key)).await?;
    let Some((result, origin)) =
        row.filter(|(_, origin)| origin.is_local() && cache.trust.admits(origin))
    else {
        return Ok(None);
    };
    let secret = remote.signer.as_ref().filter(|_| origin.can_be_signed());
    let signer = secret.map(SecretKey::public);
    if !is_new && remote.client.result(signed::remote_key(store, id, signer)).await.is_some() {
        return Ok(Some(Upload::default()));
    }
    on_disk(|| {
        let Some(wrapped) = signed::wrap(store, id, &result, &origin, secret)? else {
            return Ok(None);
        };
        let mut upload = Upload { blobs: wrapped.blobs, results: Vec::new() };
        for signer in [None].into_iter().chain(signer.map(Some)) {
            let note = signed::note(id, signer);
            let action =
                note.map_or(Ok(id.key), |note| store.put_action(&note, store.empty_tree()))?;
            upload.add(store, action, wrapped.message.clone())?;
        }
        Ok(Some(upload))
    })
    .await
}

impl Upload {
    /// That of a `note` whose `result` names `blobs`.
    pub fn of_note(
        store: &Store,
        note: &Command,
        result: Vec<u8>,
        blobs: Vec<Digest>,
    ) -> Result<Self> {
        let mut upload = Self { blobs, results: Vec::new() };
        upload.add(store, store.put_action(note, store.empty_tree())?, result)?;
        Ok(upload)
    }

    /// The API asks for the action and its command beside a result.
    fn add(&mut self, store: &Store, action: Digest, result: Vec<u8>) -> Result<()> {
        let command =
            reapi::Action::decode(&store.read(action)?[..]).unwrap_or_default().command_digest;
        self.blobs.extend([action].into_iter().chain(reapi::digest(command)));
        self.results.push((action, result));
        Ok(())
    }
}

impl Remote {
    /// Tells for each upload whether the cache took all of it.
    pub(super) async fn send(&self, uploads: Vec<Upload>) -> Vec<bool> {
        let mut blobs: Vec<_> = uploads.iter().flat_map(|upload| upload.blobs.clone()).collect();
        blobs.sort_unstable();
        blobs.dedup();
        if blobs.is_empty() {
            return vec![true; uploads.len()];
        }
        let lacking: HashSet<_> =
            self.client.upload(&self.store, &blobs).await.into_iter().collect();
        let mut taken = Vec::new();
        let mut owners = Vec::new();
        let mut results = Vec::new();
        for (position, upload) in uploads.into_iter().enumerate() {
            taken.push(!upload.blobs.iter().any(|blob| lacking.contains(blob)));
            if taken[position] {
                owners.extend(upload.results.iter().map(|_| position));
                results.extend(upload.results);
            }
        }
        for (owner, is_taken) in owners.into_iter().zip(self.client.put_results(&results).await) {
            taken[owner] &= is_taken;
        }
        taken
    }
}
