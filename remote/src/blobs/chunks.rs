//! Large blobs as content-defined chunks, of which only those travel that the other side lacks.
//!
//! This is only ever a shortcut: after any failure here, the blob goes as a plain stream.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use fastcdc::v2020::{Normalization, StreamCDC};
use hbuild_core::{Digest, Error, Result, Store};

use super::{Blobs, batch};
use crate::connection::{Chunking, Connection, Failure, Purpose, Request, SLACK};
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
    pub(super) fn splice(&self, store: &Store, blob: Digest, chunking: Chunking) -> bool {
        let connection = &self.connection;
        let Some(chunks) = self.send_chunks(store, blob, chunking) else { return false };
        // Without the record, a later download only reuses less.
        let _ = store.remember_chunks(blob, &chunks);
        let message = reapi::SpliceBlobRequest {
            instance_name: connection.instance(),
            blob_digest: Some(messages::from_digest(blob)),
            chunk_digests: chunks.into_iter().map(messages::from_digest).collect(),
            digest_function: messages::from_function(connection.function()),
            chunking_function: FAST_CDC,
        };
        let request = connection.request(method::SPLICE, &message);
        let patience = connection.patience_after(request.message.len() as u64, blob.size);
        self.try_shortcut(Request { patience, ..request }).is_some()
    }

    fn try_shortcut(&self, request: Request) -> Option<Bytes> {
        let request = Request { purpose: Purpose::Shortcut, ..request };
        let answer = self.connection.executor.wait(self.connection.ask(request));
        self.chunks_stalled.fetch_or(matches!(answer, Err(Failure::Stalled)), Relaxed);
        answer.ok()
    }

    /// Makes sure that the server has each chunk of a blob, and lists them.
    fn send_chunks(&self, store: &Store, blob: Digest, chunking: Chunking) -> Option<Vec<Digest>> {
        let (connection, capabilities) = (&self.connection, self.connection.capabilities());
        let cutter = StreamCDC::with_level_and_seed(
            store.reader(blob).ok()?,
            chunking.smallest() as usize,
            chunking.average as usize,
            chunking.largest() as usize,
            Normalization::Level2,
            chunking.seed.into(),
        );
        let (mut list, mut seen) = (Vec::new(), HashSet::new());
        let chunks = (cutter.map_while(Result::ok).take(MOST_CHUNKS))
            .map(|chunk| (connection.function().hash(&chunk.data), chunk.data))
            .inspect(|(digest, _)| list.push(*digest))
            .filter(|(digest, _)| seen.insert(*digest));
        let sent = self.outgoing.pipeline(
            batch::group(chunks, |(digest, _)| *digest, &capabilities),
            |mut run| {
                let damaged = run.iter().map(|it| it.0).filter(|&it| self.is_damaged(it)).collect();
                let unfit = run.pop_if(|(digest, _)| !batch::fits(*digest, &capabilities));
                (unfit, send_missing(connection.clone(), run, damaged))
            },
            |unfit, sent| {
                sent.ok_or(())?.into_iter().for_each(|digest| self.note_sent(digest));
                let streamed = unfit.is_none_or(|(digest, data)| self.stream_chunk(digest, &data));
                streamed.then_some(()).ok_or(())
            },
        );
        // The list is short if the blob turned out damaged, or had too many chunks.
        (sent.is_ok() && total(&list) == blob.size).then_some(list)
    }

    fn stream_chunk(&self, digest: Digest, data: &[u8]) -> bool {
        let missing =
            self.connection.executor.wait(batch::find_missing(&self.connection, &[digest]));
        missing.is_ok_and(|missing| missing.is_empty() || self.write_stream(digest, || Ok(data)))
    }

    /// Tells whether the blob is in the store now.
    pub(super) fn assemble(&self, store: &Store, blob: Digest, chunking: Chunking) -> Result<bool> {
        let Some(chunks) = self.split(blob, chunking) else { return Ok(false) };
        let capabilities = self.connection.capabilities();
        let mut incoming = store.incoming(blob)?;
        let written = self.incoming.pipeline(
            batch::group(chunks.iter().copied(), |&digest| digest, &capabilities),
            |run| {
                let (mut here, mut wanted) = (HashMap::new(), Vec::new());
                for digest in super::distinct(&run, store.function()) {
                    match store.chunk(digest) {
                        Some(data) => _ = here.insert(digest, Bytes::from(data)),
                        None if batch::fits(digest, &capabilities) => wanted.push(digest),
                        None => {}
                    }
                }
                ((run, here), batch::read(self.connection.clone(), wanted))
            },
            // `None` is the server's failure, and an error the store's.
            |(run, mut here), answer| -> Result<(), Option<Error>> {
                here.extend(self.unpack(answer, run.iter().copied()));
                for digest in run {
                    let written = match here.get(&digest) {
                        Some(data) => incoming.write_all(data).map(|()| true),
                        None if batch::fits(digest, &capabilities) => Ok(false),
                        None => self.read_stream(digest, &mut incoming),
                    };
                    written.map_err(|error| Some(error.into()))?.then_some(()).ok_or(None)?;
                }
                Ok(())
            },
        );
        let stored = match written {
            Ok(()) => incoming.finish()?,
            Err(None) => false,
            Err(Some(error)) => return Err(error),
        };
        if stored {
            let _ = store.remember_chunks(blob, &chunks);
        }
        Ok(stored)
    }

    /// The server's list of a blob's chunks, if it is plausible.
    fn split(&self, blob: Digest, chunking: Chunking) -> Option<Vec<Digest>> {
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
            // Silence may be the server cutting the blob up, or a stall. The stream will tell.
            patience: connection.settings.idle_timeout / 2,
            ..connection.request(method::SPLIT, &message)
        };
        let plausible = |chunk: &Digest| (1..=chunking.largest()).contains(&chunk.size);
        let chunks: Vec<_> = (messages::items(self.try_shortcut(request)?, 1).take(most))
            .map(|item| messages::digest(item).filter(plausible))
            .collect::<Option<_>>()?;
        (total(&chunks) == blob.size).then_some(chunks)
    }
}

/// Sends the chunks that are missing or `damaged`, and lists them if the server took them all.
async fn send_missing(
    connection: Arc<Connection>,
    mut chunks: Vec<(Digest, Vec<u8>)>,
    damaged: Vec<Digest>,
) -> Option<HashSet<Digest>> {
    let digests: Vec<_> = chunks.iter().map(|(digest, _)| *digest).collect();
    let mut missing = batch::find_missing(&connection, &digests).await.ok()?;
    missing.extend(damaged);
    chunks.retain(|(digest, _)| missing.contains(digest));
    let count = chunks.len();
    Some(batch::update(connection, chunks).await).filter(|taken| taken.len() == count)
}

fn total(chunks: &[Digest]) -> u64 {
    chunks.iter().map(|chunk| chunk.size).sum()
}
