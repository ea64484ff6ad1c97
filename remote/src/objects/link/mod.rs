//! The link to a cache of objects: its operations, with time-outs and retries.
//!
//! An operation that fails for good gives nothing, and the user has then heard of whatever is worth a
//! warning.

mod health;
mod reading;
mod retry;

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::TryStreamExt;
use hbuild_core::Listener;

use self::health::Health;
use self::reading::Reading;
use self::retry::{Purpose, Retry};
use super::storage::{Failure, Key, Storage};
use crate::Settings;
use crate::backoff::Patience;
use crate::stall::{Traffic, Watch};
use crate::warnings::Warnings;

/// How much of an upload can sit unseen in the buffers of the kernel and of a proxy. Each mebibyte of
/// that gets one more time-out to drain.
const BUFFERED: u64 = 4 << 20;
/// The slowest that a server is expected to store a blob that it has received, in bytes a second.
const STORING: f64 = 20e6;

pub struct Link {
    pub warnings: Arc<Warnings>,
    storage: Box<dyn Storage>,
    listener: Arc<dyn Listener>,
    idle_timeout: Duration,
    patience: Patience,
    traffic: Arc<Traffic>,
    health: Health,
    may_write: AtomicBool,
    /// The size of the smallest object that the cache has called too large.
    too_large: AtomicU64,
}

impl Link {
    pub fn new(
        storage: Box<dyn Storage>,
        settings: &Settings,
        warnings: Arc<Warnings>,
        listener: Arc<dyn Listener>,
    ) -> Arc<Self> {
        Arc::new(Self {
            warnings,
            storage,
            listener,
            idle_timeout: settings.idle_timeout,
            patience: Patience::new(settings.idle_timeout),
            traffic: Arc::default(),
            health: Health::default(),
            may_write: AtomicBool::new(!settings.read_only),
            too_large: AtomicU64::new(u64::MAX),
        })
    }

    pub fn is_writable(&self) -> bool {
        self.may_write.load(Relaxed) && !self.is_abandoned()
    }

    /// Asks whether an upload can be spared.
    pub async fn has(self: &Arc<Self>, key: Key, size: u64) -> Option<bool> {
        let mut retry = Retry::new(self, Purpose::Check);
        while self.is_writable() {
            match self.attempt(&self.watch(), self.idle_timeout, self.storage.has(key, size)).await
            {
                Ok(has) => return Some(has),
                Err(failure) => retry.after(failure).await.ok()?,
            }
        }
        None
    }

    /// Streams an object whose content never changes, and so can be resumed.
    pub fn read<'a>(self: &'a Arc<Self>, key: Key) -> Reading<'a> {
        Reading::new(self, key)
    }

    /// A whole object. Of one that is longer than `limit`, only the beginning is read.
    pub async fn read_whole(self: &Arc<Self>, key: Key, limit: usize) -> Option<Vec<u8>> {
        let mut retry = Retry::new(self, Purpose::Read);
        loop {
            let watch = self.watch();
            let read = async {
                let Some(mut download) = self.storage.get(key, 0).await? else { return Ok(None) };
                let mut data = Vec::new();
                while data.len() <= limit
                    && let Some(piece) = download.pieces.try_next().await?
                {
                    watch.moved(piece.len() as u64);
                    self.listener.downloaded(piece.len() as u64);
                    data.extend_from_slice(&piece);
                }
                Ok(Some(data))
            };
            match self.attempt(&watch, self.idle_timeout, read).await {
                Ok(data) => return data,
                Err(failure) => retry.after(failure).await.ok()?,
            }
        }
    }

    /// Writes what `open` gives, and tells whether the cache took it. A reader whose content is not
    /// the object's must fail by its last read, as the store's readers do.
    pub async fn write<R: Read + Send + 'static, F: Future<Output = Option<R>>>(
        self: &Arc<Self>,
        key: Key,
        size: u64,
        open: impl Fn() -> F,
    ) -> bool {
        let draining = self.idle_timeout.mul_f64(size.min(BUFFERED) as f64 / f64::from(1 << 20));
        let timeout = self.idle_timeout + draining + Duration::from_secs_f64(size as f64 / STORING);
        let mut retry = Retry::new(self, Purpose::Write { size });
        while self.is_writable() && self.is_up() && size < self.too_large.load(Relaxed) {
            let Some(reader) = open().await else { return false };
            let watch = self.watch();
            let has_failed = Arc::new(AtomicBool::new(false));
            let source = Source {
                reader,
                watch: watch.clone(),
                listener: self.listener.clone(),
                has_failed: has_failed.clone(),
            };
            let put = self.storage.put(key, size, Box::new(source));
            let Err(failure) = self.attempt(&watch, timeout, put).await else { return true };
            if has_failed.load(Relaxed) || retry.after(failure).await.is_err() {
                break;
            }
        }
        false
    }

    fn watch(&self) -> Watch {
        Watch::new(self.traffic.clone())
    }

    /// Takes one step of a request, unless the cache is known not to answer.
    async fn attempt<T>(
        &self,
        watch: &Watch,
        timeout: Duration,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        if !self.is_up() {
            return Err(Failure::Off);
        }
        watch.over(timeout, step).await.inspect(|_| self.health.answered())
    }
}

/// The content of an upload, which reports how much of it has been taken.
struct Source<R> {
    reader: R,
    watch: Watch,
    listener: Arc<dyn Listener>,
    /// Tells the store's failure from the cache's.
    has_failed: Arc<AtomicBool>,
}

impl<R: Read> Read for Source<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size =
            self.reader.read(buffer).inspect_err(|_| self.has_failed.store(true, Relaxed))?;
        self.watch.moved(size as u64);
        self.listener.uploaded(size as u64);
        Ok(size)
    }
}
