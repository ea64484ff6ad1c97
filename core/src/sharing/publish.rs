//! Sends a batch of results to the remote cache: their blobs, then the results, then their hints.
//!
//! So a reader never finds something before what it leads to.

use std::collections::{BTreeMap, HashSet};

use prost::Message;

use super::outbox::Letter;
use super::{Filing, Remote, SecretKey, envelope, hints};
use crate::{Digest, Result, Store, reapi};

/// What one letter puts in the cache.
#[derive(Default)]
struct Parcel {
    blobs: Vec<Digest>,
    results: Vec<(Digest, Vec<u8>)>,
}

/// Returns the letters that the cache did not take.
pub fn publish(store: &Store, remote: &Remote, letters: Vec<Letter>) -> Vec<Letter> {
    // What cannot be read here cannot be sent. A build that needs it finds that out for itself.
    let (letters, parcels): (Vec<_>, Vec<_>) = letters
        .into_iter()
        .filter_map(|letter| Some((letter, pack(store, remote, &letter).ok()??)))
        .unzip();
    let mut taken = deliver(store, remote, parcels);

    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (position, letter) in letters.iter().enumerate().filter(|(position, _)| taken[*position]) {
        if let Some(hint) = letter.filing.hint {
            families.entry(hint.family).or_default().push((position, hint.paths));
        }
    }
    let parcels = families.iter().map(|(family, members)| {
        let lists: Vec<_> = members.iter().map(|(_, paths)| *paths).collect();
        pack_hints(store, remote, *family, &lists).unwrap_or_default()
    });
    for (members, is_taken) in families.values().zip(deliver(store, remote, parcels.collect())) {
        members.iter().for_each(|(position, _)| taken[*position] = is_taken);
    }

    let mut left = Vec::new();
    for (letter, is_taken) in letters.into_iter().zip(taken) {
        if is_taken {
            // Without this record it is merely offered again.
            let _ = store.index().put_sent(&remote.name, letter.filing.key);
        } else {
            left.push(letter);
        }
    }
    left
}

/// Gives nothing if the store no longer holds a result of its own for the letter.
fn pack(store: &Store, remote: &Remote, letter: &Letter) -> Result<Option<Parcel>> {
    let Filing { key, sharing, .. } = letter.filing;
    store.use_result(key);
    let stored = store.index().result(store.function(), key)?;
    // A step's row may have been replaced since, by a build that used another cache.
    let stored = stored.filter(|(_, origin)| origin.is_local() && store.trust.admits(origin));
    let Some((result, origin)) = stored else {
        return Ok(None);
    };
    let secret = remote.signer.as_ref().filter(|_| origin.can_be_signed());
    let signer = secret.map(SecretKey::public);
    if !letter.is_new
        && remote.cache.result(envelope::key_of_place(store, key, sharing, signer)).is_some()
    {
        return Ok(Some(Parcel::default()));
    }

    let Some(envelope) = envelope::seal(store, (key, sharing), (&result, &origin), secret)? else {
        return Ok(None);
    };
    let mut parcel = Parcel { blobs: envelope.blobs, results: Vec::new() };
    for signer in [None].into_iter().chain(signer.map(Some)) {
        let note = envelope::place(key, sharing, signer);
        let action = note.map_or(Ok(key), |note| note.save(store, store.empty_tree()))?;
        parcel.add(store, action, envelope.message.clone())?;
    }
    Ok(Some(parcel))
}

fn pack_hints(store: &Store, remote: &Remote, family: Digest, lists: &[Digest]) -> Result<Parcel> {
    let mut parcel = Parcel::default();
    if let Some(message) = hints::extended(store, &*remote.cache, family, lists) {
        parcel.blobs.extend(lists);
        parcel.add(store, hints::place(family).save(store, store.empty_tree())?, message)?;
    }
    Ok(parcel)
}

impl Parcel {
    /// The API asks for the action and its command beside a result.
    fn add(&mut self, store: &Store, action: Digest, result: Vec<u8>) -> Result<()> {
        let command = reapi::Action::decode(&store.read(action)?[..])
            .ok()
            .and_then(|action| action.command_digest);
        self.blobs.extend([action].into_iter().chain(reapi::digest(command)));
        self.results.push((action, result));
        Ok(())
    }
}

/// Tells for each parcel whether the cache took all of it.
fn deliver(store: &Store, remote: &Remote, parcels: Vec<Parcel>) -> Vec<bool> {
    let mut blobs: Vec<_> =
        parcels.iter().flat_map(|parcel| parcel.blobs.iter().copied()).collect();
    blobs.sort_unstable();
    blobs.dedup();
    if blobs.is_empty() {
        return vec![true; parcels.len()];
    }
    let lacking: HashSet<_> = remote.cache.upload(store, &blobs).into_iter().collect();
    let mut taken: Vec<_> = parcels
        .iter()
        .map(|parcel| !parcel.blobs.iter().any(|blob| lacking.contains(blob)))
        .collect();

    let (owners, results): (Vec<_>, Vec<_>) = (parcels.into_iter().enumerate())
        .filter(|(position, _)| taken[*position])
        .flat_map(|(position, parcel)| {
            parcel.results.into_iter().map(move |result| (position, result))
        })
        .unzip();
    for (owner, is_taken) in owners.into_iter().zip(remote.cache.put_results(&results)) {
        taken[owner] &= is_taken;
    }
    taken
}
