//! The action cache: results by key, in the store's index and in a remote cache.
//!
//! A remote cache can cost time, but never fail a build. Every blob is checked against its digest, every
//! result keeps its [`Origin`], and whatever cannot be had is a miss. Only `async` functions here can
//! touch the network.

mod costs;
mod download;
mod keys;
mod lookup;
mod manifest;
mod origin;
mod signed;
mod trust;
mod upload;
mod upload_queue;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use costs::Costs;
use hbuild_store::action::{ActionResult, Command, ResultId, UploadPolicy};
use hbuild_store::index::ResultRow;
use hbuild_store::{Digest, Entry, Result, Store, analyses};
pub use keys::{PublicKey, SecretKey};
pub use lookup::Verdict;
pub(crate) use lookup::{CachedResult, Need, Query, Source};
pub(crate) use manifest::Observed;
pub(crate) use origin::{Lineage, Origin};
pub use trust::Trust;
pub(crate) use upload_queue::while_uploading;

use crate::remote_api::RemoteCache;

/// The results that one invocation can use, and the place for those that it makes.
pub struct ActionCache {
    store: Arc<Store>,
    trust: Trust,
    remote: Option<Remote>,
    /// Whether a result that was found or recorded rests on an executor that is not trusted.
    met_executor: AtomicBool,
}

/// The link to a remote cache.
struct Remote {
    client: Arc<dyn RemoteCache>,
    store: Arc<Store>,
    signer: Option<SecretKey>,
    /// Names the cache and the signer, in the index's record of what has been sent.
    name: String,
    queue: upload_queue::UploadQueue,
}

impl ActionCache {
    /// The results in `store` that `trust` admits.
    pub fn new(store: Arc<Store>, trust: Trust) -> Self {
        Self { store, trust, remote: None, met_executor: AtomicBool::new(false) }
    }

    /// Makes it share results through `client`, signing those that it sends. The store must have the
    /// digest function that the client speaks.
    pub fn with_remote(
        mut self,
        client: Arc<dyn RemoteCache>,
        signer: Option<SecretKey>,
    ) -> Result<Self> {
        let index = self.store.index();
        let function = self.store.function();
        if index.function_of(client.name())?.unwrap_or_default() != function {
            index.put_function_of(client.name(), function)?;
        }
        self.trust.cache = Some(client.name().to_owned());
        let name =
            format!("{} {}", client.name(), origin::word(signer.as_ref().map(SecretKey::public)));
        let store = self.store.clone();
        self.remote = Some(Remote { client, store, signer, name, queue: Default::default() });
        Ok(self)
    }

    /// The local store.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Whether any result that was used so far rests on an executor that is not trusted. What is made
    /// of those is not to be signed.
    pub fn rests_on_an_executor(&self) -> bool {
        self.met_executor.load(Relaxed)
    }

    /// Records the result of an action that has just run, and queues it for the remote cache.
    pub(crate) fn record(
        &self,
        id: ResultId,
        cwd: &str,
        result: &ActionResult,
        lineage: &Lineage,
    ) -> Result<()> {
        let index = self.store.index();
        let function = self.store.function();
        self.store.lease_results([id.key]);
        if !lineage.parts.is_empty() || id.upload == UploadPolicy::Outline {
            index.put_parts(function, id.key, &lineage.parts)?;
        }
        let encoded = result.encode(cwd);
        // The analysis cache names results without asking the index, so it must not outlast one.
        if index.result(function, id.key)?.is_some_and(|old| old.result != encoded) {
            analyses::clear(&self.store);
        }
        self.put_row(id.key, encoded, &lineage.origin)?;
        id.manifest.map_or(Ok(()), |entry| index.add_to_manifest(entry))?;
        self.note_use(&lineage.origin);
        if let Some(remote) = self.writable_remote(id) {
            let is_tree = |entry: &Entry| matches!(entry, Entry::Dir(tree) if tree.size > 0);
            remote.queue.push(id, true, result.outputs.values().any(is_tree));
        }
        Ok(())
    }

    /// The encoded result of `key` in the index, with its origin. It is safe from `gc` from now on.
    fn row(&self, key: Digest) -> Result<Option<(Vec<u8>, Origin)>> {
        self.store.lease_results([key]);
        let row = self.store.index().result(self.store.function(), key)?;
        Ok(row.map(|row| (row.result, Origin::parse(&row.origin))))
    }

    fn put_row(&self, key: Digest, result: Vec<u8>, origin: &Origin) -> Result<()> {
        let row = ResultRow { result, origin: origin.to_string() };
        self.store.index().put_result(self.store.function(), key, &row)
    }

    fn note_use(&self, origin: &Origin) {
        self.met_executor.fetch_or(!origin.can_be_signed(), Relaxed);
    }

    fn writable_remote(&self, id: ResultId) -> Option<&Remote> {
        self.remote
            .as_ref()
            .filter(|it| id.upload != UploadPolicy::Never && it.client.is_writable())
    }
}

impl Remote {
    /// The cache's entry for a [note](note_on).
    async fn note(&self, note: &Command) -> Option<Vec<u8>> {
        self.client.result(note.key(self.store.function(), self.store.empty_tree())).await
    }
}

/// A note: an action that nobody runs. Its entry in a cache holds something else about the action `key`.
fn note_on(key: Digest, what: &[&str]) -> Command {
    let args = ["hbuild-note", &key.to_string()]
        .into_iter()
        .chain(what.iter().copied())
        .map(str::to_owned)
        .collect();
    Command { args, ..Command::default() }
}
