//! Settles which remote executor a build uses.
//!
//! It gets the sources and decides the results, so only flags and the environment can name one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::farm::{self, Farm};
use hbuild_core::{Error, Listener, Result};
use hbuild_remote::{Address, ExecutionClient, Token};

use super::{Chosen, Origin, layers, parsed, path_variable, values, variable};
use crate::args::{self, Flags};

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
    token: Option<Token>,
    ca: Option<PathBuf>,
    timeout: Duration,
}

impl Executor {
    pub fn settle(flags: &Flags, is_offline: bool) -> Result<Option<Self>> {
        let url = either("executor", flags.executor.clone(), variable("HBUILD_EXECUTOR")?);
        let Some(url) = url.filter(|url| !(url.value.trim().is_empty() || is_offline)) else {
            return Ok(None);
        };
        let address = url.value.parse::<Address>().map_err(|error| error.context(&url.origin))?;
        let switch = |name, is_given: bool, variable| -> Result<_> {
            let value = parsed(variable, |text| values::truth(text).map_err(Error::input))?;
            Ok(either(name, is_given.then_some(true), value).unwrap_or(Chosen::by_default(false)))
        };
        let jobs = parsed("HBUILD_REMOTE_JOBS", |text| values::jobs(text).map_err(Error::input))?;
        let timeout =
            parsed("HBUILD_REMOTE_TIMEOUT", |text| values::seconds(text).map_err(Error::input))?;
        let worker_store = parsed("HBUILD_WORKER_STORE", |text| Ok(text.to_owned()))?;
        let user = layers::user()?.remote;
        Ok(Some(Self {
            address: url.map(|_| address),
            jobs: either("remote-jobs", flags.remote_jobs, jobs)
                .unwrap_or(Chosen::by_default(JOBS)),
            is_trusted: switch(
                "executor-trusted",
                flags.executor_trusted,
                "HBUILD_EXECUTOR_TRUSTED",
            )?,
            falls_back: switch("local-fallback", flags.local_fallback, "HBUILD_LOCAL_FALLBACK")?,
            properties: properties(flags)?,
            worker_store: flags.worker_store.clone().or(worker_store).filter(|it| !it.is_empty()),
            token: parsed("HBUILD_EXECUTOR_TOKEN", |text| {
                Token::new(text).map_err(|error| error.with_hint("set it to the token alone"))
            })?,
            ca: flags.remote_ca.clone().or_else(|| path_variable("HBUILD_REMOTE_CA")).or(user.ca),
            timeout: flags.remote_timeout.or(timeout).unwrap_or(TIMEOUT),
        }))
    }

    pub fn into_farm(self, listener: Arc<dyn Listener>) -> Result<Arc<Farm>> {
        let server = hbuild_remote::Settings {
            address: self.address.value,
            token: self.token,
            read_only: false,
            ca_file: self.ca,
            idle_timeout: self.timeout,
        };
        let client = ExecutionClient::new(server, self.jobs.value, listener)?;
        let settings = farm::Settings {
            jobs: self.jobs.value,
            properties: self.properties,
            worker_store: self.worker_store,
            is_trusted: self.is_trusted.value,
            falls_back: self.falls_back.value,
            patience: self.timeout,
        };
        Ok(Farm::new(Arc::new(client), settings))
    }
}

fn either<T>(name: &'static str, flag: Option<T>, variable: Option<T>) -> Option<Chosen<T>> {
    Chosen::first(Origin::label(name, [flag, variable, None, None]))
}

/// Workers run this very binary, so they must be of its kind. An empty value takes a property away.
fn properties(flags: &Flags) -> Result<BTreeMap<String, String>> {
    let isa = if cfg!(target_arch = "aarch64") { "arm-a64" } else { "x86-64" };
    let usual = [("ISA", isa), ("OSFamily", "linux")].map(|(name, it)| (name.into(), it.into()));
    let listed = parsed("HBUILD_EXECUTOR_PROPERTY", |text| {
        let pairs = text.split_whitespace().map(args::pair);
        pairs.collect::<Result<Vec<_>, _>>().map_err(Error::input)
    })?;
    let all = usual.into_iter().chain(listed.unwrap_or_default());
    let mut properties: BTreeMap<_, _> = all.chain(flags.executor_property.clone()).collect();
    properties.retain(|_, value| !value.is_empty());
    Ok(properties)
}
