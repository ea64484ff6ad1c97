//! Finds the login for a registry where `docker login` left it. No message may quote one.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Auth>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Auth {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

impl Auth {
    fn login(&self) -> Option<String> {
        let decoded = BASE64_STANDARD.decode(self.auth.trim()).ok();
        let encoded = decoded.and_then(|login| String::from_utf8(login).ok());
        let plain =
            || (!self.username.is_empty()).then(|| format!("{}:{}", self.username, self.password));
        encoded.filter(|login| login.contains(':')).or_else(plain)
    }
}

/// The `user:password` for the registry that goes by any of `hosts`.
pub fn find(path: &Path, hosts: &[String]) -> Result<Option<String>, String> {
    let text = match fs_err::read_to_string(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|cause| cause.to_string())?,
    };
    let config: Config =
        match hbuild_core::text::from_file(text.as_bytes()).unwrap_or_default().trim() {
            "" => Config::default(),
            text => serde_json::from_str(text).map_err(|cause| {
                format!("{}:{}: these are not valid Docker settings", path.display(), cause.line())
            })?,
        };
    // Older versions of Docker wrote whole URLs.
    let is_its = |key: &String| {
        let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next());
        hosts.iter().any(|known| host == Some(known))
    };
    let own_helper = config.cred_helpers.iter().find(|(key, _)| is_its(key));
    let saved = config.auths.iter().filter(|(key, _)| is_its(key)).collect::<Vec<_>>();
    let general =
        config.creds_store.as_ref().zip(saved.first()).map(|(helper, (key, _))| (*key, helper));
    match (own_helper, saved.iter().find_map(|(_, auth)| auth.login()), general) {
        (Some((key, helper)), ..) | (None, None, Some((key, helper))) => ask(helper, key),
        (None, login, _) => Ok(login),
    }
}

/// Asks a credential helper. One that fails has no login, which a public image does not need.
fn ask(helper: &str, server: &str) -> Result<Option<String>, String> {
    let program = format!("docker-credential-{helper}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HBUILD_"))
    {
        command.env_remove(name);
    }
    let failed = |cause| format!("cannot run {program}, which Docker's settings name: {cause}");
    let mut child = command.spawn().map_err(failed)?;
    if let Some(mut input) = child.stdin.take() {
        let _ = input.write_all(server.as_bytes());
    }
    let output = child.wait_with_output().map_err(failed)?;
    Ok(serde_json::from_slice::<Auth>(&output.stdout).ok().and_then(|auth| auth.login()))
}
