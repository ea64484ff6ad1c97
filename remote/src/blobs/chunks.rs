//! Large blobs as content-defined chunks, of which only those travel that the other side lacks.
//!
//! This only saves bytes: after any failure here, the blob goes as a plain stream.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use fastcdc::v2020::{Normalization, StreamCDC};
use futures_util::{StreamExt, future, stream};
use hbuild_core::{Digest, Result, Store};

use super::Blobs;
use super::batch::{self, Blob};
use crate::connection::{Chunking, Failure, Purpose, Request, SLACK};
use crate::dedup::distinct;
use crate::messages::{self, DIGEST_SIZE, LARGEST_MESSAGE, method};

/// The list of a blob's chunks must fit one message.
const MOST_CHUNKS: usize = LARGEST_MESSAGE / DIGEST_SIZE;
const FAST_CDC: i32 = reapi::chunking_function::Value::FastCdc2020 as i32;

impl Chunking {
    fn smallest(self) -> u64 {
        self.average / 4
    }

    fn largest(self) -> u64 {
        self.average * 4
    }
}

impl Blobs {
    pub(super) fn is_worth_chunking(&self, blob: Digest, chunking: Chunking) -> bool {
        blob.size > chunking.largest()
            && blob.size / chunking.average < MOST_CHUNKS as u64 * 3 / 4
            && !self.chunks_stalled.load(Relaxed)
    }

    /// Tells whether the server has the blob now.
    pub(super) async fn splice(
        self: &Arc<Self>,
        store: &Arc<Store>,
        blob: Digest,
        chunking: Chunking,
    ) -> bool {
        let connection = &self.connection;
        let Some(chunks) = self.send_chunks(store, blob, chunking).await else { return false };
        // Without the record, a later download only reuses less.
        let _ = self.outgoing.blocking(|| store.remember_chunks(blob, &chunks)).await;
        let message = reapi::SpliceBlobRequest {
            instance_name: connection.instance(),
            blob_digest: Some(messages::from_digest(blob)),
            chunk_digests: chunks.into_iter().map(messages::from_digest).collect(),
            digest_function: messages::from_function(connection.function()),
            chunking_function: FAST_CDC,
        };
        let request = connection.request(method::SPLICE, &message);
        let timeout = connection.timeout_after(request.message.len() as u64, blob.size);
        self.ask_optional(Request { timeout, ..request }).await.is_some()
    }

    async fn ask_optional(&self, request: Request) -> Option<Bytes> {
        let answer = self.connection.ask(Request { purpose: Purpose::Optional, ..request }).await;
        self.chunks_stalled.fetch_or(matches!(answer, Err(Failure::Stalled)), Relaxed);
        answer.ok()
    }

    /// Makes sure that the server has each chunk of a blob, and lists them.
    async fn send_chunks(
        self: &Arc<Self>,
        store: &Arc<Store>,
        blob: Digest,
        chunking: Chunking,
    ) -> Option<Vec<Digest>> {
        let cutter = StreamCDC::with_level_and_seed(
            self.outgoing.blocking(|| store.reader(blob)).await.ok()?,
            chunking.smallest() as usize,
            chunking.average as usize,
            chunking.largest() as usize,
            Normalization::Level2,
            chunking.seed.into(),
        );
        let function = self.connection.function();
        let mut list = Vec::new();
        let mut seen = HashSet::new();
        let chunks = (cutter.map_while(Result::ok).take(MOST_CHUNKS))
            .map(|chunk| Blob { digest: function.hash(&chunk.data), data: chunk.data })
            .inspect(|chunk| list.push(chunk.digest))
            .filter(|chunk| seen.insert(chunk.digest));
        let batches = batch::group(chunks, |chunk| chunk.digest, self.connection.capabilities());
        let batches = self.outgoing.blocking_stream(batches);
        let send = |chunks| self.clone().send_wanted(chunks);
        let are_sent = self.outgoing.run(batches, send).all(future::ready).await;
        // The list is short if the blob turned out damaged, or had too many chunks.
        (are_sent && total(&list) == blob.size).then_some(list)
    }

