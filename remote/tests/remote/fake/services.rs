//! The fake's services of the Remote Execution API.

use bazel_remote_apis::build::bazel::remote::execution::v2::*;
use bazel_remote_apis::google::rpc;
use futures_util::stream::Empty;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, Lie, Service, ZSTD, require};

fn status(outcome: Result<(), Status>) -> Option<rpc::Status> {
    let (code, message) =
        outcome.err().map(|it| (it.code() as i32, it.message().to_owned())).unwrap_or_default();
    Some(rpc::Status { code, message, details: Vec::new() })
}

fn message(digest: &hbuild_core::Digest) -> Digest {
    Digest { hash: digest.to_string(), size_bytes: digest.size as i64 }
}

#[tonic::async_trait]
impl capabilities_server::Capabilities for Service {
    async fn get_capabilities(
        &self,
        request: Request<GetCapabilitiesRequest>,
    ) -> Answer<ServerCapabilities> {
        let request = self.admit("capabilities", request).await?;
        require(request.instance_name == self.state().instance, "instance")?;
        let cache_capabilities = Some(self.state().capabilities.clone());
        let execution_capabilities =
            Some(ExecutionCapabilities { exec_enabled: true, ..Default::default() });
        Ok(Response::new(ServerCapabilities {
            cache_capabilities,
            execution_capabilities,
            ..Default::default()
        }))
    }
}

#[tonic::async_trait]
impl action_cache_server::ActionCache for Service {
    async fn get_action_result(
        &self,
        request: Request<GetActionResultRequest>,
    ) -> Answer<ActionResult> {
        let request = self.admit("get", request).await?;
        let state = self.state();
        state.check(&request.instance_name, request.digest_function)?;
        let result = state.results.get(&request.action_digest.unwrap().hash).cloned();
        result.map(Response::new).ok_or_else(|| Status::not_found("no such result"))
    }

    async fn update_action_result(
        &self,
        request: Request<UpdateActionResultRequest>,
    ) -> Answer<ActionResult> {
        let request = self.admit("put", request).await?;
        let mut state = self.state();
        let result = request.action_result.unwrap();
        state.check(&request.instance_name, request.digest_function)?;
        state.results.insert(request.action_digest.unwrap().hash, result.clone());
        Ok(Response::new(result))
    }
}

#[tonic::async_trait]
impl content_addressable_storage_server::ContentAddressableStorage for Service {
    type GetTreeStream = Empty<Result<GetTreeResponse, Status>>;
    type GetChunkMappingStream = Empty<Result<GetChunkMappingResponse, Status>>;

    async fn find_missing_blobs(
        &self,
        request: Request<FindMissingBlobsRequest>,
    ) -> Answer<FindMissingBlobsResponse> {
        let request = self.admit("find", request).await?;
        let state = self.state();
        let mut missing_blob_digests = request.blob_digests;
        state.check(&request.instance_name, request.digest_function)?;
        require(missing_blob_digests.iter().all(|digest| digest.size_bytes > 0), "size")?;
        missing_blob_digests.retain(|digest| !state.blobs.contains_key(&digest.hash));
        Ok(Response::new(FindMissingBlobsResponse { missing_blob_digests }))
    }

    async fn batch_update_blobs(
        &self,
        request: Request<BatchUpdateBlobsRequest>,
    ) -> Answer<BatchUpdateBlobsResponse> {
        let request = self.admit("batch update", request).await?;
        let mut state = self.state();
        state.check(&request.instance_name, request.digest_function)?;
        state.check_batch(request.requests.iter().map(|item| item.data.len() as i64).sum())?;
        let mut responses = Vec::new();
        for batch_update_blobs_request::Request { digest, mut data, compressor } in request.requests
        {
            if compressor == ZSTD {
                require(state.capabilities.supported_batch_update_compressors == [ZSTD], "form")?;
                data = zstd::decode_all(&data[..])?;
            }
            let outcome = match state.item_refusal {
                Some(code) => Err(Status::new(code, "no room")),
                None => (state.check_resources("item"))
                    .and_then(|()| state.store(&digest.as_ref().unwrap().hash, data)),
            };
            responses
                .push(batch_update_blobs_response::Response { digest, status: status(outcome) });
        }
        Ok(Response::new(BatchUpdateBlobsResponse { responses }))
    }

    async fn batch_read_blobs(
        &self,
        request: Request<BatchReadBlobsRequest>,
    ) -> Answer<BatchReadBlobsResponse> {
        let request = self.admit("batch read", request).await?;
        let mut state = self.state();
        state.check(&request.instance_name, request.digest_function)?;
        state.check_batch(request.digests.iter().map(|digest| digest.size_bytes).sum())?;
        let compressed = request.acceptable_compressors.contains(&ZSTD);
        let extra = (state.lie == Some(Lie::Extra)).then(|| batch_read_blobs_response::Response {
            digest: Some(message(&state.function().hash(b"extra"))),
            data: b"extra".to_vec(),
            ..Default::default()
        });
        let asked = request.digests.into_iter().map(|digest| {
            let served = state
                .check_resources("item")
                .and_then(|()| state.serve(&digest.hash, 0, compressed));
            batch_read_blobs_response::Response {
                digest: Some(digest),
                data: served.clone().unwrap_or_default(),
                compressor: if compressed { ZSTD } else { 0 },
                status: status(served.map(drop)),
            }
        });
        let responses = extra.into_iter().chain(asked).collect();
        Ok(Response::new(BatchReadBlobsResponse { responses }))
    }

    async fn split_blob(&self, request: Request<SplitBlobRequest>) -> Answer<SplitBlobResponse> {
        let request = self.admit("split", request).await?;
        let state = self.state();
        state.check(&request.instance_name, request.digest_function)?;
        let chunk_digests =
            (state.chunk_list.as_ref().map(|list| list.iter().map(message).collect()))
                .or_else(|| state.chunks.get(&request.blob_digest.unwrap().hash).cloned())
                .ok_or_else(|| Status::not_found("not spliced"))?;
        Ok(Response::new(SplitBlobResponse { chunk_digests, ..Default::default() }))
    }

    async fn splice_blob(&self, request: Request<SpliceBlobRequest>) -> Answer<SpliceBlobResponse> {
        let request = self.admit("splice", request).await?;
        let mut state = self.state();
        let mut data = Vec::new();
        state.check(&request.instance_name, request.digest_function)?;
        for chunk in &request.chunk_digests {
            data.extend(state.serve(&chunk.hash, 0, false)?);
        }
        let blob = request.blob_digest.unwrap();
        state.store(&blob.hash, data)?;
        state.chunks.insert(blob.hash.clone(), request.chunk_digests);
        Ok(Response::new(SpliceBlobResponse { blob_digest: Some(blob) }))
    }

    async fn get_tree(&self, _: Request<GetTreeRequest>) -> Answer<Self::GetTreeStream> {
        Err(Status::unimplemented(""))
    }

    async fn get_chunk_mapping(
        &self,
        _: Request<GetChunkMappingRequest>,
    ) -> Answer<Self::GetChunkMappingStream> {
        Err(Status::unimplemented(""))
    }

    async fn register_chunk_mapping(
        &self,
        _: Request<Streaming<RegisterChunkMappingRequest>>,
    ) -> Answer<RegisterChunkMappingResponse> {
        Err(Status::unimplemented(""))
    }
}
