//! The remote execution client.
//!
//! A build can do without a cache, but not without its executor. So a call waits out an outage for
//! a while, and then fails with what the server last did wrong.

mod operation;
mod session;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hbuild_core::remote_api::{ExecutionService, Opener, Operation};
use hbuild_core::{Digest, DigestFunction, Error, Listener, Result};
use tokio::sync::mpsc;

use self::operation::Progress;
use self::session::Session;
use crate::connection::Connection;
use crate::role::Role;
use crate::settings::Settings;
use crate::tasks::spawn;

/// How often a transfer is begun. Each attempt has the connection's own retries.
const ATTEMPTS: usize = 3;
/// How long `close` waits for operations to be cancelled.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// An execution service that speaks the Remote Execution API.
pub struct ExecutionClient {
    name: String,
    session: Arc<Session>,
}

impl ExecutionClient {
    /// A client for up to `jobs` operations at once. It dials when it is first used, and needs no
    /// runtime until then.
    pub fn new(settings: Settings, jobs: usize, listener: Arc<dyn Listener>) -> Result<Self> {
        let name = settings.address.to_string();
        let connection = Connection::new(settings, Role::Executor, listener)?;
        Ok(Self { name, session: Session::new(connection, jobs) })
    }
}

#[async_trait]
impl ExecutionService for ExecutionClient {
    fn name(&self) -> &str {
        &self.name
    }

    async fn function(&self) -> Result<DigestFunction> {
        self.session.up().await?;
        Ok(self.session.connection.function())
    }

    async fn missing(&self, blobs: &[Digest]) -> Result<Vec<Digest>> {
        for _ in 0..ATTEMPTS {
            self.session.up().await?;
            if let Some(missing) = spawn(self.session.blobs.clone().missing(blobs.to_vec())).await {
                return Ok(missing);
            }
        }
        Err(self.session.latest_error())
    }

    async fn upload(&self, blobs: &[Digest], open: Opener) -> Result<()> {
        let mut unsent = blobs.to_vec();
        for _ in 0..ATTEMPTS {
            self.session.up().await?;
            unsent = spawn(self.session.blobs.clone().send(unsent, open.clone())).await?;
            if unsent.is_empty() {
                return Ok(());
            }
        }
        Err(self.session.latest_error())
    }

    async fn download(&self, blob: Digest, writer: &mut (dyn Write + Send)) -> Result<bool> {
        self.session.up().await?;
        self.session.blobs.receive(blob, writer).await
    }

    async fn execute(
        &self,
        action: Digest,
        started: &(dyn for<'a> Fn(&'a str) + Sync),
    ) -> Result<Operation> {
        let (sender, mut progress) = mpsc::unbounded_channel();
        // The task outlives this future by as long as it takes to cancel the operation.
        tokio::spawn(operation::run(self.session.take_lane(), action, sender));
        loop {
            match progress.recv().await {
                Some(Progress::Started(worker)) => started(&worker),
                Some(Progress::Ended(operation)) => return operation,
                None => return Err(Error::host("a bug in hbuild: an operation has vanished")),
            }
        }
    }

    async fn close(&self) {
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.session.idle()).await;
    }
}
