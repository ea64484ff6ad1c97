//! Lets the small downloads of several threads share one call, which costs more than their bytes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use hbuild_core::Digest;

use super::{Blobs, batch};
use crate::blocking::lock;
use crate::connection::{Capabilities, SMALL};

/// A call waits for the one before it, but no longer than this, so a far server costs no extra trip.
const PATIENCE: Duration = Duration::from_millis(5);

/// The blobs that one call brought.
pub type Arrived = Arc<HashMap<Digest, Bytes>>;

#[derive(Default)]
pub struct Gathering {
    /// The call that can still be joined.
    open: Mutex<Arc<Call>>,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Call {
    wanted: Mutex<Vec<Digest>>,
    arrived: OnceLock<Arrived>,
}

/// Whether `blobs` are so small that they can share a call.
pub fn fit<'a>(blobs: impl IntoIterator<Item = &'a Digest>, capabilities: &Capabilities) -> bool {
    let size = blobs.into_iter().fold(0, |size, blob| batch::cost(*blob).saturating_add(size));
    size <= capabilities.batch.min(SMALL)
}

impl Blobs {
    /// Asks for `blobs`, which must [`fit`], together with what other threads want meanwhile.
    pub(super) fn read_together(&self, blobs: Vec<Digest>) -> Arrived {
        if blobs.is_empty() {
            return Arrived::default();
        }
        let (gathering, connection) = (&self.gathering, &self.connection);
        let call = gathering.join(blobs, &connection.capabilities());
        // The first thread makes the call, and the others wait for it.
        let make = || {
            connection.executor.wait(async {
                let _turn = tokio::time::timeout(PATIENCE, gathering.turn.lock()).await;
                let wanted = gathering.close(&call);
                let answer = batch::read(connection.clone(), wanted.clone()).await;
                Arc::new(self.unpack(answer, wanted.into_iter()))
            })
        };
        call.arrived.get_or_init(make).clone()
    }
}

impl Gathering {
    fn join(&self, blobs: Vec<Digest>, capabilities: &Capabilities) -> Arc<Call> {
        let mut open = lock(&self.open);
        if !fit(lock(&open.wanted).iter().chain(&blobs), capabilities) {
            *open = Arc::default();
        }
        lock(&open.wanted).extend(blobs);
        open.clone()
    }

    /// Lets nobody else join `call`, and gives all that it is to ask for.
    fn close(&self, call: &Arc<Call>) -> Vec<Digest> {
        let mut open = lock(&self.open);
        if Arc::ptr_eq(&open, call) {
            *open = Arc::default();
        }
        lock(&call.wanted).clone()
    }
}
