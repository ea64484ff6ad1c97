//! Where a container registry is, and how to log in to it.
//!
//! A password goes only to the registry and to the token service that the registry names. A token
//! goes only to the registry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hbuild_core::tree::path;
use hbuild_core::{Error, Result, lock};
use serde::Deserialize;

use super::http::Client;
use super::{Busy, FetchError, Fetcher, Place, Role, Url, credentials};
use crate::archive::head;

/// A registry serves a manifest only to those who name its type.
pub const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json, */*";
const MAX_TOKEN_ANSWER: u64 = 1 << 20;

/// A repository in a registry.
#[derive(Clone)]
pub struct Repository {
    /// As an image's name has it, which is also its name under `[mirrors]`.
    pub registry: String,
    /// The host and port that serve it.
    pub server: String,
    pub name: String,
}

impl Fetcher {
    /// The places of `file`, such as `manifests/latest`, best first.
    pub(crate) fn registry_places(
        &self,
        repository: &Repository,
        file: &str,
    ) -> Result<Vec<Place>> {
        let mut upstream = Url::parse(&format!("https://{}", repository.server), &["https"])?;
        if upstream.is_loopback() {
            upstream.scheme = "http".to_owned();
        }
        let mirrors = self.configured(&repository.registry)?.into_iter();
        let place = |(base, role): (Url, Role)| {
            if !base.scheme.starts_with("http") {
                return Err(Error::input(format!("{base} cannot be the mirror of a registry"))
                    .with_hint("give an https:// URL"));
            }
            // A mirror's path comes before the names of its repositories.
            let name = path::components(&base.path)
                .chain([&*repository.name])
                .collect::<Vec<_>>()
                .join("/");
            let given = base.login().map(|login| String::from_utf8_lossy(&login).into_owned());
            let mut url = base.with_login(None);
            url.path = format!("/v2/{name}");
            let mut logins = lock(&self.logins);
            let login = logins.entry(url.to_string()).or_insert_with(|| {
                let mut hosts = vec![url.authority.clone()];
                hosts.extend((role == Role::Upstream).then(|| repository.registry.clone()));
                let config = self.settings.docker_config.clone();
                Arc::new(Login { name, hosts, given, config, state: Mutex::default() })
            });
            Ok(Place { login: Some(login.clone()), ..self.place(url.join(file), role) })
        };
        mirrors.chain([(upstream, Role::Upstream)]).map(place).collect()
    }
}

/// The right to pull from one repository, shared by all transfers from it.
pub struct Login {
    name: String,
    /// What Docker's settings may call the server.
    hosts: Vec<String>,
    /// The `user:password` in a mirror's URL.
    given: Option<String>,
    config: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    header: Option<String>,
    has_password: bool,
}

#[derive(Default, Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl Login {
    /// The value of `Authorization`, once the registry has asked for one.
    pub fn header(&self) -> Option<String> {
        lock(&self.state).header.clone()
    }

    /// Gets a new header, after `place` refused `sent` with these `WWW-Authenticate` challenges.
    pub fn renew(
        &self,
        client: &Client,
        place: &Place,
        challenges: &[&str],
        sent: Option<String>,
    ) -> Result<(), FetchError> {
        let mut state = lock(&self.state);
        if state.header != sent {
            return Ok(());
        }
        let password = match (&self.given, &self.config) {
            (None, Some(config)) => {
                credentials::find(config, &self.hosts).map_err(FetchError::Refused)?
            }
            (given, _) => given.clone(),
        };
        state.has_password = password.is_some();
        state.header = match challenges.iter().find_map(|challenge| bearer(challenge)) {
            Some(terms) => self.token(client, place, &terms, password.as_deref())?,
            None => password.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login))),
        };
        Ok(())
    }

    /// The header for a new token, unless the service refuses the login.
    fn token(
        &self,
        client: &Client,
        place: &Place,
        terms: &BTreeMap<String, String>,
        password: Option<&str>,
    ) -> Result<Option<String>, FetchError> {
        let realm = terms.get("realm").and_then(|realm| Url::parse(realm, &["https", "http"]).ok());
        let realm = realm
            .ok_or_else(|| FetchError::Refused("it names no valid token service".to_owned()))?;
        realm.check_encrypted()?;
        if place.url.scheme == "https" && realm.scheme != "https" {
            let message = format!("its tokens come from {realm}, which is not encrypted");
            return Err(FetchError::Refused(message));
        }
        if place.stay_local && !realm.is_loopback() {
            let message = format!("its tokens come from {realm}, which --mirrors-only forbids");
            return Err(FetchError::Refused(message));
        }
        if realm.is_loopback() && !place.url.is_loopback() {
            let message = format!("its tokens cannot come from this machine's {realm}");
            return Err(FetchError::Refused(message));
        }
        let scope = format!("repository:{}:pull", self.name);
        let service = terms.get("service").map(|service| ("service", service.as_str()));
        let parameters: Vec<_> = service.into_iter().chain([("scope", scope.as_str())]).collect();
        let url = realm.clone().with_login(password).with_parameters(&parameters);
        let message = |why: String| format!("its token service {realm}: {why}");
        let body = match client.get(&Place { url, login: None, ..place.clone() }) {
            Ok(body) => body,
            Err(FetchError::Refused(why))
                if why.starts_with("HTTP 401") || why.starts_with("HTTP 403") =>
            {
                return Ok(None);
            }
            Err(FetchError::Transient(why)) => return Err(FetchError::Transient(message(why))),
            Err(FetchError::Busy(busy)) => {
                return Err(FetchError::Busy(Busy { why: message(busy.why), ..busy }));
            }
            Err(other) => return Err(FetchError::Refused(message(other.to_string()))),
        };
        let answer = head(body, MAX_TOKEN_ANSWER)
            .map_err(|cause| FetchError::Transient(message(cause.to_string())))?;
        let grant: TokenResponse = serde_json::from_slice(&answer).unwrap_or_default();
        let is_usable =
            |it: &String| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_graphic());
        match [grant.token, grant.access_token].into_iter().flatten().find(is_usable) {
            Some(token) => Ok(Some(format!("Bearer {token}"))),
            None => Err(FetchError::Refused(message("it gave no token".to_owned()))),
        }
    }

    /// Why the registry said `status`, as far as we can tell.
    pub fn refusal(&self, status: &str) -> FetchError {
        let why = match lock(&self.state).has_password {
            true => "the login was refused, or may not pull this image",
            false => "the image is private or does not exist, and no login is known",
        };
        let hint = "check the image's name, and run `docker login` for its registry; \
            hbuild reads config.json in $DOCKER_CONFIG or ~/.docker";
        FetchError::Rejected(Error::host(format!("{status}: {why}")).with_hint(hint))
    }
}

/// The parameters of a challenge such as `Bearer realm="https://a/token",service="a"`.
fn bearer(challenge: &str) -> Option<BTreeMap<String, String>> {
    let start = challenge.to_ascii_lowercase().find("bearer ")?;
    let mut rest = &challenge[start + "bearer ".len()..];
    let mut terms = BTreeMap::new();
    while let Some((name, after)) = rest.split_once('=') {
        let (value, after) = match after.trim_start().strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        let name = name.trim_matches([',', ' ']).to_ascii_lowercase();
        terms.entry(name).or_insert_with(|| value.trim().to_owned());
        rest = after;
    }
    Some(terms)
}
