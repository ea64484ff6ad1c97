//! Settles what signs a build's results and whose results it takes, and connects it to its cache.

use std::path::Path;
use std::sync::Arc;

use hbuild_core::farm::Farm;
use hbuild_core::{Error, Listener, PublicKey, Result, SecretKey, Store};
use hbuild_remote::{Address, Client};

use super::farm::Executor;
use super::remote::{self, Remote, Table};
use super::{Chosen, Origin, keys, layers, path_variable, user_file, variable};
use crate::args::Flags;

pub struct Sharing {
    remote: Option<hbuild_remote::Settings>,
    /// The cache that an offline build would use. What it gave earlier still counts.
    offline_cache: Option<Address>,
    signer: Option<SecretKey>,
    /// Without a list, every result of the cache is taken. An empty one takes nobody else's.
    trusted: Option<Vec<PublicKey>>,
    /// Whether the user stands behind that list, so that what its keys signed counts in any build.
    are_keys_the_users: bool,
    is_offline: bool,
}

impl Sharing {
    pub fn gather(
        flags: &Flags,
        table: &Table,
        root: &Path,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let is_offline = flags.offline || table.is_offline;
        let remote = Remote::settle(flags, table, listener)?.map(Remote::into_settings);
        let offline_cache = is_offline.then(|| remote::address(flags, table, &()).ok()?).flatten();
        let signer = signer(flags, Some(root), listener)?;
        let trusted = trusted_keys(flags, table, root)?;
        let is_the_workspaces = trusted.as_ref().is_some_and(|it| it.origin == Origin::Workspace);
        let mut trusted = trusted.map(|keys| keys.value);
        if let Some(keys) = &mut trusted {
            if keys.is_empty() {
                listener.warn("the list of trusted keys is empty, so nobody else's results count");
            }
            keys.extend(signer.as_ref().map(SecretKey::public));
        }
        Ok(Self {
            remote,
            offline_cache: offline_cache.map(|address| address.value),
            signer,
            are_keys_the_users: trusted.is_some() && (table.is_allowed || !is_the_workspaces),
            trusted,
            is_offline,
        })
    }

    pub fn has_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether no cache and no key has a part in the build.
    pub fn is_private(&self) -> bool {
        let has_cache = self.remote.is_some() || self.offline_cache.is_some();
        !has_cache && self.signer.is_none() && self.trusted.is_none()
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
        if let Some(address) = self.offline_cache {
            store = store.with_results_from(&address.to_string());
        }
        if self.are_keys_the_users {
            store = store.with_results_from_any_cache();
        }
        Ok(match self.trusted {
            Some(keys) => store.with_trusted_keys(keys),
            None => store,
        })
    }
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

/// The list of trusted keys in force. A workspace can shorten the list in the user's file, but
/// never add to it.
pub fn trusted_keys(
    flags: &Flags,
    workspace: &Table,
    root: &Path,
) -> Result<Option<Chosen<Vec<PublicKey>>>> {
    let read = |entries: &[String], base: &Path, origin: Origin| -> Result<_> {
        let value = keys::trusted(entries, base).map_err(|error| error.context(&origin))?;
        Ok(Chosen { value, origin })
    };
    let words = |list: String| keys::words(&list).map(str::to_owned).collect();
    let typed = Chosen::first([
        (Some(flags.trusted_key.clone()).filter(|it| !it.is_empty()), Origin::Flag("trusted-key")),
        (variable("HBUILD_TRUSTED_KEYS")?.map(words), Origin::Variable("trusted-keys")),
    ]);
    if let Some(Chosen { value, origin }) = typed {
        return read(&value, Path::new(""), origin).map(Some);
    }
    let own = workspace.trusted_keys.as_ref().map(|it| read(it, root, Origin::Workspace));
    let own = own.transpose()?;
    let Some(entries) = layers::user()?.remote.trusted_keys else { return Ok(own) };
    let folder = user_file().unwrap_or_default().with_file_name("");
    let mut users = read(&entries, &folder, Origin::User)?;
    // A list of other people's keys is meant for other users, and says nothing of this one's.
    let shortens = |own: &[_]| own.is_empty() || own.iter().any(|key| users.value.contains(key));
    if let Some(own) = own.filter(|own| shortens(&own.value)) {
        users.value.retain(|key| own.value.contains(key));
    }
    Ok(Some(users))
}
