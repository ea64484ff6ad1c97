//! Uploads that can be resumed, by name.
//!
//! A client may come back before the server has noticed that its first stream is dead. Both
//! streams then feed the one upload, and bytes that arrive twice are skipped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus_client::metrics::gauge::Gauge;
use tonic::{Result, Status};

use super::{Target, Upload};
use crate::cache::Cache;
use crate::digest::{Digest, Key, Scope};
use crate::sync::lock;

/// Each holds up to a chunk in memory. Beyond this many, the oldest is dropped.
const MAX_INTERRUPTED: usize = 32;

/// The blob's key and size, and the client's id for the upload.
type Name = ([u8; Key::LENGTH], u64, String);

/// `None` once the upload has finished or failed.
type Shared = Arc<tokio::sync::Mutex<Option<Upload>>>;

struct Partial {
    upload: Shared,
    /// The newest stream, whose end interrupts the upload.
    owner: u64,
    interrupted: Option<Instant>,
}

#[derive(Default)]
struct State {
    uploads: BTreeMap<Name, Partial>,
    streams: u64,
}

pub struct Partials {
    state: Mutex<State>,
    interrupted: Gauge,
}

impl Partials {
    pub fn new(interrupted: Gauge) -> Self {
        Self { state: Mutex::default(), interrupted }
    }

    /// How much of an unfinished upload has arrived.
    pub async fn progress(&self, scope: Scope, digest: Digest, id: &str) -> Option<u64> {
        let upload = lock(&self.state).uploads.get(&name(scope, digest, id))?.upload.clone();
        upload.lock().await.as_ref().map(Upload::received)
    }

    /// Forgets uploads that were interrupted more than `age` ago, and the oldest of too many.
    pub fn expire(&self, age: Duration) {
        let uploads = &mut lock(&self.state).uploads;
        let mut times: Vec<_> = uploads.values().filter_map(|each| each.interrupted).collect();
        times.retain(|time| time.elapsed() < age);
        times.sort_unstable_by(|a, b| b.cmp(a));
        times.truncate(MAX_INTERRUPTED);
        uploads.retain(|_, each| each.interrupted.is_none_or(|time| times.contains(&time)));
        self.interrupted.set(times.len() as i64);
    }
}

fn name(scope: Scope, digest: Digest, id: &str) -> Name {
    (scope.key_of(digest).0, digest.size, id.into())
}

/// One stream's handle on an upload. Dropping it leaves the upload to be resumed.
pub struct Writer {
    cache: Arc<Cache>,
    name: Name,
    upload: Shared,
    stream: u64,
    /// The offset of the stream's next byte.
    position: u64,
}

impl Writer {
    /// Offset 0 starts afresh.
    pub async fn open(
        cache: &Arc<Cache>,
        scope: Scope,
        digest: Digest,
        id: &str,
        offset: u64,
    ) -> Result<Self> {
        let unknown = |received| {
            Status::out_of_range(format!(
                "cannot resume at {offset}: {received} bytes have arrived"
            ))
        };
        let name = name(scope, digest, id);
        let writer = {
            let mut state = lock(&cache.partials.state);
            let upload = match state.uploads.get(&name) {
                _ if offset == 0 => Shared::new(
                    Some(Upload::new(cache.clone(), scope, Target::Blob(digest))).into(),
                ),
                Some(partial) => partial.upload.clone(),
                None => return Err(unknown(0)),
            };
            state.streams += 1;
            let stream = state.streams;
            let partial = Partial { upload: upload.clone(), owner: stream, interrupted: None };
            state.uploads.insert(name.clone(), partial);
            Self { cache: cache.clone(), name, upload, stream, position: offset }
        };
        let received = writer.upload.lock().await.as_ref().map_or(0, Upload::received);
        if offset > received { Err(unknown(received)) } else { Ok(writer) }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        let mut slot = self.upload.lock().await;
        let upload = slot.as_mut().ok_or_else(superseded)?;
        let repeated = (upload.received() - self.position).min(data.len() as u64);
        if let Err(status) = upload.write(&data[repeated as usize..]).await {
            *slot = None;
            self.forget();
            return Err(status);
        }
        self.position += data.len() as u64;
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        let upload = self.upload.lock().await.take();
        self.forget();
        upload.ok_or_else(superseded)?.finish().await
    }

    /// Gives the upload up for good.
    pub fn forget(&self) {
        let uploads = &mut lock(&self.cache.partials.state).uploads;
        if uploads.get(&self.name).is_some_and(|partial| Arc::ptr_eq(&partial.upload, &self.upload))
        {
            uploads.remove(&self.name);
        }
    }
}

fn superseded() -> Status {
    Status::aborted("another stream has ended this upload")
}

impl Drop for Writer {
    fn drop(&mut self) {
        let partials = &self.cache.partials;
        match lock(&partials.state).uploads.get_mut(&self.name) {
            Some(partial) if partial.owner == self.stream => {
                partial.interrupted = Some(Instant::now());
            }
            _ => return,
        }
        partials.expire(self.cache.limits.resume_timeout);
    }
}
