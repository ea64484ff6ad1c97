//! The one place where a store is joined to its remote cache, and where an engine is made.

use std::sync::Arc;

use hbuild_core::farm::Farm;
use hbuild_core::{Digest, Engine, Entry, Isolation, Listener, Result, Store, Task};
use hbuild_offload::Compilers;
use hbuild_remote::Client;

use crate::blocking::blocking;
use crate::settings::EngineSettings;
use crate::settings::cache::CacheSettings;

const LANDLOCK_WARNING: &str = "`--sandbox=landlock` is weaker: actions run the host's own \
    tools, can tell which host files exist, and can change the modes and times of yours";

/// A store with its remote cache, if it has one, and its rules on whose results count.
pub struct ActionCache(Arc<Store>);

impl ActionCache {
    /// For work that needs only what is on this machine.
    pub fn store(&self) -> &Arc<Store> {
        &self.0
    }

    /// What a fetcher looks for earlier downloads in.
    pub fn as_stock(&self) -> Arc<Store> {
        self.0.clone()
    }

    /// Downloads what is missing of `entry`, and tells whether it is now all here.
    pub async fn fetch(&self, entry: &Entry) -> Result<bool> {
        let store = self.0.clone();
        let entry = entry.clone();
        blocking(move || store.fetch(&entry)).await
    }

    /// The output of `task`, if a result of it counts.
    pub async fn result_of(&self, task: &Arc<dyn Task>) -> Result<Option<Entry>> {
        let store = self.0.clone();
        let task = task.clone();
        blocking(move || store.result_of(&*task)).await
    }

    /// Whether the build took a result of an executor that is not trusted.
    pub fn rests_on_an_executor(&self) -> bool {
        self.0.rests_on_an_executor()
    }
}

/// Joins `store` to the remote cache and the trust of `settings`. It waits for the server's answer.
pub async fn connect(
    mut store: Store,
    settings: CacheSettings,
    listener: Arc<dyn Listener>,
) -> Result<Arc<ActionCache>> {
    if let Some(remote) = settings.remote {
        tracing::debug!(address = %remote.address, remote.read_only, "connecting to the remote cache");
        store = blocking(move || {
            let fallback = store.function_of(&remote.address.to_string())?;
            let client = Client::connect(remote, fallback, listener)?;
            let function = client.function();
            store.with_remote(Arc::new(client), function, settings.signer)
        })
        .await?;
    }
    if let Some(address) = settings.offline_cache {
        store = store.with_results_from(&address.to_string());
    }
    if settings.takes_any_cache {
        store = store.with_results_from_any_cache();
    }
    if let Some(keys) = settings.trusted_keys {
        store = store.with_trusted_keys(keys);
    }
    Ok(Arc::new(ActionCache(Arc::new(store))))
}

/// What a command asks of an engine beyond a plain local build.
#[derive(Default)]
pub struct EngineExtras {
    /// Look every action up, and run none.
    pub is_dry_run: bool,
    /// Run the actions with these keys though they are cached. Even an empty list drops the analysis
    /// cache, which would hide their lookups.
    pub rerun_keys: Option<Vec<Digest>>,
    /// Run these targets' actions though they are cached, and report their compiler calls.
    pub repeat_labels: Vec<String>,
    /// Show actions this many processors, and list folders backwards.
    pub host_variation: Option<usize>,
    /// Run tests though they have passed before.
    pub rerun_tests: bool,
    /// Run steps on this remote executor where they can.
    pub executor: Option<Arc<Farm>>,
}

/// An engine for one build.
pub fn new(
    settings: &EngineSettings,
    cache: &Arc<ActionCache>,
    listener: Arc<dyn Listener>,
    extras: EngineExtras,
) -> Arc<Engine> {
    tracing::debug!(options = ?settings.options, settings.offload, store = ?cache.store().folder(), "starting a build");
    if settings.options.isolation == Isolation::Landlock {
        listener.warn(LANDLOCK_WARNING);
    }
    let compilers = Arc::new(Compilers { caches: settings.offload });
    let engine = Engine::new(cache.0.clone(), settings.options.clone(), listener, Some(compilers));
    if extras.is_dry_run {
        engine.only_look_up();
    }
    if let Some(keys) = extras.rerun_keys {
        engine.rerun(keys);
    }
    if !extras.repeat_labels.is_empty() {
        engine.repeat(extras.repeat_labels);
    }
    if let Some(cpus) = extras.host_variation {
        engine.disguise_host(cpus);
    }
    if extras.rerun_tests {
        engine.rerun_tests();
    }
    if let Some(executor) = extras.executor {
        engine.use_farm(executor);
    }
    engine
}
