//! Settles which remote cache a build uses, what signs its results and whose results it takes.
//!
//! Anyone who can open a pull request can edit `hbuild.toml`. So that file never decides where the
//! token goes: neither the address, nor the authority that vouches for the address. Nor can it widen
//! the user's list of trusted keys.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::farm::Farm;
use hbuild_core::{Error, Listener, PublicKey, Result, SecretKey, Store};
use hbuild_remote::{Address, Client, IDLE_TIMEOUT, Token};

use super::farm::Executor;
use super::{Chosen, Origin, keys, layers, path_variable, user_file, values, variable};
use crate::args::Flags;
use crate::workspace::MARKER;

/// The `[remote]` table of a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defaults {
    pub url: Option<String>,
    pub read_only: Option<bool>,
    pub ca: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub trusted_keys: Option<Vec<String>>,
    /// No key of the table, but what the other settings come to.
    pub is_offline: bool,
}

pub struct Sharing {
    remote: Option<hbuild_remote::Settings>,
    signer: Option<SecretKey>,
    /// Without a list, every result is taken. An empty one takes nobody else's.
    trusted: Option<Vec<PublicKey>>,
    is_offline: bool,
}

impl Sharing {
    pub fn gather(
        flags: &Flags,
        defaults: &Defaults,
        root: &Path,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let remote = Remote::settle(flags, defaults, listener)?.map(Remote::into_settings);
        let signer = signer(flags, Some(root), listener)?;
        let mut trusted = trusted(flags, defaults, root)?;
        if let Some(keys) = &mut trusted {
            if keys.is_empty() {
                listener.warn("the list of trusted keys is empty, so nobody else's results count");
            }
            keys.extend(signer.as_ref().map(SecretKey::public));
        }
        Ok(Self { remote, signer, trusted, is_offline: defaults.is_offline })
    }

    pub fn has_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether no cache and no key has a part in the build.
    pub fn is_private(&self) -> bool {
        self.remote.is_none() && self.signer.is_none() && self.trusted.is_none()
    }

    pub fn signer(&self) -> Option<SecretKey> {
        self.signer.clone()
    }

    /// The farm, for a command that builds with one. It makes no call yet.
    pub fn farm(&self, flags: &Flags, listener: Arc<dyn Listener>) -> Result<Option<Arc<Farm>>> {
        let Some(executor) = Executor::settle(flags, self.is_offline)? else { return Ok(None) };
        if self.trusted.is_some() && !executor.is_trusted.value {
            let message = "a list of trusted keys rules out the results of this executor";
            return Err(Error::input(message).with_hint(
                "pass `--executor-trusted` if you trust its workers as you do this machine",
            ));
        }
        executor.into_farm(listener).map(Some)
    }

