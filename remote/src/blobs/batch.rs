//! The calls that take many blobs at once.

use std::collections::{HashMap, HashSet};

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use hbuild_core::Digest;
use tonic::Code;

use super::{Blobs, Job, ZSTD_LEVEL};
use crate::connection::{Capabilities, Failure, Lane, Purpose, Request, SLACK};
use crate::messages::{self, DIGEST_SIZE, IDENTITY, ReadItem, UpdateItem, ZSTD, method};

/// More than the digest, status and framing of an item take.
const ITEM_OVERHEAD: u64 = 128;
/// What an answer may spend on each item's error message.
const ITEM_SLACK: usize = 256;
/// Several batches of this size overlap better than one larger one.
const USUAL_BYTES: u64 = 1 << 20;
const MOST_ITEMS: usize = 1000;
/// How many digests one `FindMissingBlobs` asks about.
const MOST_DIGESTS: usize = 4000;

/// A blob in memory.
pub struct Blob {
    pub digest: Digest,
    pub data: Vec<u8>,
}

/// How many bytes of a batch a blob takes.
pub fn cost(digest: Digest) -> u64 {
    digest.size.saturating_add(ITEM_OVERHEAD)
}

/// Whether a blob can travel in a batch.
pub fn fits(digest: Digest, capabilities: &Capabilities) -> bool {
    cost(digest) <= capabilities.batch
}

/// Groups `items` into batches, in order. An item that fits no batch is a group of its own.
pub fn group<T>(
    items: impl IntoIterator<Item = T>,
    digest: fn(&T) -> Digest,
    capabilities: Capabilities,
) -> impl Iterator<Item = Job<Vec<T>>> {
    let mut items = items.into_iter().peekable();
    let limit = capabilities.batch.min(USUAL_BYTES);
    std::iter::from_fn(move || {
        let cost = |item: &T| cost(digest(item));
        let mut input = vec![items.next()?];
        let mut size = cost(&input[0]);
        while input.len() < MOST_ITEMS
            && let Some(item) = items.next_if(|item| size + cost(item) <= limit)
        {
            size += cost(&item);
            input.push(item);
        }
        Some(Job { size, input })
    })
}

impl Blobs {
    /// Those of `blobs` that the server lacks, or has served damaged.
    pub(super) async fn find_wanted(&self, blobs: &[Digest]) -> Result<HashSet<Digest>, Failure> {
        let connection = &self.connection;
        let mut wanted: HashSet<_> =
            blobs.iter().copied().filter(|&blob| self.is_damaged(blob)).collect();
        let most = (connection.capabilities().batch as usize / DIGEST_SIZE).clamp(10, MOST_DIGESTS);
        for blobs in blobs.chunks(most) {
            let message = reapi::FindMissingBlobsRequest {
                instance_name: connection.instance(),
                blob_digests: blobs.iter().copied().map(messages::from_digest).collect(),
                digest_function: messages::from_function(connection.function()),
            };
            let request = Request {
                purpose: Purpose::Write,
                limit: blobs.len() * DIGEST_SIZE + SLACK,
                ..connection.request(method::FIND_MISSING, &message)
            };
            let asked: HashSet<_> = blobs.iter().collect();
            for item in messages::items(connection.ask(request).await?, 2) {
                let digest = messages::digest(item).ok_or_else(Failure::malformed)?;
                wanted.extend(asked.get(&digest).copied());
            }
        }
        Ok(wanted)
    }

    /// Sends one batch, and gives the blobs that the server took.
    pub(super) async fn write_batch(&self, blobs: Vec<Blob>) -> HashSet<Digest> {
        let connection = &self.connection;
        if blobs.is_empty() || !connection.is_writable() {
            return HashSet::new();
        }
        let mut sent: HashSet<_> = blobs.iter().map(|blob| blob.digest).collect();
        let (request, size) = self.outgoing.blocking(|| self.encode(blobs)).await;
        let Ok(answer) = connection.ask(request).await else { return HashSet::new() };
        connection.listener.uploaded(size);
        let taken = messages::items::<UpdateItem>(answer, 1).flatten().filter_map(|item| {
            let digest = sent.take(&messages::digest(item.digest)?)?;
            let Some(status) = messages::failure(item.status) else { return Some(digest) };
            connection.refused(&status, Purpose::Write);
            None
        });
        taken.inspect(|&digest| self.note_sent(digest)).collect()
    }

