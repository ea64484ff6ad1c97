//! The fake's ByteStream service.

use std::io::Write;
use std::time::Duration;

use bazel_remote_apis::google::bytestream::*;
use futures_util::stream::{self, BoxStream, StreamExt};
use hbuild_core::DigestFunction;
use tonic::{Request, Response, Status, Streaming};

use super::{Lie, Service, State, ZSTD, compress, require};

impl State {
    /// The hash in a resource name, and whether the content is compressed.
    fn parse(&self, name: &str, upload: bool) -> Result<(String, bool), Status> {
        let mut parts = name.split('/');
        let mut expect = |word: &str| require(parts.next() == Some(word), "name");
        self.instance.split_terminator('/').try_for_each(&mut expect)?;
        let mut parts: Vec<_> = parts.collect();
        if upload {
            require(matches!(parts[..], ["uploads", uuid, ..] if uuid.len() == 36), "name")?;
            parts.drain(..2);
        }
        let (compressed, rest) = match &parts[..] {
            ["compressed-blobs", "zstd", rest @ ..] => (true, rest),
            ["blobs", rest @ ..] => (false, rest),
            _ => return Err(Status::invalid_argument("wrong name")),
        };
        require(!compressed || self.capabilities.supported_compressors == [ZSTD], "form")?;
        match (self.function(), rest) {
            (DigestFunction::Blake3, ["blake3", hash, _]) | (DigestFunction::Sha256, [hash, _]) => {
                Ok((hash.to_string(), compressed))
            }
            _ => Err(Status::invalid_argument("wrong name")),
        }
    }
}

#[tonic::async_trait]
impl byte_stream_server::ByteStream for Service {
    type ReadStream = BoxStream<'static, Result<ReadResponse, Status>>;

    async fn read(
        &self,
        request: Request<ReadRequest>,
    ) -> Result<Response<Self::ReadStream>, Status> {
        let request = self.admit("read", request).await?;
        let state = self.state();
        let (hash, compressed) = state.parse(&request.resource_name, false)?;
        let data = state.serve(&hash, request.read_offset as usize, compressed)?;
        let pieces = match state.lie {
            Some(Lie::EmptyMessages) => {
                let pause = |()| tokio::time::sleep(Duration::from_millis(10));
                stream::repeat(()).then(pause).map(|()| Vec::new()).boxed()
            }
            Some(Lie::EmptyFrames) => stream::repeat(compress(&[]).repeat(1000)).boxed(),
            _ => stream::iter(data.chunks(100_000).map(Vec::from).collect::<Vec<_>>()).boxed(),
        };
        Ok(Response::new(pieces.map(|data| Ok(ReadResponse { data })).boxed()))
    }

    async fn write(
        &self,
        request: Request<Streaming<WriteRequest>>,
    ) -> Result<Response<WriteResponse>, Status> {
        let mut requests = self.admit("write", request).await?;
        let mut request = requests.message().await?.ok_or_else(|| Status::aborted("empty"))?;
        let name = request.resource_name.clone();
        let mut offset = request.write_offset;
        let (hash, compressed) = self.state().parse(&name, true)?;
        let mut kept = self.state().uploads.remove(&name).unwrap_or_default();
        require(offset as usize <= kept.len(), "first offset")?;
        kept.truncate(offset as usize);
        self.state().uploads.insert(name.clone(), kept);
        let mut zstd = zstd::stream::write::Decoder::new(Vec::new())?;
        loop {
            require(request.write_offset == offset, "offset")?;
            offset += request.data.len() as i64;
            if compressed {
                zstd.write_all(&request.data).and_then(|()| zstd.flush())?;
                request.data = std::mem::take(zstd.get_mut());
            }
            self.state().uploads.entry(name.clone()).or_default().extend_from_slice(&request.data);
            if request.finish_write {
                let data = self.state().uploads.remove(&name).unwrap_or_default();
                self.state().store(&hash, data)?;
                return Ok(Response::new(WriteResponse { committed_size: offset }));
            }
            request = requests.message().await?.ok_or_else(|| Status::aborted("unfinished"))?;
        }
    }

    async fn query_write_status(
        &self,
        request: Request<QueryWriteStatusRequest>,
    ) -> Result<Response<QueryWriteStatusResponse>, Status> {
        let request = self.admit("query", request).await?;
        let size = self.state().uploads.get(&request.resource_name).map(Vec::len);
        let committed_size = size.ok_or_else(|| Status::not_found("no such upload"))? as i64;
        Ok(Response::new(QueryWriteStatusResponse { committed_size, complete: false }))
    }
}
