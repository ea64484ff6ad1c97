//! Writing one blob as a stream, which resumes from what the server kept if the connection is cut.

use std::io::{self, Read, Write};

use bazel_remote_apis::google::bytestream as api;
use hbuild_core::Digest;
use prost::Message;
use tokio_stream::wrappers::ReceiverStream;

use super::{Blobs, ZSTD_LEVEL};
use crate::connection::{Failure, Lane, Purpose, Request, Retry, SLACK};
use crate::messages::method;
use crate::tasks::spawn;

/// The bounds on the content of one message.
const PIECE: std::ops::RangeInclusive<u64> = 4 << 10..=256 << 10;

/// One upload, as the server knows it.
struct Upload {
    name: String,
    compressed: bool,
    size: u64,
    /// How many plain bytes the server has.
    committed: u64,
}

impl Blobs {
    /// Sends what `open` gives, and tells whether the server has the blob now. A reader whose
    /// content is not the blob's must fail by its last read, as the store's readers do.
    pub(super) async fn write_stream<R: Read>(
        &self,
        digest: Digest,
        open: impl Fn() -> io::Result<R>,
    ) -> bool {
        let connection = &self.connection;
        let mut upload = self.new_upload(digest);
        let mut retry = Retry::new(connection, Purpose::Write, None);
        let mut furthest = 0;
        let mut may_resume = true;
        while connection.is_writable() {
            let failure = match self.write_rest(&upload, &open).await {
                Ok(Ok(())) => {
                    connection.stream_went_through();
                    self.note_sent(digest);
                    return true;
                }
                Ok(Err(failure)) => failure,
                Err(_) => return false,
            };
            if upload.committed > 0 && failure.code().is_some() {
                // Servers differ on the offsets of a resumed upload, but all can begin again.
                upload = self.new_upload(digest);
                may_resume = false;
                continue;
            }
            if retry.after(failure).await.is_err() {
                return false;
            }
            let status = if may_resume { self.query(&upload).await } else { None };
            match status {
                Some(status) if status.complete => {
                    self.note_sent(digest);
                    return true;
                }
                Some(status) => upload.committed = status.committed_size as u64,
                None => upload = self.new_upload(digest),
            }
            if upload.committed > furthest {
                furthest = upload.committed;
                retry.progressed();
            }
        }
        false
    }

    fn new_upload(&self, digest: Digest) -> Upload {
        let mut id = [0; 16];
        // Without randomness the name is still valid, and the server still verifies the content.
        let _ = getrandom::fill(&mut id);
        // The version and the variant of a random UUID.
        id[6] = id[6] & 0x0f | 0x40;
        id[8] = id[8] & 0x3f | 0x80;
        let uuid =
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| const_hex::encode(&id[part])).join("-");
        let compressed = self.connection.capabilities().zstd_streams;
        let name = self.resource(&format!("uploads/{uuid}/"), compressed, digest);
        Upload { name, compressed, size: digest.size, committed: 0 }
    }

    /// How far an upload has come, if the server knows and makes sense.
    async fn query(&self, upload: &Upload) -> Option<api::QueryWriteStatusResponse> {
        let connection = &self.connection;
        let message = api::QueryWriteStatusRequest { resource_name: upload.name.clone() };
        let request = connection.request(method::QUERY_WRITE, &message);
        let request = Request { purpose: Purpose::Query, ..request };
        let answer = connection.ask(request).await.ok()?;
        let status = api::QueryWriteStatusResponse::decode(answer).ok()?;
        (status.complete || (0..=upload.size as i64).contains(&status.committed_size))
            .then_some(status)
    }

    /// One attempt. The outer error is the source's.
    async fn write_rest<R: Read>(
        &self,
        upload: &Upload,
        open: impl Fn() -> io::Result<R>,
    ) -> io::Result<Result<(), Failure>> {
        let connection = &self.connection;
        let Ok(call) = connection.call(Lane::Bulk) else { return Ok(Err(Failure::Off)) };
        tracing::debug!(upload.name, upload.committed, "writing a stream");
        let batch = connection.capabilities().batch;
        let mut pieces = self.outgoing.blocking(|| Pieces::new(open()?, upload, batch)).await?;
        let (sender, requests) = tokio::sync::mpsc::channel(2);
        let asking = call.clone().ask(method::WRITE, ReceiverStream::new(requests), SLACK);
        let mut answer = spawn(asking);
        // The first offset counts plain bytes; later ones add the bytes as they were sent.
        let mut offset = upload.committed;
        let mut resource_name = upload.name.clone();
        loop {
            let data = self.outgoing.blocking(|| pieces.next()).await?;
            let size = data.len() as u64;
            let request = api::WriteRequest {
                resource_name: std::mem::take(&mut resource_name),
                write_offset: offset as i64,
                finish_write: pieces.left == 0,
                data,
            };
            let sending = async {
                tokio::select! {
                    Ok(()) = sender.send(request.encode_to_vec().into()) => Ok(None),
                    early = &mut answer => early.map(Some),
                }
            };
            match call.watch(connection.settings.idle_timeout, sending).await {
                Ok(None) => connection.listener.uploaded(size),
                Ok(Some(early)) => return Ok(upload.check(early, false)),
                Err(failure) => return Ok(Err(failure)),
            }
            offset += size;
            if request.finish_write {
                break;
            }
        }
        drop(sender);
        let timeout = connection.timeout_after(offset - upload.committed, upload.size);
        Ok(call.watch(timeout, answer).await.and_then(|it| upload.check(it, true)))
    }
}

impl Upload {
    /// Whether an answer says that the blob is stored. One may come early, if it was there already.
    fn check(&self, answer: bytes::Bytes, all_sent: bool) -> Result<(), Failure> {
        match api::WriteResponse::decode(answer).map(|answer| answer.committed_size) {
            Ok(size) if size == self.size as i64 => Ok(()),
            Ok(size) if self.compressed && (size == -1 || all_sent && size > 0) => Ok(()),
            _ => Err(Failure::malformed()),
        }
    }
}

/// Cuts the rest of a blob into the contents of messages.
struct Pieces<R> {
    source: R,
    left: u64,
    piece: u64,
    encoder: Option<zstd::Encoder<'static, Vec<u8>>>,
}

impl<R: Read> Pieces<R> {
    fn new(mut source: R, upload: &Upload, batch: u64) -> io::Result<Self> {
        // Reading what the server already has lets the source verify the whole blob.
        io::copy(&mut source.by_ref().take(upload.committed), &mut io::sink())?;
        let encoder = upload.compressed.then(|| zstd::Encoder::new(Vec::new(), ZSTD_LEVEL));
        Ok(Self {
            source,
            left: upload.size - upload.committed,
            // A server with small batches may take only small messages.
            piece: (batch / 2).clamp(*PIECE.start(), *PIECE.end()),
            encoder: encoder.transpose()?,
        })
    }

    fn next(&mut self) -> io::Result<Vec<u8>> {
        let mut plain = vec![0; self.left.min(self.piece) as usize];
        self.source.read_exact(&mut plain)?;
        self.left -= plain.len() as u64;
        let Some(encoder) = &mut self.encoder else { return Ok(plain) };
        encoder.write_all(&plain)?;
        // Each message ends a block, so the server can keep all that it has received.
        if self.left == 0 { encoder.do_finish() } else { encoder.flush() }?;
        Ok(std::mem::take(encoder.get_mut()))
    }
}
