//! Settles which remote cache a build uses, and how it is reached.
//!
//! Anyone who can open a pull request can edit `hbuild.toml`. So the address and the authority in
//! that file count only once `hbuild trust` has allowed them, and never decide where the token goes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hbuild_core::{Error, Listener, Result};
use hbuild_remote::{Address, IDLE_TIMEOUT, Token};

pub use super::file::Table;
use super::{Chosen, Layers, Origin, allowed, layers, parsed, path_variable, values, variable};
use crate::args::Flags;
use crate::workspace::MARKER;

impl Table {
    /// That of the workspace at `root`, if there is one.
    pub fn of_workspace(layers: &Layers, root: Option<&Path>) -> Self {
        let table = &layers.workspace.remote;
        let is_allowed = root.is_some_and(|root| allowed::is_allowed(table, root));
        Self { is_offline: layers.offline().value, is_allowed, ..table.clone() }
    }
}

/// The cache in force.
pub struct Remote {
    pub address: Chosen<Address>,
    pub token: Option<Token>,
    pub read_only: Chosen<bool>,
    pub ca: Option<Chosen<PathBuf>>,
    pub timeout: Chosen<Duration>,
}

impl Remote {
    pub fn settle(
        flags: &Flags,
        workspace: &Table,
        listener: &dyn Listener,
    ) -> Result<Option<Self>> {
        if flags.offline || workspace.is_offline {
            return Ok(None);
        }
        let Some(address) = address(flags, workspace, listener)? else { return Ok(None) };
        let user = layers::user()?.remote;
        let is_the_workspaces = address.origin == Origin::Workspace;

        let mut token = parsed("HBUILD_TOKEN", Token::new)?;
        if is_the_workspaces && token.take().is_some() {
            listener.warn(&format!(
                "HBUILD_TOKEN is not sent to a cache that only {MARKER} names; \
                 if {} is yours, name it in HBUILD_REMOTE too",
                address.value
            ));
        }
        // Whoever chooses the authority can pose as the server.
        let may_choose_ca =
            workspace.is_allowed && token.is_none() && (is_the_workspaces || user.ca.is_none());
        let own_ca = workspace.ca.clone().filter(|_| may_choose_ca);
        let cas = [flags.remote_ca.clone(), path_variable("HBUILD_REMOTE_CA"), own_ca, user.ca];
        let ca = Chosen::first(Origin::label("remote-ca", cas));
        if ca.is_none() && workspace.ca.is_some() {
            listener.warn(&match token {
                Some(_) => format!(
                    "the `ca` of {MARKER} is not used with HBUILD_TOKEN; name it in HBUILD_REMOTE_CA"
                ),
                None => format!("the `ca` of {MARKER} is not used until `hbuild trust` allows it"),
            });
        }
        let read_only = [
            flags.remote_read_only.then_some(true),
            parsed("HBUILD_REMOTE_READ_ONLY", |text| values::truth(text).map_err(Error::input))?,
            workspace.read_only,
            user.read_only,
        ];
        let timeouts = [
            flags.remote_timeout,
            parsed("HBUILD_REMOTE_TIMEOUT", |text| values::seconds(text).map_err(Error::input))?,
            workspace.timeout,
            user.timeout,
        ];
        let read_only = Chosen::ban(Origin::label("remote-read-only", read_only));
        let timeout = Chosen::limit(Origin::label("remote-timeout", timeouts));
        let timeout = timeout.unwrap_or(Chosen::by_default(IDLE_TIMEOUT));
        Ok(Some(Self { address, token, read_only, ca, timeout }))
    }

    pub(super) fn into_settings(self) -> hbuild_remote::Settings {
        hbuild_remote::Settings {
            address: self.address.value,
            token: self.token,
            read_only: self.read_only.value,
            ca_file: self.ca.map(|ca| ca.value),
            idle_timeout: self.timeout.value,
        }
    }
}

/// The address of the cache, whether or not the build is offline.
pub(super) fn address(
    flags: &Flags,
    workspace: &Table,
    listener: &dyn Listener,
) -> Result<Option<Chosen<Address>>> {
    let typed = [flags.remote.clone(), variable("HBUILD_REMOTE")?, None, None];
    if let Some(Chosen { value, origin }) = Chosen::first(Origin::label("remote", typed)) {
        return parse(&value, origin);
    }
    let users = || parse(&layers::user()?.remote.url.unwrap_or_default(), Origin::User);
    let Some(url) = &workspace.url else { return users() };
    let Some(own) = parse(url, Origin::Workspace)? else { return Ok(None) };
    match users()? {
        // A workspace that only repeats the user's choice does not make it its own.
        Some(users) if users.value == own.value => Ok(Some(users)),
        _ if workspace.is_allowed => Ok(Some(own)),
        users => {
            listener.warn(&format!(
                "not using the cache {}, which only {MARKER} names; `hbuild trust` allows it",
                own.value
            ));
            Ok(users)
        }
    }
}

/// A blank `url` means no cache.
pub fn parse(url: &str, origin: Origin) -> Result<Option<Chosen<Address>>> {
    if url.trim().is_empty() {
        return Ok(None);
    }
    let value = url.parse::<Address>().map_err(|error| error.context(&origin))?;
    Ok(Some(Chosen { value, origin }))
}
