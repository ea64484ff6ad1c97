//! Many small blobs in one call. Each succeeds or fails by itself.

use std::sync::Arc;

use bazel_remote_apis::google::rpc;
use bytes::Bytes;
use tonic::{Result, Status};

use super::MAX_BATCH_BYTES;
use super::reapi::compressor::Value as Compressor;
use super::reapi::{
    self, batch_read_blobs_response, batch_update_blobs_request, batch_update_blobs_response,
};
use crate::cache::Cache;
use crate::digest::{Digest, Function, Scope};
use crate::permits::Permit;
use crate::store::{Form, Lookup, Piece, codec};

/// How much unpacked data is gathered before it is stored.
const GROUP_BYTES: usize = 1 << 20;
/// Compression lets a batch hold more than its own size, but not without bound.
const MAX_UNPACKED_BYTES: u64 = 64 * MAX_BATCH_BYTES;

type Update = batch_update_blobs_request::Request;

pub async fn update(
    cache: &Arc<Cache>,
    scope: Scope,
    function: Function,
    updates: Vec<Update>,
) -> Result<Vec<batch_update_blobs_response::Response>> {
    super::check_count(updates.len())?;
    let sent = total(updates.iter().map(|update| update.data.len() as u64), MAX_BATCH_BYTES)?;
    let packed = updates.iter().filter(|update| update.compressor != 0);
    let sizes = packed.filter_map(|update| u64::try_from(update.digest.as_ref()?.size_bytes).ok());
    total(sizes.filter(|size| *size <= MAX_BATCH_BYTES), MAX_UNPACKED_BYTES)?;
    cache.metrics.received_bytes.inc_by(sent);

    let shared = cache.clone();
    let job = cache.run(move |store| {
        let count = updates.len();
        let mut responses = Vec::with_capacity(count);
        let mut group = Vec::new();
        let mut members = Vec::new();
        let mut bytes = 0;
        for (at, mut update) in updates.into_iter().enumerate() {
            let digest = update.digest.take();
            let piece = verify(&shared, scope, function, digest.as_ref(), update);
            responses
                .push(batch_update_blobs_response::Response { digest, status: status(&piece) });
            if let Ok(piece) = piece {
                bytes += piece.data.len() + 256;
                group.push(piece);
                members.push(at);
            }
            // Under a small quota, a group is no larger than the largest blob.
            if bytes >= GROUP_BYTES.min(shared.limits.max_blob_size as usize / 16)
                || at + 1 == count
            {
                let stored = store.put(function, std::mem::take(&mut group));
                members.drain(..).for_each(|at| responses[at].status = status(&stored));
                bytes = 0;
            }
        }
        Ok(responses)
    });
    job.await
}

fn verify(
    cache: &Cache,
    scope: Scope,
    function: Function,
    digest: Option<&reapi::Digest>,
    update: Update,
) -> Result<Piece> {
    let digest = Digest::from_proto(function, digest)?;
    cache.check_size(digest.size)?;
    total([digest.size], MAX_BATCH_BYTES)?;
    let sent = Bytes::from(update.data);
    let (data, frame) = match Compressor::try_from(update.compressor) {
        Ok(Compressor::Identity) => (sent, None),
        Ok(Compressor::Zstd) => (codec::decompress(&sent, digest.size)?, Some(sent)),
        _ => return Err(Status::invalid_argument("the only compressor is zstd")),
    };
    digest.verify(function.digest(&data))?;
    Ok(Piece { key: scope.key_of(digest), data, frame })
}

/// Hold the permit until the responses are sent.
pub async fn read(
    cache: &Arc<Cache>,
    scope: Scope,
    digests: Vec<Digest>,
    zstd: bool,
) -> Result<(Vec<batch_read_blobs_response::Response>, Permit)> {
    let size = total(digests.iter().map(|digest| digest.size), MAX_BATCH_BYTES)?;
    let permit = cache.permits.buffer(size).await;
    let metrics = cache.metrics.clone();
    let job = cache.run(move |store| {
        let mut lookup = store.lookup();
        lookup.prefetch_contents(scope, &digests)?;
        let respond = |digest: Digest| {
            let found = read_one(&mut lookup, scope, digest, zstd);
            if found.is_ok() { &metrics.blob_hits } else { &metrics.blob_misses }.inc();
            let status = status(&found);
            let (data, compressor) = found.unwrap_or_default();
            metrics.sent_bytes.inc_by(data.len() as u64);
            batch_read_blobs_response::Response {
                digest: Some(digest.to_proto()),
                data: data.into(),
                compressor: compressor.into(),
                status,
            }
        };
        Ok(digests.into_iter().map(respond).collect())
    });
    Ok((job.await?, permit))
}

fn read_one(
    lookup: &mut Lookup,
    scope: Scope,
    digest: Digest,
    zstd: bool,
) -> Result<(Bytes, Compressor)> {
    let blob = lookup.require(scope, digest)?;
    let piece = match blob.form {
        Form::Whole(entry) => lookup.load(&blob.key, entry)?,
        _ if zstd => codec::Packed::new(lookup.store.read(&blob)?, None),
        _ => codec::Packed::plain(lookup.store.read(&blob)?),
    };
    if !zstd {
        return Ok((piece.into_plain()?, Compressor::Identity));
    }
    Ok((piece.bytes, if piece.compressed { Compressor::Zstd } else { Compressor::Identity }))
}

fn total(sizes: impl IntoIterator<Item = u64>, limit: u64) -> Result<u64> {
    let total = sizes.into_iter().fold(0, u64::saturating_add);
    if total > limit {
        return Err(Status::invalid_argument(format!(
            "{total} bytes are over a batch's limit of {limit}; send less, or use ByteStream"
        )));
    }
    Ok(total)
}

fn status<T>(outcome: &Result<T>) -> Option<rpc::Status> {
    Some(outcome.as_ref().err().map_or_else(rpc::Status::default, |status| rpc::Status {
        code: status.code().into(),
        message: status.message().into(),
        details: Vec::new(),
    }))
}