    /// The request for a batch, and the size of its payload.
    fn encode(&self, blobs: Vec<Blob>) -> (Request, u64) {
        let connection = &self.connection;
        let compress = connection.capabilities().zstd_batches;
        let mut zstd = compress.then(|| zstd::bulk::Compressor::new(ZSTD_LEVEL).ok()).flatten();
        let item = |Blob { digest, data: plain }| {
            let (data, compressor) = match zstd.as_mut().map(|zstd| zstd.compress(&plain)) {
                Some(Ok(compressed)) if compressed.len() < plain.len() => (compressed, ZSTD),
                _ => (plain, IDENTITY),
            };
            let digest = Some(messages::from_digest(digest));
            reapi::batch_update_blobs_request::Request { digest, data, compressor }
        };
        let message = reapi::BatchUpdateBlobsRequest {
            instance_name: connection.instance(),
            requests: blobs.into_iter().map(item).collect(),
            digest_function: messages::from_function(connection.function()),
        };
        let request = Request {
            purpose: Purpose::Write,
            limit: message.requests.len() * ITEM_SLACK + SLACK,
            ..connection.request(method::BATCH_UPDATE, &message)
        };
        (request, message.requests.iter().map(|item| item.data.len() as u64).sum())
    }

    /// Asks for one batch. [`Self::unpack`] takes the answer, which is empty after a failure.
    pub(super) async fn read_batch(&self, blobs: &[Digest]) -> Bytes {
        if blobs.is_empty() {
            return Bytes::new();
        }
        let connection = &self.connection;
        let capabilities = connection.capabilities();
        let compress = capabilities.zstd_batches || capabilities.zstd_streams;
        let message = reapi::BatchReadBlobsRequest {
            instance_name: connection.instance(),
            digests: blobs.iter().copied().map(messages::from_digest).collect(),
            acceptable_compressors: if compress { vec![IDENTITY, ZSTD] } else { Vec::new() },
            digest_function: messages::from_function(connection.function()),
        };
        let size: u64 = blobs.iter().map(|digest| digest.size).sum();
        let request = Request {
            lane: Lane::for_size(size),
            limit: size as usize + blobs.len() * ITEM_SLACK + SLACK,
            ..connection.request(method::BATCH_READ, &message)
        };
        connection.ask(request).await.unwrap_or_default()
    }

    /// The blobs in an answer that were asked for and match their digests.
    pub(super) fn unpack(&self, answer: Bytes, asked: &[Digest]) -> HashMap<Digest, Bytes> {
        let mut asked: HashSet<_> = asked.iter().copied().collect();
        let mut blobs = HashMap::new();
        let mut zstd = zstd::bulk::Decompressor::default();
        let mut payload = 0;
        for item in messages::items::<ReadItem>(answer, 1).flatten() {
            let Some(digest) = messages::digest(item.digest).and_then(|it| asked.take(&it)) else {
                continue;
            };
            payload += item.data.len() as u64;
            let data = match (messages::failure(item.status), item.compressor) {
                (Some(status), _) if status.code() != Code::DataLoss => {
                    self.connection.refused(&status, Purpose::Read);
                    continue;
                }
                (None, IDENTITY) => Some(item.data),
                (None, ZSTD) => {
                    let mut plain = Vec::with_capacity(digest.size as usize);
                    zstd.decompress_to_buffer(&item.data, &mut plain).ok().map(|_| plain.into())
                }
                _ => None,
            };
            match data.filter(|data| self.connection.function().hash(data) == digest) {
                Some(data) => _ = blobs.insert(digest, data),
                None => self.note_damaged(digest),
            }
        }
        self.connection.listener.downloaded(payload);
        blobs
    }
}
