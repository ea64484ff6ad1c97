//! REAPI's calls, with as little between the test and the wire as will do.

use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{
    QueryWriteStatusRequest, ReadRequest, ReadResponse, WriteRequest,
};
use futures_util::TryStreamExt;
use reapi::action_cache_client::ActionCacheClient;
use reapi::capabilities_client::CapabilitiesClient;
use reapi::content_addressable_storage_client::ContentAddressableStorageClient;
use reapi::{ActionResult, Digest};
use sha2::Digest as _;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Result, Streaming};

use super::{KIB, reapi};

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    instance: String,
    token: Option<String>,
    pub function: i32,
}

impl Client {
    /// Uses BLAKE3 and the empty instance.
    pub fn new(channel: Channel) -> Self {
        let function = reapi::digest_function::Value::Blake3.into();
        Self { channel, instance: String::new(), token: None, function }
    }

    /// Leaves the function unnamed, as old clients do.
    pub fn sha256(&self) -> Self {
        Self { function: 0, ..self.clone() }
    }

    pub fn instance(&self, name: &str) -> Self {
        Self { instance: name.into(), ..self.clone() }
    }

    pub fn token(&self, secret: &str) -> Self {
        Self { token: Some(secret.into()), ..self.clone() }
    }

    pub fn digest(&self, data: &[u8]) -> Digest {
        let hash = match self.function {
            0 => const_hex::encode(sha2::Sha256::digest(data)),
            _ => blake3::hash(data).to_string(),
        };
        Digest { hash, size_bytes: data.len() as i64 }
    }

    pub fn cas(&self) -> ContentAddressableStorageClient<Channel> {
        ContentAddressableStorageClient::new(self.channel.clone())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request
                .metadata_mut()
                .insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        request
    }

    /// `kind` is `blobs` or `compressed-blobs/zstd`, after `uploads/ID/` for a write.
    pub fn name(&self, kind: &str, digest: &Digest) -> String {
        let function = if self.function == 0 { "" } else { "blake3/" };
        let name =
            format!("{}/{kind}/{function}{}/{}", self.instance, digest.hash, digest.size_bytes);
        name.trim_start_matches('/').into()
    }

    pub async fn capabilities(&self) -> Result<reapi::CacheCapabilities> {
        let request =
            self.request(reapi::GetCapabilitiesRequest { instance_name: self.instance.clone() });
        let reply = CapabilitiesClient::new(self.channel.clone()).get_capabilities(request).await?;
        Ok(reply.into_inner().cache_capabilities.unwrap())
    }

    pub async fn missing(&self, digests: &[Digest]) -> Result<Vec<Digest>> {
        let request = self.request(reapi::FindMissingBlobsRequest {
            instance_name: self.instance.clone(),
            blob_digests: digests.into(),
            digest_function: self.function,
        });
        Ok(self.cas().find_missing_blobs(request).await?.into_inner().missing_blob_digests)
    }

    pub async fn has(&self, digest: &Digest) -> bool {
        self.missing(std::slice::from_ref(digest)).await.unwrap().is_empty()
    }

    pub async fn update(&self, blobs: Vec<(Digest, Vec<u8>)>, zstd: bool) -> Result<Vec<Code>> {
        let requests = blobs.into_iter().map(|(digest, data)| {
            let digest = Some(digest);
            let compressor = zstd.into();
            reapi::batch_update_blobs_request::Request { digest, data, compressor }
        });
        let request = self.request(reapi::BatchUpdateBlobsRequest {
            instance_name: self.instance.clone(),
            requests: requests.collect(),
            digest_function: self.function,
        });
        let responses = self.cas().batch_update_blobs(request).await?.into_inner().responses;
        Ok(responses.into_iter().map(|each| each.status.unwrap().code.into()).collect())
    }

    /// Each blob's status and its data, unpacked.
    pub async fn batch_read(&self, digests: &[Digest], zstd: bool) -> Result<Vec<(Code, Vec<u8>)>> {
        let request = self.request(reapi::BatchReadBlobsRequest {
            instance_name: self.instance.clone(),
            digests: digests.into(),
            acceptable_compressors: vec![zstd.into()],
            digest_function: self.function,
        });
        let responses = self.cas().batch_read_blobs(request).await?.into_inner().responses;
        let unpack = |each: reapi::batch_read_blobs_response::Response| {
            assert!(zstd || each.compressor == 0);
            let packed = each.compressor == 1;
            let data = if packed { zstd::decode_all(&each.data[..]).unwrap() } else { each.data };
            (each.status.unwrap().code.into(), data)
        };
        Ok(responses.into_iter().map(unpack).collect())
    }

