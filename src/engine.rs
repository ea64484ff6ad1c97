//! The one place where a store is joined to its remote cache, and where an engine is made.

use std::sync::Arc;

use hbuild_core::remote_exec::RemoteExecutor;
use hbuild_core::{
    ActionCache, Engine, EngineParts, Isolation, Listener, Options, Result, Store, Trust,
};
use hbuild_offload::Compilers;
use hbuild_remote::Client;

use crate::settings::cache::CacheSettings;

const LANDLOCK_WARNING: &str = "`--sandbox=landlock` is weaker: actions run the host's own \
    tools, can tell which host files exist, and can change the modes and times of yours";

/// Joins `store` to the remote cache and the trust of `settings`. It waits for the server's answer.
pub async fn connect(
    store: Store,
    settings: CacheSettings,
    listener: Arc<dyn Listener>,
) -> Result<Arc<ActionCache>> {
    let trust = Trust {
        cache: settings.offline_cache.map(|address| address.to_string()),
        keys: settings.trusted_keys.map(FromIterator::from_iter),
        is_any_cache_good: settings.takes_any_cache,
    };
    let Some(remote) = settings.remote else {
        return Ok(Arc::new(ActionCache::new(Arc::new(store), trust)));
    };
    tracing::debug!(address = %remote.address, remote.read_only, "connecting to the remote cache");
    let last_spoken = store.index().function_of(&remote.address.to_string())?;
    let client = Client::connect(remote, last_spoken.unwrap_or_default(), listener).await?;
    let store = Arc::new(store.with_function(client.function()));
    ActionCache::new(store, trust).with_remote(Arc::new(client), settings.signer).map(Arc::new)
}

/// An engine for one build.
pub fn new(
    options: Options,
    cache: &Arc<ActionCache>,
    listener: Arc<dyn Listener>,
    remote_executor: Option<Arc<RemoteExecutor>>,
) -> Arc<Engine> {
    tracing::debug!(?options, store = ?cache.store().folder(), "starting a build");
    if options.isolation == Isolation::Landlock {
        listener.warn(LANDLOCK_WARNING);
    }
    let interceptor = Arc::new(Compilers);
    Engine::new(EngineParts {
        cache: cache.clone(),
        options,
        listener,
        interceptor,
        remote_executor,
    })
}
