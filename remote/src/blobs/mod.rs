//! Moving blobs: small ones in batches, large ones as chunks or streams.
//!
//! Nothing enters the store unless it matches its digest, and memory does not grow with the size of
//! a blob or the number of callers.

mod batch;
mod chunks;
mod download;
mod read;
mod storeless;
mod upload;
mod write;

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use hbuild_core::{Digest, DigestFunction, lock};

use crate::connection::Connection;
use crate::dedup;
use crate::limit::InFlightLimit;

/// Fast enough to keep up with a fast network.
const ZSTD_LEVEL: i32 = 1;

pub struct Blobs {
    pub connection: Arc<Connection>,
    /// Each direction has its own limit, so that uploads never hold up a build.
    pub incoming: InFlightLimit,
    pub outgoing: InFlightLimit,
    downloads: dedup::Transfers,
    uploads: dedup::Transfers,
    /// What the server has served damaged, and has not been sent since.
    damaged: Mutex<HashSet<Digest>>,
    /// Whether a split or splice has stalled, after which none is tried.
    chunks_stalled: AtomicBool,
}

impl Blobs {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self {
            connection,
            incoming: InFlightLimit::new(),
            outgoing: InFlightLimit::new(),
            downloads: dedup::Transfers::default(),
            uploads: dedup::Transfers::default(),
            damaged: Mutex::default(),
            chunks_stalled: AtomicBool::new(false),
        })
    }

    /// Takes out the items whose blobs fit no batch.
    fn take_large<T>(&self, items: &mut Vec<T>, digest: fn(&T) -> Digest) -> Vec<T> {
        let capabilities = self.connection.capabilities();
        items.extract_if(.., |item| !batch::fits(digest(item), &capabilities)).collect()
    }

    fn note_damaged(&self, digest: Digest) {
        lock(&self.damaged).insert(digest);
        self.connection.warnings.of_damage("blob", digest);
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