    pub fn open_write(&self, name: &str, offset: usize) -> OpenWrite {
        let (messages, queue) = mpsc::unbounded_channel();
        let request = self.request(UnboundedReceiverStream::new(queue));
        let mut client = ByteStreamClient::new(self.channel.clone());
        let reply =
            tokio::spawn(async move { Ok(client.write(request).await?.get_ref().committed_size) });
        OpenWrite { name: name.into(), offset, messages, reply }
    }

    pub async fn write(&self, name: &str, offset: usize, data: &[u8]) -> Result<i64> {
        self.open_write(name, offset).finish(data).await
    }

    pub async fn try_put(&self, data: &[u8]) -> Result<Digest> {
        let digest = self.digest(data);
        let size = self.write(&self.name("uploads/id/blobs", &digest), 0, data).await?;
        assert_eq!(size, digest.size_bytes);
        Ok(digest)
    }

    pub async fn put(&self, data: &[u8]) -> Digest {
        self.try_put(data).await.unwrap()
    }

    pub async fn progress(&self, name: &str) -> Result<(usize, bool)> {
        let request = self.request(QueryWriteStatusRequest { resource_name: name.into() });
        let reply = ByteStreamClient::new(self.channel.clone()).query_write_status(request).await?;
        Ok((reply.get_ref().committed_size as usize, reply.get_ref().complete))
    }

    pub async fn open_read(
        &self,
        name: &str,
        read_offset: i64,
        read_limit: i64,
    ) -> Result<Streaming<ReadResponse>> {
        let request =
            self.request(ReadRequest { resource_name: name.into(), read_offset, read_limit });
        Ok(ByteStreamClient::new(self.channel.clone()).read(request).await?.into_inner())
    }

    pub async fn read(&self, name: &str, read_offset: i64, read_limit: i64) -> Result<Vec<u8>> {
        let messages = self.open_read(name, read_offset, read_limit).await?;
        Ok(messages.map_ok(|message| message.data).try_collect::<Vec<_>>().await?.concat())
    }

    pub async fn get(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.read(&self.name("blobs", digest), 0, 0).await
    }

    pub async fn split(&self, digest: &Digest) -> Result<Vec<Digest>> {
        let request = self.request(reapi::SplitBlobRequest {
            instance_name: self.instance.clone(),
            blob_digest: Some(digest.clone()),
            digest_function: self.function,
            ..Default::default()
        });
        Ok(self.cas().split_blob(request).await?.into_inner().chunk_digests)
    }

    pub async fn splice(&self, digest: &Digest, chunks: &[Digest]) -> Result<()> {
        let request = self.request(reapi::SpliceBlobRequest {
            instance_name: self.instance.clone(),
            blob_digest: Some(digest.clone()),
            chunk_digests: chunks.into(),
            digest_function: self.function,
            ..Default::default()
        });
        assert_eq!(
            self.cas().splice_blob(request).await?.get_ref().blob_digest.as_ref(),
            Some(digest)
        );
        Ok(())
    }

    pub async fn set_result(&self, action: &str, result: &ActionResult) -> Result<()> {
        let request = self.request(reapi::UpdateActionResultRequest {
            instance_name: self.instance.clone(),
            action_digest: Some(self.digest(action.as_bytes())),
            action_result: Some(result.clone()),
            digest_function: self.function,
            ..Default::default()
        });
        ActionCacheClient::new(self.channel.clone()).update_action_result(request).await.map(drop)
    }

    pub async fn result(&self, action: &str) -> Result<ActionResult> {
        let request = self.request(reapi::GetActionResultRequest {
            instance_name: self.instance.clone(),
            action_digest: Some(self.digest(action.as_bytes())),
            digest_function: self.function,
            ..Default::default()
        });
        Ok(ActionCacheClient::new(self.channel.clone())
            .get_action_result(request)
            .await?
            .into_inner())
    }
}

/// A ByteStream write that the test feeds by hand.
pub struct OpenWrite {
    name: String,
    pub offset: usize,
    messages: mpsc::UnboundedSender<WriteRequest>,
    pub reply: tokio::task::JoinHandle<Result<i64>>,
}

impl OpenWrite {
    pub fn send(&mut self, data: &[u8]) {
        data.chunks(300 * KIB).for_each(|data| self.message(data, false));
    }

    pub async fn finish(mut self, data: &[u8]) -> Result<i64> {
        let (most, last) = data.split_at(data.len().saturating_sub(KIB));
        self.send(most);
        self.message(last, true);
        self.close().await
    }

    pub async fn close(self) -> Result<i64> {
        drop(self.messages);
        self.reply.await.unwrap()
    }

    fn message(&mut self, data: &[u8], finish_write: bool) {
        let resource_name = std::mem::take(&mut self.name);
        let write_offset = self.offset as i64;
        // The server may have answered already.
        _ = self.messages.send(WriteRequest {
            resource_name,
            write_offset,
            finish_write,
            data: data.into(),
        });
        self.offset += data.len();
    }
}
