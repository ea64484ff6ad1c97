//! Resolves which remote executor a build uses.
//!
//! It gets the sources and decides the results, so only flags and the environment can name one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::remote_exec::{self, RemoteExecutor};
use hbuild_core::{Error, Listener, Result};
use hbuild_remote::{Address, Credentials, ExecutionClient, Role};

use super::{
    Chosen, Flags, Layers, SettingOrigin, credentials, parsed, path_variable, values, variable,
    variable_of,
};

const JOBS: usize = 64;
/// Longer than a cache's, since giving up on an executor ends the build.
const TIMEOUT: Duration = Duration::from_secs(60);

/// The executor in force.
pub struct Executor {
    pub address: Chosen<Address>,
    pub jobs: Chosen<usize>,
    pub is_trusted: Chosen<bool>,
    pub falls_back: Chosen<bool>,
    properties: BTreeMap<String, String>,
    worker_store: Option<String>,
    credentials: Credentials,
    ca: Option<PathBuf>,
    timeout: Duration,
}

impl Executor {
    /// Gives nothing for an offline build.
    pub fn resolve(flags: &Flags, layers: &Layers) -> Result<Option<Self>> {
        let url = either("executor", flags.executor.clone(), variable("HBUILD_EXECUTOR")?);
        let Some(url) = url.filter(|url| !(url.value.trim().is_empty() || layers.offline().value))
        else {
            return Ok(None);
        };
        let address =
            Address::of_executor(&url.value).map_err(|error| error.context(&url.origin))?;
        let switch = |name, is_given: bool| -> Result<_> {
            let variable = variable_of(name, values::truth)?;
            Ok(either(name, is_given.then_some(true), variable).unwrap_or_default())
        };
        let jobs =
            either("remote-jobs", flags.remote_jobs, variable_of("remote-jobs", values::jobs)?);
        let timeout = variable_of("remote-timeout", values::seconds)?;
        let worker_store = parsed("HBUILD_WORKER_STORE", |text| Ok(text.to_owned()))?;
        let ca = flags.remote_ca.clone().or_else(|| path_variable("HBUILD_REMOTE_CA"));
        Ok(Some(Self {
            address: url.map(|_| address),
            jobs: jobs.unwrap_or(Chosen::by_default(JOBS)),
            is_trusted: switch("executor-trusted", flags.executor_trusted)?,
            falls_back: switch("local-fallback", flags.local_fallback)?,
            properties: properties(flags)?,
            worker_store: flags.worker_store.clone().or(worker_store).filter(|it| !it.is_empty()),
            credentials: credentials::read(Role::Executor, flags, layers)?,
            ca: ca.or(layers.user.remote.ca.clone()),
            timeout: flags.remote_timeout.or(timeout).unwrap_or(TIMEOUT),
        }))
    }

    /// It makes no call yet.
    pub fn into_client(
        self,
        has_trusted_keys: bool,
        listener: Arc<dyn Listener>,
    ) -> Result<Arc<RemoteExecutor>> {
        if has_trusted_keys && !self.is_trusted.value {
            let message = "a list of trusted keys rules out the results of this executor";
            return Err(Error::input(message).with_hint(
                "pass `--executor-trusted` if you trust its workers as you do this machine",
            ));
        }
        let server = hbuild_remote::Settings {
            address: self.address.value,
            credentials: self.credentials,
            read_only: false,
            ca_file: self.ca,
            idle_timeout: self.timeout,
            proxy_for: hbuild_toolchains::proxy_url,
        };
        let client = ExecutionClient::new(server, self.jobs.value, listener)?;
        let settings = remote_exec::Settings {
            jobs: self.jobs.value,
            properties: self.properties,
            worker_store: self.worker_store,
            is_trusted: self.is_trusted.value,
            falls_back: self.falls_back.value,
            patience: self.timeout,
        };
        Ok(RemoteExecutor::new(Arc::new(client), settings))
    }
}

fn either<T>(name: &'static str, flag: Option<T>, variable: Option<T>) -> Option<Chosen<T>> {
    Chosen::first(SettingOrigin::label(name, [flag, variable, None, None]))
}

/// Workers run a copy of this binary, so they must have its CPU and OS. An empty value takes a property away.
fn properties(flags: &Flags) -> Result<BTreeMap<String, String>> {
    let isa = if cfg!(target_arch = "aarch64") { "arm-a64" } else { "x86-64" };
    let usual = [("ISA", isa), ("OSFamily", "linux")].map(|(name, it)| (name.into(), it.into()));
    let listed = parsed("HBUILD_EXECUTOR_PROPERTY", |text| {
        let pairs = text.split_whitespace().map(values::pair);
        pairs.collect::<Result<Vec<_>, _>>().map_err(Error::input)
    })?;
    let all = usual.into_iter().chain(listed.unwrap_or_default());
    let mut properties: BTreeMap<_, _> = all.chain(flags.executor_property.clone()).collect();
    properties.retain(|_, value| !value.is_empty());
    Ok(properties)
}
