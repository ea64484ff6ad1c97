//! One outgoing blob. The next piece is read while the last is sent.
//!
//! A stream that cannot deliver every byte ends with an error, never early.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tonic::{Code, Result, Status};

use crate::cache::{Cache, Job};
use crate::digest::Key;
use crate::store::codec::{self, Packed};
use crate::store::{Blob, Store};

const MESSAGE_SIZE: usize = 256 << 10;

/// The wanted bytes of one piece.
struct Part {
    key: Key,
    /// Where the piece starts in the blob.
    start: u64,
    /// Counted from there.
    wanted: Range<usize>,
}

/// The bytes of `range`, or if `compressed` a series of zstd frames that hold them.
pub async fn download(
    cache: Arc<Cache>,
    blob: Blob,
    range: Range<u64>,
    compressed: bool,
) -> BoxStream<'static, Result<Bytes>> {
    let permit = cache.permits.stream(blob.size).await;
    if blob.is_sliced() {
        cache.rechunk_queue.push(blob.key);
    }
    let sent = cache.metrics.sent_bytes.clone();
    let count = parts(&blob, range.clone()).count();
    if count == 0 {
        return stream::iter(compressed.then(|| Ok(codec::raw_frame(b"")))).boxed();
    }
    let (jobs, queue) = mpsc::channel(if cache.store.is_remote() { 4 } else { 1 });
    // A task of its own can release the permit when the client stops reading.
    tokio::spawn(async move {
        let blob = Arc::new(blob);
        let idle = cache.limits.idle_timeout;
        for part in parts(&blob, range) {
            let Ok(Ok(slot)) = tokio::time::timeout(idle, jobs.reserve()).await else { return };
            let blob = blob.clone();
            slot.send(cache.run(move |store| read(store, &blob, part, compressed)));
        }
        _ = tokio::time::timeout(idle, jobs.closed()).await;
        drop(permit);
    });
    let pieces = stream::try_unfold((queue, count), |(mut queue, left)| async move {
        if left == 0 {
            return Ok::<_, Status>(None);
        }
        let stalled = || Status::deadline_exceeded("the client stopped reading");
        let job: Job<Bytes> = queue.recv().await.ok_or_else(stalled)?;
        Ok(Some((job.await?, (queue, left - 1))))
    });
    let messages = pieces.map_ok(|mut piece: Bytes| {
        stream::iter(std::iter::from_fn(move || {
            (!piece.is_empty())
                .then(|| Ok::<_, Status>(piece.split_to(piece.len().min(MESSAGE_SIZE))))
        }))
    });
    messages.try_flatten().inspect_ok(move |bytes| _ = sent.inc_by(bytes.len() as u64)).boxed()
}

fn parts(blob: &Blob, range: Range<u64>) -> impl Iterator<Item = Part> + Send {
    let mut end = 0;
    blob.pieces().filter_map(move |(key, size)| {
        let start = end;
        end += size;
        let within = |offset: u64| (offset.clamp(start, end) - start) as usize;
        let wanted = within(range.start)..within(range.end);
        (!wanted.is_empty()).then_some(Part { key, start, wanted })
    })
}

fn read(
    store: &Store,
    blob: &Blob,
    Part { key, start, wanted }: Part,
    compressed: bool,
) -> Result<Bytes> {
    let piece = match store.load(&key) {
        // The blob may have been rechunked since the stream began, which removes its slices.
        Err(status) if status.code() == Code::NotFound && blob.is_sliced() => {
            let now = store.lookup().find(blob.key)?.ok_or(status)?;
            let range = start + wanted.start as u64..start + wanted.end as u64;
            let parts = parts(&now, range).map(|part| read(store, &now, part, compressed));
            return Ok(parts.collect::<Result<Vec<_>>>()?.concat().into());
        }
        // Drop every damaged chunk now, so that the client's next `FindMissingBlobs` lists them
        // all.
        Err(status) if status.code() == Code::DataLoss => {
            _ = store.scrub(blob);
            return Err(status);
        }
        piece => piece?,
    };
    if compressed && wanted.len() as u64 == piece.size {
        return Ok(piece.into_frame());
    }
    let data = piece.into_plain()?.slice(wanted);
    Ok(if compressed { Packed::new(data, None).into_frame() } else { data })
}
