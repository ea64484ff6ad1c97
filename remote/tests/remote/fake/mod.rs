//! A cache in memory, made from the generated services. It holds its client to the protocol, and
//! breaks the protocol itself in whichever way a test asks for.

mod bytestream;
mod execution;
mod services;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bazel_remote_apis::google::bytestream::byte_stream_server::ByteStreamServer;
use bazel_remote_apis::google::longrunning::operations_server::OperationsServer;
use hbuild_core::{Digest, DigestFunction};
use reapi::action_cache_server::ActionCacheServer;
use reapi::capabilities_server::CapabilitiesServer;
use reapi::content_addressable_storage_server::ContentAddressableStorageServer;
use reapi::execution_server::ExecutionServer;
use tonic::transport::server::{Server, TcpIncoming};
use tonic::{Request, Response, Status};

type Answer<T> = Result<Response<T>, Status>;

pub const SHA256: i32 = reapi::digest_function::Value::Sha256 as i32;
const BLAKE3: i32 = reapi::digest_function::Value::Blake3 as i32;
const ZSTD: i32 = reapi::compressor::Value::Zstd as i32;

/// What is served in place of a blob.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lie {
    Flipped,
    Short,
    Long,
    /// 256 MiB of zeros, compressed.
    Bomb,
    Garbage,
    /// Messages with no content, for ever.
    EmptyMessages,
    /// zstd frames with no content, for ever.
    EmptyFrames,
    /// The blob itself, after another that nobody asked for.
    Extra,
}

#[derive(Default)]
pub struct State {
    pub capabilities: reapi::CacheCapabilities,
    pub instance: String,
    pub lie: Option<Lie>,
    /// What SplitBlob says of any blob.
    pub chunk_list: Option<Vec<Digest>>,
    /// Calls that never answer.
    pub stalls: Vec<&'static str>,
    pub refusals: HashMap<&'static str, Status>,
    /// The status of each item in a batch of uploads.
    pub item_refusal: Option<tonic::Code>,
    pub calls: Vec<&'static str>,
    /// Those of the latest call.
    pub headers: http::HeaderMap,
    /// How often each of these calls, or an `item` of a batch, still finds the server out of resources.
    pub busy: HashMap<&'static str, usize>,
    /// By hash.
    pub blobs: HashMap<String, Vec<u8>>,
    chunks: HashMap<String, Vec<reapi::Digest>>,
    results: HashMap<String, reapi::ActionResult>,
    uploads: HashMap<String, Vec<u8>>,
}

#[derive(Clone)]
struct Service(Arc<Mutex<State>>);

pub struct Fake {
    pub port: u16,
    pub url: String,
    service: Service,
    _runtime: tokio::runtime::Runtime,
}

impl Fake {
    /// A server with BLAKE3 and zstd, and no chunks.
    pub fn start() -> Self {
        let capabilities = reapi::CacheCapabilities {
            digest_functions: vec![SHA256, BLAKE3],
            supported_compressors: vec![ZSTD],
            supported_batch_update_compressors: vec![ZSTD],
            ..Default::default()
        };
        let service = Service(Arc::new(Mutex::new(State { capabilities, ..Default::default() })));
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(2).enable_all().build().unwrap();
        let incoming = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()) });
        let incoming = incoming.unwrap().with_nodelay(Some(true));
        let port = incoming.local_addr().unwrap().port();
        let server = Server::builder()
            // Pings must not keep a stalled call alive.
            .http2_keepalive_interval(Some(std::time::Duration::from_millis(100)))
            .add_service(CapabilitiesServer::new(service.clone()))
            .add_service(ActionCacheServer::new(service.clone()))
            .add_service(ContentAddressableStorageServer::new(service.clone()))
            .add_service(ExecutionServer::new(service.clone()))
            .add_service(OperationsServer::new(service.clone()))
            .add_service(ByteStreamServer::new(service.clone()));
        runtime.spawn(server.serve_with_incoming(incoming));
        Self { port, url: format!("grpc://127.0.0.1:{port}"), service, _runtime: runtime }
    }

    /// A server that also splits and splices.
    pub fn chunking(average: u64) -> Self {
        let fake = Self::start();
        let mut capabilities = fake.state().capabilities.clone();
        capabilities.split_blob_support = true;
        capabilities.splice_blob_support = true;
        capabilities.fast_cdc_2020_params =
            Some(reapi::FastCdc2020Params { avg_chunk_size_bytes: average, seed: 0 });
        fake.state().capabilities = capabilities;
        fake
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.service.state()
    }

    pub fn count(&self, call: &str) -> usize {
        self.state().calls.iter().filter(|&&made| made == call).count()
    }

    pub fn hold(&self, data: Vec<u8>) -> Digest {
        let mut state = self.state();
        let digest = state.function().hash(&data);
        state.blobs.insert(digest.to_string(), data);
        digest
    }
}

impl Service {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Records a call, and stalls or refuses it if told to.
    async fn admit<T>(&self, call: &'static str, request: Request<T>) -> Result<T, Status> {
        let stalls = {
            let mut state = self.state();
            state.headers = request.metadata().clone().into_headers();
            state.calls.push(call);
            state.check_resources(call)?;
            state.refusals.get(call).cloned().map_or(Ok(state.stalls.contains(&call)), Err)?
        };
        if stalls {
            std::future::pending::<()>().await;
        }
        Ok(request.into_inner())
    }
}

impl State {
    fn function(&self) -> DigestFunction {
        match self.capabilities.digest_functions.contains(&BLAKE3) {
            true => DigestFunction::Blake3,
            false => DigestFunction::Sha256,
        }
    }

    fn check(&self, instance: &str, function: i32) -> Result<(), Status> {
        require(instance == self.instance, "instance")?;
        require((function == BLAKE3) == (self.function() == DigestFunction::Blake3), "function")
    }

    fn check_resources(&mut self, call: &str) -> Result<(), Status> {
        let Some(left @ 1..) = self.busy.get_mut(call) else { return Ok(()) };
        *left -= 1;
        Err(Status::resource_exhausted("slow down"))
    }

    fn check_batch(&self, size: i64) -> Result<(), Status> {
        let limit = self.capabilities.max_batch_total_size_bytes;
        require(limit <= 0 || size <= limit, "batch size")
    }

    fn store(&mut self, hash: &str, data: Vec<u8>) -> Result<(), Status> {
        require(!data.is_empty() && self.function().hash(&data).to_string() == hash, "content")?;
        self.blobs.insert(hash.to_owned(), data);
        Ok(())
    }

    /// A blob from `offset` on, as it goes over the wire.
    fn serve(&self, hash: &str, offset: usize, compressed: bool) -> Result<Vec<u8>, Status> {
        let blob = self.blobs.get(hash).ok_or_else(|| Status::not_found("no such blob"))?;
        let mut data = blob[offset..].to_vec();
        match self.lie {
            Some(Lie::Flipped) => data[0] ^= 1,
            Some(Lie::Short) => _ = data.pop(),
            Some(Lie::Long) => data.push(0),
            Some(Lie::Bomb) => return Ok(compress(&vec![0; 1 << 20]).repeat(256)),
            Some(Lie::Garbage) => return Ok(b"neither zstd nor the blob".to_vec()),
            _ => {}
        }
        Ok(if compressed { compress(&data) } else { data })
    }
}

fn compress(data: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(data, 1).unwrap()
}

fn require(holds: bool, what: &str) -> Result<(), Status> {
    holds.then_some(()).ok_or_else(|| Status::invalid_argument(format!("wrong {what}")))
}
