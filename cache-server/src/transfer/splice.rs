//! Making a blob of blobs that are already stored. They are read and hashed first.

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tonic::{Result, Status};

use crate::cache::Cache;
use crate::digest::{Digest, Scope};
use crate::store::codec::{MAX_PIECE, MIN_CHUNK};
use crate::store::{Blob, Form, Piece, Store, present};

/// The limit is enough for the smallest content-defined chunks, and for a client with smaller ones.
pub fn check_chunk_count(blob: Digest, count: usize) -> Result<()> {
    let limit = (blob.size as usize / MIN_CHUNK + 1).max(1 << 16);
    if count > limit {
        return Err(Status::invalid_argument(format!("{blob} can have at most {limit} chunks")));
    }
    Ok(())
}

pub async fn splice(
    cache: &Arc<Cache>,
    scope: Scope,
    blob: Digest,
    chunks: Vec<Digest>,
) -> Result<()> {
    cache.check_size(blob.size)?;
    let total = chunks.iter().fold(0, |sum: u64, chunk| sum.saturating_add(chunk.size));
    if total != blob.size {
        let message = format!("the chunks of {blob} add up to {total} bytes");
        return Err(Status::invalid_argument(message));
    }
    let _permit = cache.permits.stream(blob.size).await;
    let key = scope.key_of(blob);
    for chunk in chunks.iter().filter(|chunk| chunk.size > MAX_PIECE as u64) {
        super::rechunk(cache, scope.key_of(*chunk)).await?;
    }
    let pieces = cache.run(move |store| flatten(store, scope, blob, &chunks)).await?;
    if blob.size <= MAX_PIECE as u64 {
        let job = cache.run(move |store| {
            let data = present(store.read(&Blob { key, size: total, form: Form::Chunks(pieces) }))?;
            let data = data.ok_or_else(lost)?;
            blob.verify(blob.function.digest(&data))?;
            store.put(blob.function, vec![Piece { key, data, frame: None }])
        });
        return job.await;
    }

    let load = |at: usize| {
        let key = scope.key_of(pieces[at]);
        cache.run(move |store| {
            present(store.load(&key))?.map(|piece| piece.into_plain()).transpose()
        })
    };
    let ahead = if cache.store.is_remote() { 8 } else { 2 };
    let mut contents = stream::iter(0..pieces.len()).map(load).buffered(ahead);
    let mut hasher = Some(blob.function.hasher());
    // Reading goes on past a loss, so that the client learns of every damaged chunk at once.
    while let Some(data) = contents.next().await {
        let Some((mut current, data)) = hasher.take().zip(data?) else { continue };
        let job = cache.run(move |_| {
            current.update(&data);
            Ok(current)
        });
        hasher = Some(job.await?);
    }
    drop(contents);
    blob.verify(hasher.ok_or_else(lost)?.finish(total))?;
    cache
        .run(move |store| store.put_list(&Blob { key, size: total, form: Form::Chunks(pieces) }))
        .await
}

fn lost() -> Status {
    Status::not_found("a chunk is no longer in the cache")
}

/// Replaces each chunk that is itself chunked by its pieces, so that lists never nest.
fn flatten(store: &Store, scope: Scope, blob: Digest, chunks: &[Digest]) -> Result<Vec<Digest>> {
    let mut lookup = store.lookup();
    let mut pieces = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        match lookup.require(scope, *chunk)?.form {
            Form::Whole(_) => pieces.push(*chunk),
            Form::Chunks(inner) => pieces.extend(inner),
            Form::Slices(_) => return Err(Status::aborted(format!("{chunk} was just replaced"))),
        }
        check_chunk_count(blob, pieces.len())?;
    }
    Ok(pieces)
}
