//! Reading one blob as a stream, which resumes after the connection is cut.

use std::io::{self, Write};
use std::time::Instant;

use bazel_remote_apis::google::bytestream::ReadRequest;
use hbuild_core::Digest;
use prost::Message;
use tonic::Code;
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::Blobs;
use crate::connection::{Failure, Lane, Purpose, Retry};
use crate::messages::{LARGEST_MESSAGE, Piece, method};

/// A window of 8 MiB serves zstd's levels up to 19. A blob that needs more is read uncompressed.
const WINDOW_LOG: u32 = 23;
const BUFFER: usize = 256 << 10;

/// Why an attempt ended early.
enum Stop {
    Call(Failure),
    Undecodable,
    /// The server has more or less than the digest says, or knows that it is wrong.
    Damaged,
    Store(io::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        match failure.code() {
            Some(Code::DataLoss) => Self::Damaged,
            _ => Self::Call(failure),
        }
    }
}

/// Takes the bytes of a blob, and no more.
struct Sink<'a> {
    writer: &'a mut (dyn Write + Send),
    left: u64,
}

impl Sink<'_> {
    fn take(&mut self, data: &[u8]) -> Result<(), Stop> {
        self.left = self.left.checked_sub(data.len() as u64).ok_or(Stop::Damaged)?;
        self.writer.write_all(data).map_err(Stop::Store)
    }
}

struct Inflater {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
}

impl Inflater {
    fn new() -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG))?;
        Ok(Self { decoder, buffer: vec![0; BUFFER] })
    }

    fn inflate(&mut self, mut data: &[u8], sink: &mut Sink<'_>) -> Result<(), Stop> {
        loop {
            let step = self.decoder.run_on_buffers(data, &mut self.buffer);
            let step = step.map_err(|_| Stop::Undecodable)?;
            sink.take(&self.buffer[..step.bytes_written])?;
            data = &data[step.bytes_read..];
            if data.is_empty() && step.bytes_written < BUFFER {
                return Ok(());
            }
        }
    }
}

impl Blobs {
    /// Tells whether as many bytes as the digest says were written. The caller verifies them.
    pub(super) async fn read_stream(
        &self,
        digest: Digest,
        writer: &mut (dyn Write + Send),
    ) -> io::Result<bool> {
        let connection = &self.connection;
        let mut sink = Sink { writer, left: digest.size };
        let mut compressed = connection.capabilities().zstd_streams;
        let mut retry = Retry::new(connection, Purpose::Read, None);
        loop {
            let left_before = sink.left;
            let failure = match self.read_rest(digest, compressed, &mut sink).await {
                Ok(()) if sink.left == 0 => {
                    connection.stream_went_through();
                    return Ok(true);
                }
                Err(Stop::Store(error)) => return Err(error),
                Err(Stop::Undecodable) => None,
                // Some servers cannot begin in the middle of a compressed blob.
                Err(Stop::Call(failure)) if compressed && rejects_compression(&failure) => None,
                Err(Stop::Call(failure)) => Some(failure),
                Ok(()) | Err(Stop::Damaged) => {
                    self.note_damaged(digest);
                    return Ok(false);
                }
            };
            if sink.left < left_before {
                retry.progressed();
            }
            let again = match failure {
                Some(failure) => retry.after(failure).await.is_ok(),
                None => std::mem::take(&mut compressed),
            };
            if !again || sink.left == 0 {
                return Ok(sink.left == 0);
            }
        }
    }

    async fn read_rest(
        &self,
        digest: Digest,
        compressed: bool,
        sink: &mut Sink<'_>,
    ) -> Result<(), Stop> {
        let connection = &self.connection;
        let idle = connection.settings.idle_timeout;
        let request = ReadRequest {
            resource_name: self.resource("", compressed, digest),
            read_offset: (digest.size - sink.left) as i64,
            read_limit: 0,
        };
        tracing::debug!(request.resource_name, request.read_offset, "reading a stream");
        let request = futures_util::stream::iter([request.encode_to_vec().into()]);
        let call = connection.call(Lane::Bulk)?;
        // A server may fill a message with content, and add the framing on top.
        let opening = call.clone().open(method::READ, request, LARGEST_MESSAGE + 1024);
        let mut answers = call.watch(idle, opening).await?;
        let mut inflater = compressed.then(Inflater::new).transpose().map_err(Stop::Store)?;
        let left_before = sink.left;
        let mut received = 0;
        let mut last_data = Instant::now();
        while let Some(message) = call.watch(idle, async { Ok(answers.message().await?) }).await? {
            received += message.len() as u64;
            let data = Piece::decode(message).map_err(|_| Failure::malformed())?.data;
            connection.listener.downloaded(data.len() as u64);
            if !data.is_empty() {
                let write = || match &mut inflater {
                    Some(inflater) => inflater.inflate(&data, sink),
                    None => sink.take(&data),
                };
                self.incoming.blocking(write).await?;
                last_data = Instant::now();
            } else if last_data.elapsed() > idle {
                return Err(Failure::Stalled.into());
            }
            // Padding, or zstd frames that hold nothing, could go on for ever.
            if received / 4 > left_before - sink.left + BUFFER as u64 {
                return Err(Stop::Damaged);
            }
        }
        Ok(())
    }
}

fn rejects_compression(failure: &Failure) -> bool {
    matches!(failure.code(), Some(Code::InvalidArgument | Code::Unimplemented | Code::OutOfRange))
}