    /// Sends those of one group of chunks that the server lacks, and tells whether it took them.
    async fn send_wanted(self: Arc<Self>, mut chunks: Vec<Blob>) -> bool {
        let digests: Vec<_> = chunks.iter().map(|chunk| chunk.digest).collect();
        let Ok(wanted) = self.find_wanted(&digests).await else { return false };
        chunks.retain(|chunk| wanted.contains(&chunk.digest));
        if let [chunk] = &chunks[..]
            && !batch::fits(chunk.digest, &self.connection.capabilities())
        {
            return self.write_stream(chunk.digest, || Ok(&chunk.data[..])).await;
        }
        chunks.len() == self.write_batch(chunks).await.len()
    }

    /// Tells whether the blob is in the store now. An error is the store's.
    pub(super) async fn assemble(
        self: &Arc<Self>,
        store: &Arc<Store>,
        blob: Digest,
        chunking: Chunking,
    ) -> Result<bool> {
        let Some(chunks) = self.split(blob, chunking).await else { return Ok(false) };
        let capabilities = self.connection.capabilities();
        let mut file = self.incoming.blocking(|| store.incoming(blob)).await?;
        let batches = stream::iter(batch::group(chunks.clone(), |&digest| digest, capabilities));
        let fetch = |chunks| self.clone().fetch_chunks(store.clone(), chunks);
        let mut batches = self.incoming.run_with_permits(batches, fetch);
        while let Some((fetched, _permit)) = batches.next().await {
            for (digest, data) in fetched {
                match data {
                    Some(data) => self.incoming.blocking(|| file.write_all(&data)).await?,
                    None if batch::fits(digest, &capabilities) => return Ok(false),
                    None if self.read_stream(digest, &mut file).await? => {}
                    None => return Ok(false),
                }
            }
        }
        let stored = self.incoming.blocking(|| file.finish()).await?;
        if stored {
            let _ = self.incoming.blocking(|| store.remember_chunks(blob, &chunks)).await;
        }
        Ok(stored)
    }

    /// Each of a group of chunks with its content, from the store if an older blob there holds it,
    /// and else from the server if it fits a batch.
    async fn fetch_chunks(
        self: Arc<Self>,
        store: Arc<Store>,
        chunks: Vec<Digest>,
    ) -> Vec<(Digest, Option<Bytes>)> {
        let mut wanted = distinct(&chunks, store.function());
        let local = |digest| Some((digest, Bytes::from(store.chunk(digest)?)));
        let read_local = || wanted.iter().copied().filter_map(local).collect();
        let mut found: HashMap<_, _> = self.incoming.blocking(read_local).await;
        let capabilities = self.connection.capabilities();
        wanted.retain(|digest| !found.contains_key(digest) && batch::fits(*digest, &capabilities));
        let answer = self.read_batch(&wanted).await;
        found.extend(self.incoming.blocking(|| self.unpack(answer, &wanted)).await);
        chunks.into_iter().map(|digest| (digest, found.get(&digest).cloned())).collect()
    }

    /// The server's list of a blob's chunks, if it is plausible.
    async fn split(&self, blob: Digest, chunking: Chunking) -> Option<Vec<Digest>> {
        let connection = &self.connection;
        let message = reapi::SplitBlobRequest {
            instance_name: connection.instance(),
            blob_digest: Some(messages::from_digest(blob)),
            digest_function: messages::from_function(connection.function()),
            chunking_function: FAST_CDC,
        };
        let most = MOST_CHUNKS.min((blob.size / chunking.smallest()) as usize + 1);
        let request = Request {
            limit: most * DIGEST_SIZE + SLACK,
            // The server may be silent because it is cutting the blob up, or because it has
            // stalled. Give up early: the stream that follows works in the first case.
            timeout: connection.settings.idle_timeout / 2,
            ..connection.request(method::SPLIT, &message)
        };
        let answer = self.ask_optional(request).await?;
        let plausible = |chunk: &Digest| (1..=chunking.largest()).contains(&chunk.size);
        let chunks: Vec<_> = (messages::items(answer, 1).take(most))
            .map(|item| messages::digest(item).filter(plausible))
            .collect::<Option<_>>()?;
        (total(&chunks) == blob.size).then_some(chunks)
    }
}

fn total(chunks: &[Digest]) -> u64 {
    chunks.iter().map(|chunk| chunk.size).sum()
}
