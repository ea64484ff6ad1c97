//! Moving blobs: small ones in batches, large ones as chunks or streams.
//!
//! Nothing enters the store unless it matches its digest, and memory does not grow with the size of
//! a blob or the number of callers.

mod batch;
mod chunks;
mod claims;
mod download;
mod gather;
mod plain;
mod read;
mod room;
mod upload;
mod write;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use hbuild_core::{Digest, DigestFunction};

use crate::blocking::lock;
use crate::connection::Connection;
use crate::warnings::Topic;

/// Fast enough to keep up with a fast link.
const ZSTD_LEVEL: i32 = 1;

pub struct Blobs {
    connection: Arc<Connection>,
    /// The directions have room of their own, so that uploads never hold up a build.
    pub incoming: room::Room,
    pub outgoing: room::Room,
    downloading: claims::Claims,
    uploading: claims::Claims,
    gathering: gather::Gathering,
    /// What the server has served damaged, and has not been sent since.
    damaged: Mutex<HashSet<Digest>>,
    /// Whether a split or splice has stalled, after which none is tried.
    chunks_stalled: AtomicBool,
}

impl Blobs {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self {
            incoming: room::Room::new(connection.executor.clone()),
            outgoing: room::Room::new(connection.executor.clone()),
            connection,
            downloading: claims::Claims::default(),
            uploading: claims::Claims::default(),
            gathering: gather::Gathering::default(),
            damaged: Mutex::default(),
            chunks_stalled: AtomicBool::new(false),
        }
    }

    fn note_damaged(&self, digest: Digest) {
        lock(&self.damaged).insert(digest);
        let predicate = format!("served a damaged blob ({digest:?}), which is not used");
        self.connection.warnings.once(Topic::Damaged, &predicate);
    }

    fn is_damaged(&self, digest: Digest) -> bool {
        lock(&self.damaged).contains(&digest)
    }

    fn note_sent(&self, digest: Digest) {
        lock(&self.damaged).remove(&digest);
    }

    /// The ByteStream name of a blob. `upload` is empty, or `uploads/UUID/`.
    fn resource(&self, upload: &str, compressed: bool, digest: Digest) -> String {
        let instance = self.connection.instance();
        let slash = if instance.is_empty() { "" } else { "/" };
        let kind = if compressed { "compressed-blobs/zstd" } else { "blobs" };
        let function = match self.connection.function() {
            DigestFunction::Blake3 => "blake3/",
            DigestFunction::Sha256 => "",
        };
        format!("{instance}{slash}{upload}{kind}/{function}{digest}/{}", digest.size)
    }
}

/// `blobs` in order, without repeats or the empty blob.
fn distinct(blobs: &[Digest], function: DigestFunction) -> Vec<Digest> {
    let mut seen = HashSet::from([function.hash(&[])]);
    blobs.iter().copied().filter(|&digest| seen.insert(digest)).collect()
}
