//! What a command is given: the settings, and the readers of its events.

use std::sync::{Arc, OnceLock};

use hbuild_core::remote_exec::RemoteExecutor;
use hbuild_core::{ActionCache, Digest, DigestFunction, Engine, Listener, Result, Scratch, Store};

use crate::blocking::blocking;
use crate::engine;
use crate::events::Readers;
use crate::settings::Settings;
use crate::settings::cache::{Access, CacheSettings};
use crate::settings::executor::Executor;
use crate::ui;

#[derive(Clone)]
pub struct Context {
    pub settings: Arc<Settings>,
    pub events: Arc<Readers>,
    /// The remote executor, once the command has one. It must be closed before the runtime ends.
    pub remote_executor: Arc<OnceLock<Arc<RemoteExecutor>>>,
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
        self.blocking(move |cx| cx.settings.cache(access).warn(&*cx.events)).await
    }

    /// The remote executor, if there is one, for a build with the trusted keys of `cache`.
    pub async fn executor(&self, cache: &CacheSettings) -> Result<Option<Arc<RemoteExecutor>>> {
        let Some(executor) = Executor::resolve(&self.settings.flags, self.settings.layers()?)?
        else {
            return Ok(None);
        };
        let has_trusted_keys = cache.trusted_keys.is_some();
        let executor = self
            .blocking(move |cx| executor.into_client(has_trusted_keys, cx.events.clone()))
            .await?;
        Ok(Some(self.remote_executor.get_or_init(|| executor).clone()))
    }

    /// The action cache over the user's store.
    pub async fn open_cache(&self, settings: CacheSettings) -> Result<Arc<ActionCache>> {
        let store = self.blocking(|cx| cx.settings.open_store()).await?;
        engine::connect(store, settings, self.events.clone()).await
    }

    /// An action cache over an empty store inside that of `outer`.
    pub async fn temporary_cache(
        &self,
        outer: &Arc<ActionCache>,
        settings: CacheSettings,
    ) -> Result<TemporaryCache> {
        let folder = outer.store().scratch()?;
        let store = Store::open(folder.path(), DigestFunction::Blake3)?;
        let cache = engine::connect(store, settings, self.events.clone()).await?;
        Ok(TemporaryCache { cache, _folder: folder, _outer: outer.clone() })
    }

    /// An engine as the settings ask for it, which runs everything on this machine.
    pub fn local_engine(&self, cache: &Arc<ActionCache>) -> Arc<Engine> {
        engine::new(self.settings.engine.clone(), cache, self.events.clone(), None)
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
