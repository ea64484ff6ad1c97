//! Lets the small downloads of several callers share one call, which costs more than their bytes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use hbuild_core::{Digest, lock};
use tokio::sync::OnceCell;

use super::limit::Permit;
use super::{Blobs, batch};
use crate::connection::{Capabilities, SMALL};

/// A call collects blobs until the call before it ends, but no longer than this, so that a distant
/// server costs no extra round trip.
const LONGEST_DELAY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Coalescer {
    /// The call that can still be joined.
    open: Mutex<Arc<SharedCall>>,
    /// Held while a call is in flight.
    calling: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct SharedCall {
    wanted: Mutex<Vec<Digest>>,
    arrived: OnceCell<Arc<Arrived>>,
}

/// The blobs that one call brought. They count as in flight until every caller has stored its own.
#[derive(Default)]
pub struct Arrived {
    pub blobs: HashMap<Digest, Bytes>,
    _permit: Permit,
}

/// Whether `blobs` are so small that they can share a call.
pub fn fit<'a>(blobs: impl IntoIterator<Item = &'a Digest>, capabilities: &Capabilities) -> bool {
    let size = blobs.into_iter().fold(0, |size, blob| batch::cost(*blob).saturating_add(size));
    size <= capabilities.batch.min(SMALL)
}

impl Blobs {
    /// Asks for `blobs`, which must [`fit`], together with what other callers want meanwhile.
    pub(super) async fn read_coalesced(&self, blobs: Vec<Digest>) -> Arc<Arrived> {
        if blobs.is_empty() {
            return Arc::default();
        }
        let call = self.coalescer.join(blobs, &self.connection.capabilities());
        // The first caller makes the call. If it is cancelled, the next one makes it again.
        let make = || async {
            let _calling = tokio::time::timeout(LONGEST_DELAY, self.coalescer.calling.lock()).await;
            let _permit = self.incoming.lookup().await;
            let wanted = self.coalescer.close(&call);
            let answer = self.read_batch(&wanted).await;
            Arc::new(Arrived { blobs: self.unpack(answer, &wanted), _permit })
        };
        call.arrived.get_or_init(make).await.clone()
    }
}

impl Coalescer {
    fn join(&self, blobs: Vec<Digest>, capabilities: &Capabilities) -> Arc<SharedCall> {
        let mut open = lock(&self.open);
        if !fit(lock(&open.wanted).iter().chain(&blobs), capabilities) {
            *open = Arc::default();
        }
        lock(&open.wanted).extend(blobs);
        open.clone()
    }

    /// Lets nobody else join `call`, and gives all that it is to ask for.
    fn close(&self, call: &Arc<SharedCall>) -> Vec<Digest> {
        let mut open = lock(&self.open);
        if Arc::ptr_eq(&open, call) {
            *open = Arc::default();
        }
        lock(&call.wanted).clone()
    }
}
