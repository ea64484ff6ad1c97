//! One incoming blob. It is cut into pieces as it arrives, and has no key until it is verified.
//!
//! Cutting, hashing the whole, and storing each piece run on different threads. An upload is
//! consistent at every `await`, so it can go on after its request was cancelled.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tonic::{Result, Status};

use crate::cache::{Cache, Job, job};
use crate::digest::{Digest, Function, Hash, Hasher, Key, Scope};
use crate::store::codec::{self, AVERAGE_CHUNK, MAX_PIECE};
use crate::store::{Blob, Form, Piece, SLICE};

/// Nearly every chunk ends within this many bytes, so buffers seldom need to be larger.
const USUAL_CHUNK: usize = 2 * AVERAGE_CHUNK;
const MAX_STORING: usize = 8;

#[derive(Clone, Copy)]
pub enum Target {
    Blob(Digest),
    /// A blob with this hash under either function.
    Hash(Hash),
    /// What an HTTP client keeps under an action's hash, which nothing can verify.
    Value(Hash),
}

impl Target {
    /// The functions to hash the whole with, and the one that names chunks.
    fn functions(self) -> (Vec<Function>, Function) {
        match self {
            Self::Blob(digest) => (vec![digest.function], digest.function),
            Self::Hash(_) => (Function::ALL.into(), Function::Sha256),
            Self::Value(_) => (Vec::new(), Function::Blake3),
        }
    }

    fn key(self, scope: Scope, mut digests: impl Iterator<Item = Digest>) -> Result<Key> {
        let digest = match self {
            Self::Value(action) => return Ok(scope.result(None, action)),
            Self::Blob(expected) => {
                digests.try_for_each(|actual| expected.verify(actual))?;
                expected
            }
            Self::Hash(hash) => digests.find(|digest| digest.hash == hash).ok_or_else(|| {
                Status::invalid_argument("the hash is neither the data's SHA-256 nor its BLAKE3")
            })?,
        };
        Ok(scope.key_of(digest))
    }
}

/// The key and size of a piece that the store has pinned for this upload.
type PinnedPiece = (Key, u64);

pub struct Upload {
    cache: Arc<Cache>,
    scope: Scope,
    target: Target,
    /// The id of its slices, unless it is cut into chunks at once.
    slices: Option<u64>,
    received: u64,
    /// What follows the last piece.
    pending: Vec<u8>,
    /// How much to gather before looking for the next boundary.
    wanted: usize,
    hashing: Option<Job<Vec<Hasher>>>,
    storing: VecDeque<Job<PinnedPiece>>,
    stored: Vec<PinnedPiece>,
}

impl Upload {
    pub fn new(cache: Arc<Cache>, scope: Scope, target: Target) -> Self {
        let sliced = matches!(target, Target::Blob(digest) if cache.store.may_slice(digest.size));
        let slices = sliced.then(|| cache.store.mark());
        Self::start(cache, scope, target, slices)
    }

    pub fn in_chunks(cache: Arc<Cache>, scope: Scope, digest: Digest) -> Self {
        Self::start(cache, scope, Target::Blob(digest), None)
    }

