//! What a command is given: the settings, the readers of its events, and the one way to an action
//! cache and an engine.

use std::sync::{Arc, OnceLock};

use hbuild_core::remote_exec::RemoteExecutor;
use hbuild_core::{
    ActionCache, Digest, DigestFunction, Engine, EngineParts, Error, Listener, Options, Result,
    Scratch, Store, Trust,
};

use crate::events::Readers;
use crate::settings::cache::{Access, CacheSettings};
use crate::settings::{Executor, Settings};
use crate::ui;

#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    pub events: Arc<Readers>,
    /// The remote executor, once the command has one. It must be closed before the runtime ends.
    pub remote_executor: Arc<OnceLock<Arc<RemoteExecutor>>>,
    /// The first store that the command has connected. While it is open, no trim takes what the
    /// command has used.
    pub store: Arc<OnceLock<Arc<Store>>>,
}

/// An empty store inside another, which is removed when this is dropped.
pub struct TemporaryCache {
    pub cache: Arc<ActionCache>,
    _folder: Scratch,
    _outer: Arc<ActionCache>,
}

impl Context {
    /// Shows a message on standard error.
    pub fn say(&self, message: &str) {
        self.events.terminal.say(message);
    }

    /// Shows text on standard output.
    pub fn print(&self, text: &str) {
        self.events.terminal.print(text);
    }

    /// Does as [`Self::print`], and spells out any line break in `line`.
    pub fn print_line(&self, line: &str) {
        self.print(&ui::line(line));
    }

    pub fn warn(&self, message: &str) {
        self.events.warn(message);
    }

    /// Runs `work` as [`blocking`] does.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let context = self.clone();
        blocking(move || work(&context)).await
    }

    /// The settings of the action cache. Their warnings are shown.
    pub async fn cache_settings(&self, access: Access) -> Result<CacheSettings> {
        self.blocking(move |cx| cx.settings.cache(access, &mut |it| cx.warn(it))).await
    }

    /// Makes later engines use the remote executor, if the settings name one.
    pub async fn use_executor(&self, cache: &CacheSettings) -> Result<()> {
        if let Some(executor) = Executor::resolve(&self.settings.flags, self.settings.layers()?)? {
            let has_keys = cache.trusted_keys.is_some();
            let connect = move |cx: &Self| executor.into_client(has_keys, cx.events.clone());
            let executor = self.blocking(connect).await?;
            self.remote_executor.get_or_init(|| executor);
        }
        Ok(())
    }

    /// Joins `store` to the remote cache and the trust of `settings`. It waits for the server's answer.
    pub async fn connect(&self, store: Store, settings: CacheSettings) -> Result<Arc<ActionCache>> {
        let trust = Trust {
            cache: settings.offline_cache.map(|address| address.to_string()),
            keys: settings.trusted_keys.map(FromIterator::from_iter),
            is_any_cache_good: settings.takes_any_cache,
        };
        let Some(remote) = settings.remote else {
            return Ok(Arc::new(ActionCache::new(self.share(store), trust)));
        };
        tracing::debug!(address = %remote.address, remote.read_only, "connecting to the remote cache");
        let last_spoken =
            store.index().function_of(&remote.address.to_string())?.unwrap_or_default();
        let client = hbuild_remote::connect(remote, last_spoken, self.events.clone()).await?;
        let store = self.share(store.with_function(client.function()));
        ActionCache::new(store, trust).with_remote(client, settings.signer).map(Arc::new)
    }

    fn share(&self, store: Store) -> Arc<Store> {
        let store = Arc::new(store);
        self.store.get_or_init(|| store.clone());
        store
    }

    /// The action cache over the user's store.
    pub async fn open_cache(&self, settings: CacheSettings) -> Result<Arc<ActionCache>> {
        self.connect(self.blocking(|cx| cx.settings.open_store()).await?, settings).await
    }

    /// An action cache over an empty store inside that of `outer`.
    pub async fn temporary_cache(
        &self,
        outer: &Arc<ActionCache>,
        settings: CacheSettings,
    ) -> Result<TemporaryCache> {
        let folder = outer.store().scratch()?;
        let store = Store::open(folder.path(), DigestFunction::Blake3)?;
        let cache = self.connect(store, settings).await?;
        Ok(TemporaryCache { cache, _folder: folder, _outer: outer.clone() })
    }

    /// An engine for one build, as the settings ask for it.
    pub fn engine(&self, cache: &Arc<ActionCache>) -> Arc<Engine> {
        self.engine_with(cache, self.settings.engine.clone(), self.events.clone())
    }

    pub fn engine_with(
        &self,
        cache: &Arc<ActionCache>,
        options: Options,
        listener: Arc<dyn Listener>,
    ) -> Arc<Engine> {
        Engine::new(self.engine_parts(cache, options, listener))
    }

    pub fn engine_parts(
        &self,
        cache: &Arc<ActionCache>,
        options: Options,
        listener: Arc<dyn Listener>,
    ) -> EngineParts {
        tracing::debug!(?options, store = ?cache.store().folder(), "starting a build");
        let cache = cache.clone();
        let interceptor = Arc::new(hbuild_offload::Compilers);
        let remote_executor = self.remote_executor.get().cloned();
        EngineParts { cache, options, listener, interceptor, remote_executor }
    }

    /// Records that `label` was built. The store follows the remote cache's digest function, but a
    /// report's digests are always BLAKE3.
    pub async fn record_output(
        &self,
        store: &Arc<Store>,
        label: String,
        mut tree: Digest,
    ) -> Result<()> {
        if store.function() != DigestFunction::Blake3 {
            let store = store.clone();
            tree = blocking(move || store.blake3_of_tree(tree)).await?;
        }
        self.events.report.built(label, tree);
        Ok(())
    }
}

/// Runs `work`, which cannot be told to stop, on a thread that an interrupted hbuild does not wait
/// for. So it must leave nothing half done that a later run would trust.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    result.await.unwrap_or_else(|_| Err(Error::host("a bug in hbuild: see the message above")))
}
