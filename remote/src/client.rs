//! The remote cache as the store sees it, and the calls for results.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_core::{Digest, DigestFunction, Listener, RemoteCache, Result, Store};
use tonic::Code;

use crate::blobs::Blobs;
use crate::blocking::Runtime;
use crate::connection::{Connection, Lane, Purpose, Request, Role, SLACK};
use crate::messages::{self, LARGEST_MESSAGE, UpdateResult, method};
use crate::{Address, Token};

/// The default for [`Settings::idle_timeout`].
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Which server to use, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The server and its instance.
    pub address: Address,
    /// Sent with every call.
    pub token: Option<Token>,
    /// Never upload.
    pub read_only: bool,
    /// The PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long no byte may move before the server counts as stalled.
    pub idle_timeout: Duration,
}

/// A cache that speaks the Remote Execution API. It can be used and dropped on any thread.
pub struct Client {
    name: String,
    connection: Arc<Connection>,
    blobs: Blobs,
    _runtime: Runtime,
}

impl Client {
    /// Asks for the capabilities. Errs only for mistakes that need no server to be seen, such as an
    /// unreadable CA file. The digest function is BLAKE3 if the server has it, else SHA-256, and
    /// `fallback` if the server does not answer.
    pub fn connect(
        settings: Settings,
        fallback: DigestFunction,
        listener: Arc<dyn Listener>,
    ) -> Result<Self> {
        let (name, runtime) = (settings.address.to_string(), Runtime::start()?);
        let executor = runtime.executor.clone();
        let connection = Connection::open(settings, Role::Cache, fallback, listener, executor)?;
        Ok(Self { name, blobs: Blobs::new(connection.clone()), connection, _runtime: runtime })
    }

    /// The digest function that the store must use.
    pub fn function(&self) -> DigestFunction {
        self.connection.function()
    }

    fn put_result(&self, key: Digest, result: &[u8]) -> impl Future<Output = bool> + use<> {
        let connection = self.connection.clone();
        let message = UpdateResult {
            instance_name: connection.instance(),
            action_digest: Some(messages::from_digest(key)),
            action_result: Some(result.to_vec()),
            digest_function: messages::from_function(self.function()),
        };
        let request = Request {
            purpose: Purpose::Write,
            // The answer repeats the result.
            limit: result.len() + SLACK,
            ..connection.request(method::UPDATE_RESULT, &message)
        };
        let size = result.len() as u64;
        async move {
            let taken = connection.is_writable()
                && request.message.len() <= LARGEST_MESSAGE
                && connection.ask(request).await.is_ok();
            if taken {
                connection.listener.uploaded(size);
            }
            taken
        }
    }
}

impl RemoteCache for Client {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_writable(&self) -> bool {
        self.connection.is_writable()
    }

    fn is_reachable(&self) -> bool {
        self.connection.is_up_soon()
    }

    fn result(&self, key: Digest) -> Option<Vec<u8>> {
        let connection = &self.connection;
        let message = reapi::GetActionResultRequest {
            instance_name: connection.instance(),
            action_digest: Some(messages::from_digest(key)),
            digest_function: messages::from_function(self.function()),
            ..Default::default()
        };
        let request = connection.request(method::GET_RESULT, &message);
        let result = connection.executor.wait(async {
            match connection.ask(request.clone()).await {
                // The rare large result has to wait for room, as any number of threads may be here.
                Err(failure) if failure.code() == Some(Code::OutOfRange) => {
                    let _room = self.blobs.incoming.reserve(LARGEST_MESSAGE as u64).await;
                    let large = Request { limit: LARGEST_MESSAGE, lane: Lane::Bulk, ..request };
                    connection.ask(large).await
                }
                answer => answer,
            }
        });
        let result = result.ok()?.to_vec();
        connection.listener.downloaded(result.len() as u64);
        Some(result)
    }

    fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool> {
        let mut taken = Vec::with_capacity(results.len());
        let Ok(()) = self.blobs.outgoing.pipeline(
            results.iter().map(|item| (item.1.len() as u64, item)),
            |(key, result)| ((), self.put_result(*key, result)),
            |(), outcome| {
                taken.push(outcome);
                Ok::<_, Infallible>(())
            },
        );
        taken
    }

    fn download(&self, store: &Store, blobs: &[Digest]) -> Result<Vec<Digest>> {
        self.blobs.download(store, blobs)
    }

    fn upload(&self, store: &Store, blobs: &[Digest]) -> Vec<Digest> {
        self.blobs.upload(store, blobs)
    }
}
