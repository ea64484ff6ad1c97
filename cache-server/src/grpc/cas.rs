//! The ContentAddressableStorage service.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Result, Status, Streaming};

use super::reapi::content_addressable_storage_server::ContentAddressableStorage;
use super::reapi::{self, chunking_function, compressor};
use super::{Caller, Service, batch, parse_digests, tree};
use crate::auth::Access;
use crate::digest::{Digest, Scope};
use crate::store::Form;
use crate::store::codec::{MAX_PIECE, MIN_CHUNK};
use crate::transfer;

const CHUNKS_PER_MESSAGE: usize = 8192;

impl Service {
    /// A blob's chunks, and the function that gives chunks of such sizes.
    async fn split(&self, scope: Scope, digest: Digest) -> Result<(Vec<reapi::Digest>, i32)> {
        let mut blob = self.0.run(move |store| store.lookup().require(scope, digest)).await?;
        if blob.is_sliced() {
            blob = transfer::rechunk(&self.0, blob.key).await?;
        }
        // Chunks of an HTTP upload can be named by the other digest function. Any blob is a valid
        // chunk of itself.
        let chunks = match blob.form {
            Form::Chunks(all) if all.iter().all(|one| one.function == digest.function) => all,
            _ => vec![digest],
        };
        let usual = chunks.iter().rev().skip(1).all(|chunk| chunk.size >= MIN_CHUNK as u64)
            && chunks.iter().all(|chunk| chunk.size <= MAX_PIECE as u64);
        let function = match usual {
            true => chunking_function::Value::FastCdc2020,
            false => chunking_function::Value::Unknown,
        };
        Ok((chunks.into_iter().map(Digest::to_proto).collect(), function.into()))
    }
}

#[tonic::async_trait]
impl ContentAddressableStorage for Service {
    type GetTreeStream = BoxStream<'static, Result<reapi::GetTreeResponse>>;
    type GetChunkMappingStream = BoxStream<'static, Result<reapi::GetChunkMappingResponse>>;

    async fn find_missing_blobs(
        &self,
        request: Request<reapi::FindMissingBlobsRequest>,
    ) -> Result<Response<reapi::FindMissingBlobsResponse>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let job = self.0.run(move |store| {
            let mut lookup = store.lookup();
            let mut missing_blob_digests = Vec::new();
            for digests in parse_digests(function, request.blob_digests)?.chunks(1024) {
                lookup.prefetch(scope, digests)?;
                for digest in digests {
                    if lookup.blob(scope, *digest)?.is_none() {
                        missing_blob_digests.push(digest.to_proto());
                    }
                }
            }
            Ok(Response::new(reapi::FindMissingBlobsResponse { missing_blob_digests }))
        });
        job.await
    }

    async fn batch_update_blobs(
        &self,
        request: Request<reapi::BatchUpdateBlobsRequest>,
    ) -> Result<Response<reapi::BatchUpdateBlobsResponse>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Write)?;
        let responses = batch::update(&self.0, scope, function, request.requests).await?;
        Ok(Response::new(reapi::BatchUpdateBlobsResponse { responses }))
    }

    async fn batch_read_blobs(
        &self,
        request: Request<reapi::BatchReadBlobsRequest>,
    ) -> Result<Response<reapi::BatchReadBlobsResponse>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let zstd = request.acceptable_compressors.contains(&compressor::Value::Zstd.into());
        let digests = parse_digests(function, request.digests)?;
        drop(caller);
        let (responses, permit) = batch::read(&self.0, scope, digests, zstd).await?;
        let mut response = Response::new(reapi::BatchReadBlobsResponse { responses });
        response.extensions_mut().insert(Arc::new(permit));
        Ok(response)
    }

    async fn get_tree(
        &self,
        request: Request<reapi::GetTreeRequest>,
    ) -> Result<Response<Self::GetTreeStream>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let root = Digest::from_proto(function, request.root_digest.as_ref())?;
        self.0.run(move |store| store.lookup().require(scope, root)).await?;
        tree::pages(self.0.clone(), scope, root, request.page_size, &request.page_token)
            .map(Response::new)
    }

    async fn split_blob(
        &self,
        request: Request<reapi::SplitBlobRequest>,
    ) -> Result<Response<reapi::SplitBlobResponse>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let digest = Digest::from_proto(function, request.blob_digest.as_ref())?;
        let (chunk_digests, chunking_function) = self.split(scope, digest).await?;
        Ok(Response::new(reapi::SplitBlobResponse { chunk_digests, chunking_function }))
    }

    async fn get_chunk_mapping(
        &self,
        request: Request<reapi::GetChunkMappingRequest>,
    ) -> Result<Response<Self::GetChunkMappingStream>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Read)?;
        let digest = Digest::from_proto(function, request.blob_digest.as_ref())?;
        let (chunks, chunking_function) = self.split(scope, digest).await?;
        let messages = stream::iter(chunks).chunks(CHUNKS_PER_MESSAGE).map(move |chunk_digests| {
            Ok(reapi::GetChunkMappingResponse { chunk_digests, chunking_function })
        });
        Ok(Response::new(messages.boxed()))
    }

    async fn splice_blob(
        &self,
        request: Request<reapi::SpliceBlobRequest>,
    ) -> Result<Response<reapi::SpliceBlobResponse>> {
        let (caller, request) = Caller::of(request);
        let (scope, function) =
            caller.enter(&request.instance_name, request.digest_function, Access::Write)?;
        let digest = Digest::from_proto(function, request.blob_digest.as_ref())?;
        let chunks = parse_digests(function, request.chunk_digests)?;
        drop(caller);
        transfer::splice(&self.0, scope, digest, chunks).await?;
        Ok(Response::new(reapi::SpliceBlobResponse { blob_digest: request.blob_digest }))
    }

    async fn register_chunk_mapping(
        &self,
        request: Request<Streaming<reapi::RegisterChunkMappingRequest>>,
    ) -> Result<Response<reapi::RegisterChunkMappingResponse>> {
        let (caller, mut messages) = Caller::of(request);
        let first = messages.message().await?;
        let first = first.ok_or_else(|| Status::invalid_argument("the stream is empty"))?;
        let (scope, function) =
            caller.enter(&first.instance_name, first.digest_function, Access::Write)?;
        let digest = Digest::from_proto(function, first.blob_digest.as_ref())?;
        self.0.check_size(digest.size)?;
        let mut chunks = parse_digests(function, first.chunk_digests)?;
        drop(caller);
        while let Some(message) = messages.message().await? {
            chunks.extend(parse_digests(function, message.chunk_digests)?);
            transfer::check_chunk_count(digest, chunks.len())?;
        }
        transfer::splice(&self.0, scope, digest, chunks).await?;
        Ok(Response::new(reapi::RegisterChunkMappingResponse { blob_digest: first.blob_digest }))
    }
}