    /// Puts `store` behind the list of keys and before the cache. It waits for the server's answer.
    pub fn apply(self, mut store: Store, listener: Arc<dyn Listener>) -> Result<Store> {
        if let Some(settings) = self.remote {
            let fallback = store.function_of(&settings.address.to_string())?;
            let client = Client::connect(settings, fallback, listener)?;
            let function = client.function();
            store = store.with_remote(Arc::new(client), function, self.signer)?;
        }
        Ok(match self.trusted {
            Some(keys) => store.with_trusted_keys(keys),
            None => store,
        })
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
        workspace: &Defaults,
        listener: &dyn Listener,
    ) -> Result<Option<Self>> {
        if flags.offline || workspace.is_offline {
            return Ok(None);
        }
        let user = layers::user()?.remote;
        // A workspace that only repeats the user's choice does not make it its own.
        let own_url = workspace.url.clone().filter(|url| Some(url) != user.url.as_ref());
        let urls = [flags.remote.clone(), variable("HBUILD_REMOTE")?, own_url, user.url];
        let Some(Chosen { value: url, origin }) =
            first("remote", urls).filter(|url| !url.value.trim().is_empty())
        else {
            return Ok(None);
        };
        let address = url.trim().parse::<Address>().map_err(|error| error.context(&origin))?;

        let mut token = parsed("HBUILD_TOKEN", Token::new)?;
        if origin == Origin::Workspace && token.take().is_some() {
            listener.warn(&format!(
                "HBUILD_TOKEN is not sent to a cache that only {MARKER} names; \
                 if {address} is yours, name it in HBUILD_REMOTE too"
            ));
        }
        let own_ca = workspace.ca.clone().filter(|_| token.is_none());
        let cas = [flags.remote_ca.clone(), path_variable("HBUILD_REMOTE_CA"), own_ca, user.ca];
        let ca = first("remote-ca", cas);
        if ca.is_none() && workspace.ca.is_some() {
            listener.warn(&format!(
                "the `ca` of {MARKER} is not used with HBUILD_TOKEN; name it in HBUILD_REMOTE_CA"
            ));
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
        Ok(Some(Self {
            address: Chosen { value: address, origin },
            token,
            read_only: first("remote-read-only", read_only).unwrap_or(Chosen::by_default(false)),
            ca,
            timeout: first("remote-timeout", timeouts).unwrap_or(Chosen::by_default(IDLE_TIMEOUT)),
        }))
    }

    fn into_settings(self) -> hbuild_remote::Settings {
        hbuild_remote::Settings {
            address: self.address.value,
            token: self.token,
            read_only: self.read_only.value,
            ca_file: self.ca.map(|ca| ca.value),
            idle_timeout: self.timeout.value,
        }
    }
}

/// Takes what the flag, the environment, the workspace and the user say of the setting `name`.
pub(super) fn first<T>(name: &'static str, values: [Option<T>; 4]) -> Option<Chosen<T>> {
    let origins = [Origin::Flag(name), Origin::Variable(name), Origin::Workspace, Origin::User];
    Chosen::first(values.into_iter().zip(origins))
}

/// `root` is the workspace, if there is one.
pub fn signer(
    flags: &Flags,
    root: Option<&Path>,
    listener: &dyn Listener,
) -> Result<Option<SecretKey>> {
    const VARIABLE: &str = "HBUILD_SIGNING_KEY";
    let (source, value) = match (&flags.signing_key, path_variable(VARIABLE)) {
        (Some(path), _) => ("--signing-key", path.clone()),
        (None, Some(value)) => (VARIABLE, value),
        (None, None) => return Ok(None),
    };
    let key = match value.to_str().filter(|text| keys::is_pem(text)) {
        Some(pem) if source == VARIABLE => keys::secret_from_text(pem),
        Some(_) => Err(Error::input("other users can read a command line, so it takes no key")
            .with_hint(format!("name the key's file, or put its text in {VARIABLE}"))),
        None => keys::secret_from_file(&value),
    };
    if value.canonicalize().ok().zip(root).is_some_and(|(path, root)| path.starts_with(root)) {
        listener.warn(
            "the signing key lies in the workspace, where any target can take it as a source; \
             move it out",
        );
    }
    key.map(Some).map_err(|error| error.context(source))
}

pub fn trusted(flags: &Flags, defaults: &Defaults, root: &Path) -> Result<Option<Vec<PublicKey>>> {
    Ok(trust(flags, defaults, root)?.map(|keys| keys.value))
}

/// The list of trusted keys in force. Here alone, the user's file comes before the workspace's.
pub fn trust(
    flags: &Flags,
    workspace: &Defaults,
    root: &Path,
) -> Result<Option<Chosen<Vec<PublicKey>>>> {
    let words = |list: String| keys::words(&list).map(str::to_owned).collect();
    let lists = [
        (Some(flags.trusted_key.clone()).filter(|it| !it.is_empty()), Origin::Flag("trusted-key")),
        (variable("HBUILD_TRUSTED_KEYS")?.map(words), Origin::Variable("trusted-keys")),
        (layers::user()?.remote.trusted_keys, Origin::User),
        (workspace.trusted_keys.clone(), Origin::Workspace),
    ];
    let Some(Chosen { value: entries, origin }) = Chosen::first(lists) else { return Ok(None) };
    let base = match origin {
        Origin::Workspace => root.to_owned(),
        Origin::User => user_file().unwrap_or_default().with_file_name(""),
        _ => PathBuf::new(),
    };
    let keys = keys::trusted(&entries, &base).map_err(|error| error.context(&origin))?;
    Ok(Some(Chosen { value: keys, origin }))
}

/// A blank value counts as none: CI systems pass a secret that they withhold as one.
pub(super) fn parsed<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = variable(name)?;
    let text = value.as_deref().map(str::trim).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|error| error.context(name))
}
