//! Resolves which remote cache a build uses, and how it is reached.
//!
//! Anyone who can open a pull request can edit `hbuild.toml`. So the address and the authority in
//! that file count only once `hbuild trust` has allowed them, and never decide where credentials go.

use std::path::PathBuf;
use std::time::Duration;

use hbuild_core::Result;
use hbuild_remote::{Address, Credentials, IDLE_TIMEOUT, Role};

use super::{
    Chosen, Flags, Layers, SettingOrigin, Warn, aws, credentials, path_variable, values, variable,
    variable_of,
};
use crate::workspace::MARKER;

/// The cache in force.
pub struct Remote {
    pub address: Chosen<Address>,
    pub credentials: Credentials,
    pub read_only: Chosen<bool>,
    pub ca: Option<Chosen<PathBuf>>,
    pub timeout: Chosen<Duration>,
}

impl Remote {
    /// Gives nothing for an offline build.
    pub fn resolve(flags: &Flags, layers: &Layers, warn: Warn) -> Result<Option<Self>> {
        if layers.offline().value {
            return Ok(None);
        }
        let Some(address) = address(flags, layers, warn)? else { return Ok(None) };
        let workspace = &layers.workspace.remote;
        let user = &layers.user.remote;
        let is_the_workspaces = address.origin == SettingOrigin::Workspace;

        let mut credentials = credentials_for(&address.value, flags, layers)?;
        let mut secret = first_source(&credentials, &address.value);
        if let Some(secret) = secret.take_if(|_| is_the_workspaces) {
            credentials = Credentials::default();
            warn(&format!(
                "{secret} is not sent to a cache that only {MARKER} names; \
                 if {} is yours, name it in HBUILD_REMOTE too",
                address.value
            ));
        }
        // Whoever chooses the authority can pose as the server.
        let may_choose_ca = layers.is_remote_allowed
            && secret.is_none()
            && (is_the_workspaces || user.ca.is_none());
        let own_ca = workspace.ca.clone().filter(|_| may_choose_ca);
        let cas =
            [flags.remote_ca.clone(), path_variable("HBUILD_REMOTE_CA"), own_ca, user.ca.clone()];
        let ca = Chosen::first(SettingOrigin::label("remote-ca", cas));
        if ca.is_none() && workspace.ca.is_some() {
            warn(&match secret {
                Some(secret) => format!(
                    "the `ca` of {MARKER} is not used with {secret}; name it in HBUILD_REMOTE_CA"
                ),
                None => format!("the `ca` of {MARKER} is not used until `hbuild trust` allows it"),
            });
        }
        let flag = flags.remote_read_only.then_some(true);
        let variable = variable_of("remote-read-only", values::truth)?;
        let read_only = [flag, variable, workspace.read_only, user.read_only];
        let variable = variable_of("remote-timeout", values::seconds)?;
        let timeouts = [flags.remote_timeout, variable, workspace.timeout, user.timeout];
        let read_only = Chosen::ban(SettingOrigin::label("remote-read-only", read_only));
        let timeout = Chosen::limit(SettingOrigin::label("remote-timeout", timeouts));
        let timeout = timeout.unwrap_or(Chosen::by_default(IDLE_TIMEOUT));
        Ok(Some(Self { address, credentials, read_only, ca, timeout }))
    }

    pub(super) fn into_settings(self) -> hbuild_remote::Settings {
        let is_bucket = matches!(self.address.value, Address::Bucket(_));
        hbuild_remote::Settings {
            address: self.address.value,
            credentials: self.credentials,
            read_only: self.read_only.value,
            ca_file: self.ca.map(|ca| ca.value).or(aws::ca_bundle().filter(|_| is_bucket)),
            idle_timeout: self.timeout.value,
            proxy_for: hbuild_toolchains::proxy_url,
        }
    }
}

/// Those of the user's credentials that this kind of cache takes.
fn credentials_for(address: &Address, flags: &Flags, layers: &Layers) -> Result<Credentials> {
    let mut credentials = Credentials::default();
    match address {
        Address::Grpc(_) | Address::Http(_) => {
            credentials = credentials::read(Role::Cache, flags, layers)?;
        }
        Address::Bucket(_) => {
            credentials.certificate = credentials::certificate(flags, layers)?;
            credentials.aws = aws::login()?;
        }
        Address::Folder(_) => {}
    }
    Ok(credentials)
}

/// Names one of `credentials` for a warning, unless there are none.
fn first_source(credentials: &Credentials, address: &Address) -> Option<&'static str> {
    let variable = match address {
        Address::Bucket(_) => credentials.aws.as_ref().map(|_| "your AWS login"),
        _ => credentials::set_variables(Role::Cache).first().copied(),
    };
    (!credentials.is_empty()).then(|| variable.unwrap_or("your client certificate"))
}

/// The address of the cache, whether or not the build is offline.
pub fn address(flags: &Flags, layers: &Layers, warn: Warn) -> Result<Option<Chosen<Address>>> {
    let typed = [flags.remote.clone(), variable("HBUILD_REMOTE")?, None, None];
    if let Some(Chosen { value, origin }) = Chosen::first(SettingOrigin::label("remote", typed)) {
        return parse(&value, origin);
    }
    let users =
        || parse(layers.user.remote.url.as_deref().unwrap_or_default(), SettingOrigin::User);
    let Some(url) = &layers.workspace.remote.url else { return users() };
    let Some(own) = parse(url, SettingOrigin::Workspace)? else { return Ok(None) };
    match users()? {
        // A workspace that only repeats the user's choice does not make it its own.
        Some(users) if users.value == own.value => Ok(Some(users)),
        _ if layers.is_remote_allowed => Ok(Some(own)),
        users => {
            warn(&format!(
                "not using the cache {}, which only {MARKER} names; `hbuild trust` allows it",
                own.value
            ));
            Ok(users)
        }
    }
}

/// A blank `url` means no cache.
pub fn parse(url: &str, origin: SettingOrigin) -> Result<Option<Chosen<Address>>> {
    if url.trim().is_empty() {
        return Ok(None);
    }
    let mut value = url.parse::<Address>().map_err(|error| error.context(&origin))?;
    if let Address::Bucket(bucket) = &mut value {
        aws::locate(bucket)?;
    }
    Ok(Some(Chosen { value, origin }))
}
