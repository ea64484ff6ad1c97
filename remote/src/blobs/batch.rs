//! The calls that take many blobs at once.

use std::collections::{HashMap, HashSet};

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use hbuild_core::Digest;
use tonic::Code;

use super::{Blobs, ZSTD_LEVEL};
use crate::backoff::Backoff;
use crate::connection::{Capabilities, Failure, Lane, Purpose, Request, SLACK};
use crate::limit::Job;
use crate::messages::{
    self, DIGEST_SIZE, IDENTITY, ItemStatus, ReadItem, UpdateItem, ZSTD, method,
};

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

/// Those of `asked` that the server, in its `answer` to a read, had no resources for.
fn put_off_in(answer: &Bytes, asked: &[Digest]) -> Vec<Digest> {
    let is_exhausted = |status: &ItemStatus| status.code == Code::ResourceExhausted as i32;
    let items = messages::items::<ReadItem>(answer.clone(), 1).flatten();
    let put_off: HashSet<_> = items
        .filter(|item| item.status.as_ref().is_some_and(is_exhausted))
        .filter_map(|item| messages::digest(item.digest))
        .collect();
    asked.iter().copied().filter(|blob| put_off.contains(blob)).collect()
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
        let mut message = self.outgoing.blocking(|| self.compress(blobs)).await;
        let mut taken = HashSet::new();
        let mut backoff = Backoff::default();
        loop {
            let request = Request {
                purpose: Purpose::Write,
                limit: message.requests.len() * ITEM_SLACK + SLACK,
                ..connection.request(method::BATCH_UPDATE, &message)
            };
            let Ok(answer) = connection.ask(request).await else { return taken };
            let items = message.requests.iter();
            connection.listener.uploaded(items.clone().map(|item| item.data.len() as u64).sum());
            let mut sent: HashSet<_> =
                items.filter_map(|item| messages::digest(item.digest.clone())).collect();
            let mut put_off = HashMap::new();
            for item in messages::items::<UpdateItem>(answer, 1).flatten() {
                let Some(digest) = messages::digest(item.digest).and_then(|it| sent.take(&it))
                else {
                    continue;
                };
                match messages::failure(item.status) {
                    None => {
                        self.note_sent(digest);
                        taken.insert(digest);
                    }
                    Some(status) if status.code() == Code::ResourceExhausted => {
                        put_off.insert(digest, status);
                    }
                    Some(status) => connection.refused(&status, Purpose::Write),
                }
            }
            message.requests.retain(|item| {
                messages::digest(item.digest.clone()).is_some_and(|it| put_off.contains_key(&it))
            });
            let Some(status) = put_off.into_values().next() else { return taken };
            if !backoff.wait(&connection.patience, None).await {
                connection.refused(&status, Purpose::Write);
                return taken;
            }
        }
    }

    /// The request for a batch.
    fn compress(&self, blobs: Vec<Blob>) -> reapi::BatchUpdateBlobsRequest {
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
        reapi::BatchUpdateBlobsRequest {
            instance_name: connection.instance(),
            requests: blobs.into_iter().map(item).collect(),
            digest_function: messages::from_function(connection.function()),
        }
    }

    /// Asks for one batch, and again for the items that the server had no resources for.
    /// [`Self::unpack`] takes the answer, which is empty after a failure.
    pub(super) async fn read_batch(&self, blobs: &[Digest]) -> Bytes {
        let mut answer = self.read_batch_once(blobs).await;
        let mut put_off = put_off_in(&answer, blobs);
        let mut backoff = Backoff::default();
        while !put_off.is_empty() && backoff.wait(&self.connection.patience, None).await {
            let later = self.read_batch_once(&put_off).await;
            put_off = put_off_in(&later, &put_off);
            // Two encoded lists in a row are one list, and the first item for a blob counts.
            answer = [later, answer].concat().into();
        }
        answer
    }

    async fn read_batch_once(&self, blobs: &[Digest]) -> Bytes {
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
