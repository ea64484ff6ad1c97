//! What a folder, an HTTP server and a bucket have in common: single attempts at three operations.

use std::io::{self, Read};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hbuild_core::Digest;

use crate::stall::Stall;
use crate::tasks::spawn_blocking;

/// How much is read from a file at a time.
pub const PIECE: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    Results,
    Blobs,
}

impl Table {
    /// Its name in paths, which is Bazel's.
    pub fn name(self) -> &'static str {
        match self {
            Self::Results => "ac",
            Self::Blobs => "cas",
        }
    }
}

/// The name of an object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub table: Table,
    pub hash: [u8; 32],
}

impl Key {
    pub fn result(action: Digest) -> Self {
        Self { table: Table::Results, hash: action.hash }
    }

    pub fn blob(digest: Digest) -> Self {
        Self { table: Table::Blobs, hash: digest.hash }
    }

    pub fn hex(&self) -> String {
        const_hex::encode(self.hash)
    }
}

/// Why an attempt gave nothing. Each text is fit for a terminal, and holds no secret.
#[derive(Debug)]
pub enum Failure {
    /// The cache is known not to answer, and the user has been told.
    Off,
    /// No bytes moved for too long.
    Stalled,
    /// The cache could not be reached, or went away.
    Cut(String),
    /// It is out of resources, and may have said for how long.
    Busy(String, Option<Duration>),
    /// It has had an error that may pass.
    Faulty(String),
    /// It turns this request down, and may serve others.
    Refused(String),
    /// It takes no object of this size.
    TooLarge,
    /// It does not let this client do this. The text is the rest of a sentence about the cache.
    Denied(String),
    /// No request can work. The text is the rest of a sentence about the cache.
    Unusable(String),
}

impl From<Stall> for Failure {
    fn from(stall: Stall) -> Self {
        match stall {
            Stall::Own => Self::Stalled,
            Stall::Anothers => Self::Off,
        }
    }
}

/// An object that is being read.
pub struct Download {
    /// Where in the object the first piece begins.
    pub start: u64,
    pub pieces: BoxStream<'static, Result<Bytes, Failure>>,
}

/// What is to be written. If a read fails, the object must not appear.
pub type Content = Box<dyn Read + Send>;

#[async_trait]
pub trait Storage: Send + Sync {
    /// Whether the object is there, and not known to have another size.
    async fn has(&self, key: Key, size: u64) -> Result<bool, Failure>;

    /// The object from `offset` on, or from some earlier place. It is `None` if it is not there.
    async fn get(&self, key: Key, offset: u64) -> Result<Option<Download>, Failure>;

    /// Writes an object, in place of any that is there. No reader sees a part of it.
    async fn put(&self, key: Key, size: u64, content: Content) -> Result<(), Failure>;
}

/// What `reader` gives, read off the runtime's own threads.
pub fn pieces<R: Read + Send + 'static>(reader: R) -> BoxStream<'static, io::Result<Bytes>> {
    let next = |reader: Option<R>| async move {
        let Some(mut reader) = reader else { return Ok(None) };
        spawn_blocking(move || {
            let mut piece = Vec::new();
            reader.by_ref().take(PIECE).read_to_end(&mut piece)?;
            let rest = (piece.len() as u64 == PIECE).then_some(reader);
            Ok((!piece.is_empty()).then(|| (piece.into(), rest)))
        })
        .await
    };
    stream::try_unfold(Some(reader), next).boxed()
}
