//! The client of a cache that speaks gRPC, and its calls for action results.

use std::sync::Arc;

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use futures_util::{StreamExt, stream};
use hbuild_core::remote_api::RemoteCache;
use hbuild_core::{Digest, DigestFunction, Listener, Result, Store};
use tonic::Code;

use crate::blobs::Blobs;
use crate::connection::{Connection, Lane, Purpose, Request, SLACK};
use crate::limit::Job;
use crate::messages::{self, LARGEST_MESSAGE, UpdateResult, method};
use crate::role::Role;
use crate::settings::Settings;
use crate::tasks::spawn;

/// A cache that speaks the Remote Execution API.
pub struct Client {
    name: String,
    blobs: Arc<Blobs>,
}

impl Client {
    /// Asks for the capabilities. Errs only for mistakes that need no server to be seen, such as an
    /// unreadable CA file. The digest function is BLAKE3 if the server has it, else SHA-256, and
    /// `fallback` if the server does not answer.
    pub async fn connect(
        settings: Settings,
        fallback: DigestFunction,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let name = settings.address.to_string();
        let connection =
            tokio::task::block_in_place(|| Connection::new(settings, Role::Cache, listener))?;
        connection.open(fallback).await;
        Ok(Self { name, blobs: Blobs::new(connection) })
    }
}

#[async_trait]
impl RemoteCache for Client {
    fn name(&self) -> &str {
        &self.name
    }

    fn function(&self) -> DigestFunction {
        self.blobs.connection.function()
    }

    fn is_writable(&self) -> bool {
        self.blobs.connection.is_writable()
    }

    async fn is_reachable(&self) -> bool {
        self.blobs.connection.is_up_soon().await
    }

    async fn result(&self, key: Digest) -> Option<Vec<u8>> {
        spawn(get_result(self.blobs.clone(), key)).await
    }

    async fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool> {
        spawn(put_results(self.blobs.clone(), results.to_vec())).await
    }

    async fn download(&self, store: &Arc<Store>, blobs: &[Digest]) -> Result<Vec<Digest>> {
        spawn(self.blobs.clone().download(store.clone(), blobs.to_vec())).await
    }

    async fn upload(&self, store: &Arc<Store>, blobs: &[Digest]) -> Vec<Digest> {
        spawn(self.blobs.clone().upload(store.clone(), blobs.to_vec())).await
    }
}

async fn get_result(blobs: Arc<Blobs>, key: Digest) -> Option<Vec<u8>> {
    let connection = &blobs.connection;
    let message = reapi::GetActionResultRequest {
        instance_name: connection.instance(),
        action_digest: Some(messages::from_digest(key)),
        digest_function: messages::from_function(connection.function()),
        ..Default::default()
    };
    let request = connection.request(method::GET_RESULT, &message);
    let permit = blobs.incoming.lookup().await;
    let mut answer = connection.ask(request.clone()).await;
    drop(permit);
    // The rare result that is too large for a lookup is asked for again, with memory set aside.
    if answer.as_ref().is_err_and(|failure| failure.code() == Some(Code::OutOfRange)) {
        let _permit = blobs.incoming.reserve(LARGEST_MESSAGE as u64).await;
        let request = Request { limit: LARGEST_MESSAGE, lane: Lane::Bulk, ..request };
        answer = connection.ask(request).await;
    }
    let result = answer.ok()?.to_vec();
    connection.listener.downloaded(result.len() as u64);
    Some(result)
}

async fn put_results(blobs: Arc<Blobs>, results: Vec<(Digest, Vec<u8>)>) -> Vec<bool> {
    let jobs = results.into_iter().map(|(key, result)| Job {
        size: result.len() as u64,
        input: put_result(blobs.connection.clone(), key, result),
    });
    blobs.outgoing.run(stream::iter(jobs), |put| put).collect().await
}

async fn put_result(connection: Arc<Connection>, key: Digest, result: Vec<u8>) -> bool {
    let size = result.len();
    let message = UpdateResult {
        instance_name: connection.instance(),
        action_digest: Some(messages::from_digest(key)),
        action_result: Some(result),
        digest_function: messages::from_function(connection.function()),
    };
    let request = Request {
        purpose: Purpose::Write,
        // The answer repeats the result.
        limit: size + SLACK,
        ..connection.request(method::UPDATE_RESULT, &message)
    };
    let taken = connection.is_writable()
        && request.message.len() <= LARGEST_MESSAGE
        && connection.ask(request).await.is_ok();
    if taken {
        connection.listener.uploaded(size as u64);
    }
    taken
}