    fn start(cache: Arc<Cache>, scope: Scope, target: Target, slices: Option<u64>) -> Self {
        let large = matches!(target, Target::Blob(digest) if digest.size > MAX_PIECE as u64);
        Self {
            cache,
            scope,
            target,
            slices,
            received: 0,
            pending: Vec::new(),
            wanted: if large { usual_piece(slices) } else { MAX_PIECE + 1 },
            hashing: None,
            storing: VecDeque::new(),
            stored: Vec::new(),
        }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// After an error the upload is of no further use.
    pub async fn write(&mut self, mut data: &[u8]) -> Result<()> {
        let total = self.received + data.len() as u64;
        match self.target {
            Target::Blob(digest) if total > digest.size => {
                return Err(Status::invalid_argument(format!("the data is longer than {digest}")));
            }
            _ => self.cache.check_size(total)?,
        }
        while !data.is_empty() {
            let room = self.wanted.saturating_sub(self.pending.len());
            let (now, later) = data.split_at(room.min(data.len()));
            self.pending.extend_from_slice(now);
            self.received += now.len() as u64;
            data = later;
            while self.pending.len() >= self.wanted {
                let length = self.first_piece();
                if self.slices.is_none() && length == self.pending.len() && length < MAX_PIECE {
                    self.wanted = MAX_PIECE;
                } else {
                    self.cut(length).await?;
                }
            }
        }
        Ok(())
    }

    /// Verifies the content and makes it visible.
    pub async fn finish(mut self) -> Result<()> {
        let scope = self.scope;
        let target = self.target;
        let size = self.received;
        let (functions, chunk_function) = target.functions();
        if self.hashing.is_none() && size <= MAX_PIECE as u64 {
            let data = Bytes::from(std::mem::take(&mut self.pending));
            let job = self.cache.run(move |store| {
                let key = target.key(scope, functions.iter().map(|each| each.digest(&data)))?;
                store.put(chunk_function, vec![Piece { key, data, frame: None }])
            });
            return job.await;
        }
        while !self.pending.is_empty() {
            self.cut(self.first_piece()).await?;
        }
        self.settle(0).await?;
        let hashers = self.hashing.take().expect("a piece was cut").await?;
        let key = target.key(scope, hashers.into_iter().map(|hasher| hasher.finish(size)))?;
        let cache = self.cache.clone();
        let job = cache.run(move |store| {
            let chunks = self.stored.iter().map(|(key, size)| key.digest(*size));
            let form = self.slices.map_or_else(|| Form::Chunks(chunks.collect()), Form::Slices);
            store.put_list(&Blob { key, size, form })?;
            self.slices.inspect(|_| self.cache.rechunk_queue.push(key));
            // Moves the upload here, so that its pieces stay pinned until now.
            drop(self);
            Ok(())
        });
        job.await
    }

    fn first_piece(&self) -> usize {
        match self.slices {
            Some(_) => self.pending.len().min(SLICE),
            None => codec::first_chunk(&self.pending),
        }
    }

    /// Sends the first `length` pending bytes on their way as a piece.
    async fn cut(&mut self, length: usize) -> Result<()> {
        self.settle(MAX_STORING - 1).await?;
        let turn = Arc::new(self.cache.chunks_in_flight.clone().acquire_owned().await);
        self.wanted = usual_piece(self.slices);
        let mut rest = Vec::with_capacity(self.wanted);
        rest.extend_from_slice(&self.pending[length..]);
        let data = Bytes::from(std::mem::replace(&mut self.pending, rest)).slice(..length);

        let (functions, chunk_function) = self.target.functions();
        let cache = self.cache.clone();
        let earlier = self.hashing.take();
        let held = (data.clone(), turn.clone());
        self.hashing = Some(job(tokio::spawn(async move {
            let mut hashers = match earlier {
                Some(job) => job.await?,
                None => functions.into_iter().map(Function::hasher).collect(),
            };
            let job = cache.run(move |_| {
                let (data, _permit) = held;
                hashers.iter_mut().for_each(|hasher| hasher.update(&data));
                Ok(hashers)
            });
            job.await
        })));

        let scope = self.scope;
        let position = (self.stored.len() + self.storing.len()) as u64;
        let slice = self.slices.map(|upload| scope.slice(upload, position));
        self.storing.push_back(self.cache.run(move |store| {
            let _permit = turn;
            let key = slice.unwrap_or_else(|| scope.key_of(chunk_function.digest(&data)));
            store.put_pinned(Piece { key, data, frame: None })?;
            Ok((key, length as u64))
        }));
        Ok(())
    }

    /// Waits until at most `limit` pieces are still being stored.
    async fn settle(&mut self, limit: usize) -> Result<()> {
        while self.storing.len() > limit {
            let piece = (&mut self.storing[0]).await;
            self.storing.pop_front();
            self.stored.push(piece?);
        }
        Ok(())
    }
}

fn usual_piece(slices: Option<u64>) -> usize {
    if slices.is_some() { SLICE } else { USUAL_CHUNK }
}

/// Unpins the pieces, which removes those of an upload that did not finish.
impl Drop for Upload {
    fn drop(&mut self) {
        if self.stored.is_empty() && self.storing.is_empty() {
            return;
        }
        let cache = self.cache.clone();
        let storing = std::mem::take(&mut self.storing);
        let mut stored = std::mem::take(&mut self.stored);
        tokio::spawn(async move {
            for job in storing {
                stored.extend(job.await);
            }
            let unpin = move || stored.iter().for_each(|(key, _)| cache.store.unpin(key));
            tokio::task::spawn_blocking(unpin);
        });
    }
}
