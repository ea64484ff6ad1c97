//! Settles which remote cache a build uses, what signs its results and whose results it takes.
//!
//! Anyone who can open a pull request can edit `hbuild.toml`. So that file never decides where the
//! token goes: neither the address, nor the authority that vouches for the address.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{Error, Listener, PublicKey, Result, SecretKey, Store};
use hbuild_remote::{Address, Client, IDLE_TIMEOUT, Token};

use super::keys;
use crate::args::{Flags, seconds};
use crate::workspace::MARKER;

/// The `[remote]` table of `hbuild.toml`.
#[derive(Debug, Default, PartialEq)]
pub struct Defaults {
    pub url: Option<String>,
    pub read_only: bool,
    pub ca: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub trusted_keys: Option<Vec<String>>,
}

pub struct Sharing {
    remote: Option<hbuild_remote::Settings>,
    signer: Option<SecretKey>,
    /// Without a list, every result is taken. An empty one takes nobody else's.
    trusted: Option<Vec<PublicKey>>,
}

impl Sharing {
    pub fn gather(
        flags: &Flags,
        defaults: &Defaults,
        root: &Path,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let remote = if flags.offline { None } else { remote(flags, defaults, root, listener)? };
        let signer = signer(flags, Some(root), listener)?;
        let mut trusted = trusted(flags, defaults, root)?;
        if let Some(keys) = &mut trusted {
            if keys.is_empty() {
                listener.warn("the list of trusted keys is empty, so nobody else's results count");
            }
            keys.extend(signer.as_ref().map(SecretKey::public));
        }
        Ok(Self { remote, signer, trusted })
    }

    pub fn has_remote(&self) -> bool {
        self.remote.is_some()
    }

    pub fn signer(&self) -> Option<SecretKey> {
        self.signer.clone()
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

fn remote(
    flags: &Flags,
    defaults: &Defaults,
    root: &Path,
    listener: &dyn Listener,
) -> Result<Option<hbuild_remote::Settings>> {
    let (source, url) = match (&flags.remote, variable("HBUILD_REMOTE")?) {
        (Some(url), _) => ("--remote", url.clone()),
        (None, Some(url)) => ("HBUILD_REMOTE", url),
        (None, None) => (MARKER, defaults.url.clone().unwrap_or_default()),
    };
    if url.trim().is_empty() {
        return Ok(None);
    }
    let address = url.trim().parse::<Address>().map_err(|error| error.context(source))?;

    let mut token = parsed("HBUILD_TOKEN", Token::new)?;
    if source == MARKER && token.take().is_some() {
        listener.warn(&format!(
            "HBUILD_TOKEN is not sent to a cache that only {MARKER} names; \
             if {address} is yours, name it in HBUILD_REMOTE too"
        ));
    }
    let mut ca_file = flags.remote_ca.clone().or_else(|| super::path_variable("HBUILD_REMOTE_CA"));
    match &defaults.ca {
        Some(_) if ca_file.is_some() => {}
        Some(_) if token.is_some() => listener.warn(&format!(
            "the `ca` of {MARKER} is not used with HBUILD_TOKEN; name it in HBUILD_REMOTE_CA"
        )),
        ca => ca_file = ca_file.or(ca.as_ref().map(|ca| root.join(ca))),
    }
    let read_only = flags.remote_read_only
        || parsed("HBUILD_REMOTE_READ_ONLY", truth)?.unwrap_or(defaults.read_only);
    let timeout = match flags.remote_timeout {
        None => parsed("HBUILD_REMOTE_TIMEOUT", |text| seconds(text).map_err(Error::input))?,
        given => given,
    };
    let idle_timeout = timeout.or(defaults.timeout).unwrap_or(IDLE_TIMEOUT);
    Ok(Some(hbuild_remote::Settings { address, token, read_only, ca_file, idle_timeout }))
}

/// `root` is the workspace, if there is one.
pub fn signer(
    flags: &Flags,
    root: Option<&Path>,
    listener: &dyn Listener,
) -> Result<Option<SecretKey>> {
    const VARIABLE: &str = "HBUILD_SIGNING_KEY";
    let (source, value) = match (&flags.signing_key, super::path_variable(VARIABLE)) {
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
    const VARIABLE: &str = "HBUILD_TRUSTED_KEYS";
    let here = Path::new("");
    let (source, keys) = if !flags.trusted_key.is_empty() {
        ("--trusted-key", keys::trusted(&flags.trusted_key, here))
    } else if let Some(list) = variable(VARIABLE)? {
        (VARIABLE, keys::trusted(&keys::words(&list).collect::<Vec<_>>(), here))
    } else if let Some(entries) = &defaults.trusted_keys {
        (MARKER, keys::trusted(entries, root))
    } else {
        return Ok(None);
    };
    keys.map(Some).map_err(|error| error.context(source))
}

/// The standard error for a value that is not text would quote it.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).map(|value| value.into_string()).transpose();
    value.map_err(|_| Error::input(format!("{name} is not UTF-8 text")))
}

/// A blank value counts as none: CI systems pass a secret that they withhold as one.
fn parsed<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = variable(name)?;
    let text = value.as_deref().map(str::trim).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|error| error.context(name))
}

pub fn truth(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::input("expected true or false, or 1 or 0")),
    }
}
