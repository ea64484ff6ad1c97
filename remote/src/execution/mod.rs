//! A remote execution engine, as a farm sees it.
//!
//! Unlike a cache, it cannot be done without. So a call waits out an outage for a while, and then
//! fails with what the server last did.

mod link;
mod operation;

use std::io::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hbuild_core::farm::{Opener, Operation, RemoteExecutor};
use hbuild_core::{Digest, DigestFunction, Error, Listener, Result};
use tokio::sync::mpsc;

use self::link::Link;
use self::operation::Event;
use crate::Settings;
use crate::blocking::Runtime;

/// How long a client that is dropped waits for its operations to be cancelled.
const FAREWELL: Duration = Duration::from_secs(5);

/// An engine that speaks the Remote Execution API. It can be used and dropped on any thread.
pub struct ExecutionClient {
    name: String,
    settings: Settings,
    jobs: usize,
    listener: Arc<dyn Listener>,
    link: OnceLock<Result<Arc<Link>>>,
    runtime: Runtime,
}

impl ExecutionClient {
    /// A client for up to `jobs` operations at once. It dials when it is first used.
    pub fn new(settings: Settings, jobs: usize, listener: Arc<dyn Listener>) -> Result<Self> {
        crate::connection::check(&settings)?;
        let (name, runtime) = (settings.address.to_string(), Runtime::start()?);
        Ok(Self { name, settings, jobs, listener, link: OnceLock::new(), runtime })
    }

    fn link(&self) -> Result<&Arc<Link>> {
        let (listener, executor) = (self.listener.clone(), self.runtime.executor.clone());
        let open = || Link::open(self.settings.clone(), self.jobs, listener, executor);
        self.link.get_or_init(open).as_ref().map_err(Error::clone)
    }
}

impl RemoteExecutor for ExecutionClient {
    fn name(&self) -> &str {
        &self.name
    }

    fn function(&self) -> Result<DigestFunction> {
        let link = self.link()?;
        link.persist(|| Some(link.connection.function()))
    }

    fn missing(&self, blobs: &[Digest]) -> Result<Vec<Digest>> {
        let link = self.link()?;
        link.persist(|| link.blobs.missing(blobs))
    }

    fn upload(&self, blobs: &[Digest], open: &Opener<'_>) -> Result<()> {
        let (link, mut left) = (self.link()?, blobs.to_vec());
        link.persist(|| match link.blobs.send(&left, open) {
            Ok(unsent) => {
                left = unsent;
                left.is_empty().then_some(Ok(()))
            }
            Err(error) => Some(Err(error)),
        })?
    }

    fn download(&self, blob: Digest, writer: &mut dyn Write) -> Result<bool> {
        let link = self.link()?;
        link.persist(|| Some(link.blobs.receive(blob, writer)))?
    }

    fn execute<'a>(
        &'a self,
        action: Digest,
        started: &'a (dyn Fn(&str) + Sync),
    ) -> BoxFuture<'a, Result<Operation>> {
        Box::pin(async move {
            // The operation outlives this future by as long as it takes to cancel it.
            let (events, mut heard) = mpsc::unbounded_channel();
            self.runtime.executor.detach(operation::see_through(
                self.link()?.open_one(),
                action,
                events,
            ));
            loop {
                match heard.recv().await {
                    Some(Event::Started(worker)) => started(&worker),
                    Some(Event::Ended(operation)) => return operation,
                    None => return Err(Error::host("a bug in hbuild: an operation has vanished")),
                }
            }
        })
    }
}

impl Drop for ExecutionClient {
    fn drop(&mut self) {
        let start = Instant::now();
        while matches!(self.link.get(), Some(Ok(link)) if link.is_busy())
            && start.elapsed() < FAREWELL
        {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
