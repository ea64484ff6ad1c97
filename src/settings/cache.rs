//! Resolves the settings of the action cache: its server, the key that signs a build's results, and
//! whose results the build takes.

use std::path::Path;

use hbuild_core::{Error, PublicKey, Result, SecretKey};
use hbuild_remote::Address;

use super::remote::{self, Remote};
use super::{
    Chosen, Flags, Layers, SettingOrigin, Settings, Warn, keys, path_variable, user_file, variable,
};

/// How much a command may do with the remote cache. The settings can allow less.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
    Offline,
}

/// By default, only this machine's own results count.
#[derive(Default)]
pub struct CacheSettings {
    pub remote: Option<hbuild_remote::Settings>,
    /// The cache that an offline build would use. What it gave earlier still counts.
    pub offline_cache: Option<Address>,
    pub signer: Option<SecretKey>,
    /// Without a list, every result of the cache is taken. An empty one takes nobody else's.
    pub trusted_keys: Option<Vec<PublicKey>>,
    /// Whether a result counts whichever cache it came from. That is so if the user stands behind
    /// `trusted_keys`.
    pub takes_any_cache: bool,
}

impl CacheSettings {
    /// For a store that downloads are only copied from. Each copy is checked against its pin.
    pub fn for_downloads() -> Self {
        Self { takes_any_cache: true, ..Self::default() }
    }

    /// Whether no cache and no key has a part in the build.
    pub fn is_private(&self) -> bool {
        let has_cache = self.remote.is_some() || self.offline_cache.is_some();
        !has_cache && self.signer.is_none() && self.trusted_keys.is_none()
    }
}

impl Settings {
    /// This reads key files, which may be pipes, so only commands that need keys ask for it.
    pub fn cache(&self, access: Access, warn: Warn) -> Result<CacheSettings> {
        let layers = self.layers()?;
        let mut cache = CacheSettings::default();
        if access == Access::Offline || layers.offline().value {
            let address = remote::address(&self.flags, layers, &mut |_| {});
            cache.offline_cache = address.ok().flatten().map(|address| address.value);
        } else if let Some(mut remote) = Remote::resolve(&self.flags, layers, warn)? {
            remote.read_only.value |= access == Access::ReadOnly;
            cache.remote = Some(remote.into_settings());
        }
        cache.signer = signer(&self.flags, layers.root.as_deref(), warn)?;
        if let Some(Chosen { value: mut keys, origin }) = trusted_keys(&self.flags, layers)? {
            if keys.is_empty() {
                warn("the list of trusted keys is empty, so nobody else's results count");
            }
            keys.extend(cache.signer.as_ref().map(SecretKey::public));
            cache.trusted_keys = Some(keys);
            cache.takes_any_cache = layers.is_remote_allowed || origin != SettingOrigin::Workspace;
        }
        Ok(cache)
    }
}

/// `root` is the workspace, if there is one.
pub fn signer(flags: &Flags, root: Option<&Path>, warn: Warn) -> Result<Option<SecretKey>> {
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
        warn(
            "the signing key lies in the workspace, where any target can take it as a source; \
             move it out",
        );
    }
    key.map(Some).map_err(|error| error.context(source))
}

/// The list of trusted keys in force. A workspace can shorten the list in the user's file, but
/// never add to it.
pub fn trusted_keys(flags: &Flags, layers: &Layers) -> Result<Option<Chosen<Vec<PublicKey>>>> {
    let read = |entries: &[String], base: &Path, origin: SettingOrigin| -> Result<_> {
        let value = keys::trusted(entries, base).map_err(|error| error.context(&origin))?;
        Ok(Chosen { value, origin })
    };
    let words = |list: String| keys::words(&list).map(str::to_owned).collect();
    let flag = Some(flags.trusted_key.clone()).filter(|it| !it.is_empty());
    let flag = (flag, SettingOrigin::Flag("trusted-key"));
    let listed =
        (variable("HBUILD_TRUSTED_KEYS")?.map(words), SettingOrigin::Variable("trusted-keys"));
    if let Some(Chosen { value, origin }) = Chosen::first([flag, listed]) {
        return read(&value, Path::new(""), origin).map(Some);
    }
    let root = layers.root.as_deref().unwrap_or(Path::new(""));
    let own = layers.workspace.remote.trusted_keys.as_ref();
    let own = own.map(|it| read(it, root, SettingOrigin::Workspace)).transpose()?;
    let Some(entries) = &layers.user.remote.trusted_keys else { return Ok(own) };
    let folder = user_file().unwrap_or_default().with_file_name("");
    let mut users = read(entries, &folder, SettingOrigin::User)?;
    // A workspace's list that shares no key with the user's is meant for other users, and is ignored.
    let shortens = |own: &[_]| own.is_empty() || own.iter().any(|key| users.value.contains(key));
    if let Some(own) = own.filter(|own| shortens(&own.value)) {
        users.value.retain(|key| own.value.contains(key));
    }
    Ok(Some(users))
}
