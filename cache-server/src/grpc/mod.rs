//! The cache's part of the Remote Execution API, version 2.

mod batch;
mod bytestream;
mod cas;
mod resource;
mod results;
mod tree;

use std::sync::Arc;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bazel_remote_apis::build::bazel::semver::SemVer;
use bazel_remote_apis::google::bytestream::byte_stream_server::ByteStreamServer;
use reapi::action_cache_server::ActionCacheServer;
use reapi::capabilities_server::{Capabilities, CapabilitiesServer};
use reapi::content_addressable_storage_server::ContentAddressableStorageServer;
use reapi::{compressor, digest_function, symlink_absolute_path_strategy};
use tonic::service::Routes;
use tonic::{Request, Response, Result, Status};

use crate::auth::{Access, Grant};
use crate::cache::Cache;
use crate::digest::{Digest, Function, Scope};
use crate::permits::Permit;
use crate::store::codec::AVERAGE_CHUNK;

pub const MAX_MESSAGE: usize = crate::store::results::MAX_MESSAGE as usize;
/// Leaves room for digests within the 4 MiB that clients accept by default.
const MAX_BATCH_BYTES: u64 = (4 << 20) - (64 << 10);
const MAX_DIGESTS: usize = 100_000;

#[derive(Clone)]
struct Service(Arc<Cache>);

pub fn routes(cache: Arc<Cache>) -> Routes {
    let service = Service(cache);
    let cas = ContentAddressableStorageServer::new(service.clone());
    Routes::new(CapabilitiesServer::new(service.clone()))
        .add_service(cas.max_decoding_message_size(MAX_MESSAGE))
        .add_service(ActionCacheServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE))
        .add_service(ByteStreamServer::new(service).max_decoding_message_size(MAX_MESSAGE))
        .prepare()
}

/// What the middleware attached to a request.
struct Caller {
    grant: Grant,
    /// For the memory of the request's first message.
    permit: Option<Arc<Permit>>,
}

impl Caller {
    fn of<T>(request: Request<T>) -> (Self, T) {
        let (_, mut extensions, message) = request.into_parts();
        let grant = extensions.remove().expect("the middleware admitted the request");
        (Self { grant, permit: extensions.remove() }, message)
    }

    fn enter(&self, instance: &str, function: i32, access: Access) -> Result<(Scope, Function)> {
        Ok((self.grant.enter(instance, access)?, Function::from_proto(function)?))
    }
}

fn check_count(count: usize) -> Result<()> {
    if count > MAX_DIGESTS {
        let message = format!("a call takes at most {MAX_DIGESTS} digests");
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

fn parse_digests(function: Function, digests: Vec<reapi::Digest>) -> Result<Vec<Digest>> {
    check_count(digests.len())?;
    digests.iter().map(|digest| Digest::from_proto(function, Some(digest))).collect()
}

#[tonic::async_trait]
impl Capabilities for Service {
    async fn get_capabilities(
        &self,
        request: Request<reapi::GetCapabilitiesRequest>,
    ) -> Result<Response<reapi::ServerCapabilities>> {
        let (caller, request) = Caller::of(request);
        caller.grant.enter(&request.instance_name, Access::Read)?;
        let zstd = vec![compressor::Value::Zstd.into()];
        let functions = [digest_function::Value::Sha256, digest_function::Value::Blake3];
        let cache = reapi::CacheCapabilities {
            digest_functions: functions.map(i32::from).into(),
            action_cache_update_capabilities: Some(reapi::ActionCacheUpdateCapabilities {
                update_enabled: caller.grant.access == Access::Write,
            }),
            max_batch_total_size_bytes: MAX_BATCH_BYTES as i64,
            symlink_absolute_path_strategy: symlink_absolute_path_strategy::Value::Allowed.into(),
            supported_compressors: zstd.clone(),
            supported_batch_update_compressors: zstd,
            max_cas_blob_size_bytes: self.0.limits.max_blob_size as i64,
            split_blob_support: true,
            splice_blob_support: true,
            fast_cdc_2020_params: Some(reapi::FastCdc2020Params {
                avg_chunk_size_bytes: AVERAGE_CHUNK as u64,
                seed: 0,
            }),
            ..Default::default()
        };
        let version = |minor| Some(SemVer { major: 2, minor, ..Default::default() });
        Ok(Response::new(reapi::ServerCapabilities {
            cache_capabilities: Some(cache),
            low_api_version: version(0),
            high_api_version: version(13),
            ..Default::default()
        }))
    }
}
