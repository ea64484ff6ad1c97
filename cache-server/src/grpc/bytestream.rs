//! The ByteStream service: blobs of any size, plain or in zstd, with resumption both ways.

use bazel_remote_apis::google::bytestream::byte_stream_server::ByteStream;
use bazel_remote_apis::google::bytestream::{
    QueryWriteStatusRequest, QueryWriteStatusResponse, ReadRequest, ReadResponse, WriteRequest,
    WriteResponse,
};
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Result, Status, Streaming};
use zstd::stream::raw::{DParameter, Decoder, Operation};

use super::resource::Resource;
use super::{Caller, Service};
use crate::auth::Access;
use crate::digest::{Digest, Scope};
use crate::store::codec::{MAX_PIECE, MAX_WINDOW_LOG};
use crate::transfer::{self, Writer};

/// An upload of a blob that is already stored ends early, but only after the stored copy has been
/// checked. For a larger blob than this, the client might time out during that check.
const MAX_READ_BACK: u64 = 64 << 20;

#[tonic::async_trait]
impl ByteStream for Service {
    type ReadStream = BoxStream<'static, Result<ReadResponse>>;

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Self::ReadStream>> {
        let (caller, request) = Caller::of(request);
        let Resource { instance, compressed, digest, .. } =
            Resource::parse(&request.resource_name, Access::Read)?;
        let scope = caller.grant.enter(&instance, Access::Read)?;
        drop(caller);
        let start = u64::try_from(request.read_offset).ok().filter(|start| *start <= digest.size);
        let start = start.ok_or_else(|| Status::out_of_range("read_offset is outside the blob"))?;
        let end = match request.read_limit {
            0 => digest.size,
            ..0 => return Err(Status::invalid_argument("read_limit must not be negative")),
            _ if compressed => {
                return Err(Status::invalid_argument("read_limit must be 0 with zstd"));
            }
            limit => digest.size.min(start + limit as u64),
        };
        let blob = self.0.run(move |store| store.lookup().require(scope, digest)).await;
        let metrics = &self.0.metrics;
        if blob.is_ok() { &metrics.blob_hits } else { &metrics.blob_misses }.inc();
        let data = transfer::download(self.0.clone(), blob?, start..end, compressed).await;
        Ok(Response::new(data.map_ok(|data| ReadResponse { data: data.into() }).boxed()))
    }

    async fn write(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> Result<Response<WriteResponse>> {
        let respond = |committed_size| Ok(Response::new(WriteResponse { committed_size }));
        let (Caller { grant, permit }, mut messages) = Caller::of(request);
        let first = messages.message().await?;
        let mut message = first.ok_or_else(|| Status::invalid_argument("the stream is empty"))?;
        let name = message.resource_name.clone();
        let Resource { instance, upload, compressed, digest } =
            Resource::parse(&name, Access::Write)?;
        let scope = grant.enter(&instance, Access::Write)?;
        self.0.check_size(digest.size)?;
        let start = u64::try_from(message.write_offset)
            .map_err(|_| Status::invalid_argument("write_offset must not be negative"))?;
        if (!message.finish_write || start > 0) && self.has_intact(scope, digest).await? {
            return respond(if compressed { -1 } else { digest.size as i64 });
        }
        // The middleware's permit covers a small blob that is whole in its first message.
        let whole = message.finish_write && !compressed && digest.size <= MAX_PIECE as u64;
        let permit = permit.filter(|_| whole);
        let _permit = match permit {
            Some(permit) => permit,
            None => self.0.permits.stream(digest.size).await.into(),
        };

        let mut writer = Writer::open(&self.0, scope, digest, &upload, start).await?;
        let mut inflater = compressed.then(Inflater::new).transpose()?;
        // With zstd this is an uncompressed start plus compressed bytes, as the protocol has it.
        let mut offset = message.write_offset;
        loop {
            if !message.resource_name.is_empty() && message.resource_name != name {
                return Err(Status::invalid_argument("resource_name changed within the stream"));
            }
            if message.write_offset != offset {
                return Err(Status::invalid_argument(format!("write_offset should be {offset}")));
            }
            offset += message.data.len() as i64;
            self.0.metrics.received_bytes.inc_by(message.data.len() as u64);
            match &mut inflater {
                Some(inflater) => inflater.write(&message.data, &mut writer).await?,
                None => writer.write(&message.data).await?,
            }
            if message.finish_write {
                writer.finish().await?;
                return respond(offset);
            }
            drop(message);
            match messages.message().await? {
                Some(next) => message = next,
                None => return respond(writer.position() as i64),
            }
        }
    }

    async fn query_write_status(
        &self,
        request: Request<QueryWriteStatusRequest>,
    ) -> Result<Response<QueryWriteStatusResponse>> {
        let (caller, request) = Caller::of(request);
        let Resource { instance, upload, digest, .. } =
            Resource::parse(&request.resource_name, Access::Write)?;
        let scope = caller.grant.enter(&instance, Access::Write)?;
        let (size, complete) = match self.0.partials.progress(scope, digest, &upload).await {
            Some(received) => (received, false),
            None => {
                (self.0.run(move |store| store.lookup().require(scope, digest)).await?.size, true)
            }
        };
        Ok(Response::new(QueryWriteStatusResponse { committed_size: size as i64, complete }))
    }
}

impl Service {
    async fn has_intact(&self, scope: Scope, digest: Digest) -> Result<bool> {
        if digest.size > MAX_READ_BACK {
            return Ok(false);
        }
        let job = self.0.run(move |store| {
            store.lookup().blob(scope, digest)?.map_or(Ok(false), |blob| store.scrub(&blob))
        });
        job.await
    }
}

/// Unpacks a zstd stream in small steps, however much a message expands.
struct Inflater {
    decoder: Decoder<'static>,
    buffer: Vec<u8>,
}

impl Inflater {
    fn new() -> Result<Self> {
        let mut decoder = Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(MAX_WINDOW_LOG.into()))?;
        Ok(Self { decoder, buffer: vec![0; 128 << 10] })
    }

    async fn write(&mut self, mut input: &[u8], writer: &mut Writer) -> Result<()> {
        loop {
            let step = self.decoder.run_on_buffers(input, &mut self.buffer).map_err(|error| {
                writer.forget();
                Status::invalid_argument(format!(
                    "not zstd with a window of 8 MiB or less: {error}"
                ))
            })?;
            input = &input[step.bytes_read..];
            writer.write(&self.buffer[..step.bytes_written]).await?;
            if input.is_empty() && step.bytes_written < self.buffer.len() {
                return Ok(());
            }
        }
    }
}
