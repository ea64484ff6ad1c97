//! Reads what identifies the user to a cache or an executor.
//!
//! Other users can read a command line, and a checkout may be a stranger's. So secrets come only from
//! the environment, or from files that the user names, and no error here quotes what could be one.

use std::path::PathBuf;

use hbuild_core::{Error, Result};
use hbuild_remote::{ClientCertificate, Credentials, Role};

use super::{Chosen, Flags, Layers, SettingOrigin, keys, parsed, path_variable};

/// The token, login and headers for `role`, and the client certificate, which both roles share.
pub fn read(role: Role, flags: &Flags, layers: &Layers) -> Result<Credentials> {
    let adders = [Credentials::with_token, Credentials::with_login, Credentials::with_headers];
    let mut credentials = Credentials::default();
    for (variable, add) in role.variables().into_iter().zip(adders) {
        let added = parsed(variable, |text| add(credentials.clone(), text))?;
        credentials = added.unwrap_or(credentials);
    }
    credentials.certificate = certificate(flags, layers)?;
    Ok(credentials)
}

/// Those of the variables of `role` that hold something.
pub fn set_variables(role: Role) -> Vec<&'static str> {
    let is_set = |name: &&str| !matches!(parsed(name, |_| Ok(())), Ok(None));
    role.variables().into_iter().filter(is_set).collect()
}

/// The client certificate's file, or its text.
pub fn certificate_setting(flags: &Flags, layers: &Layers) -> Option<Chosen<PathBuf>> {
    let variable = path_variable("HBUILD_REMOTE_CERT");
    let files = [flags.remote_cert.clone(), variable, None, layers.user.remote.cert.clone()];
    Chosen::first(SettingOrigin::label("remote-cert", files))
}

pub fn certificate(flags: &Flags, layers: &Layers) -> Result<Option<ClientCertificate>> {
    let chain = certificate_setting(flags, layers);
    // The key in the user's file belongs to the certificate there, and not to one that replaces it.
    let is_replaced = chain.as_ref().is_some_and(|chain| chain.origin != SettingOrigin::User);
    let users = layers.user.remote.key.clone().filter(|_| !is_replaced);
    let files = [flags.remote_key.clone(), path_variable("HBUILD_REMOTE_KEY"), None, users];
    match (chain, Chosen::first(SettingOrigin::label("remote-key", files))) {
        (None, None) => Ok(None),
        (None, Some(key)) => Err(Error::input("this key has no client certificate")
            .with_hint("name the certificate with `--remote-cert` or HBUILD_REMOTE_CERT")
            .context(key.origin)),
        (Some(chain), key) => {
            let chain_text = pem(&chain, "the client certificate")?;
            let key_text = key.map(|key| pem(&key, "the client certificate's key")).transpose()?;
            let key_text = key_text.as_ref().unwrap_or(&chain_text);
            let certificate = ClientCertificate::new(&chain_text, key_text);
            certificate.map(Some).map_err(|error| error.context(chain.origin))
        }
    }
}

/// A variable may hold the PEM text itself, in place of a path.
fn pem(Chosen { value, origin }: &Chosen<PathBuf>, what: &str) -> Result<String> {
    let text = match (value.to_str().filter(|text| keys::is_pem(text)), origin) {
        (Some(text), SettingOrigin::Variable(_)) => Ok(text.to_owned()),
        (Some(_), _) => Err(Error::input("it takes the name of a file, and no PEM text")),
        (None, _) => keys::read(value),
    };
    text.map_err(|error| error.with_hint(format!("name the PEM file of {what}")).context(origin))
}
