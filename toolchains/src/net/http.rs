//! One HTTP transfer: proxies, redirects, logins, and resuming after a cut.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine as _;
use hbuild_core::lfs::Pointer;
use ureq::http::StatusCode;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, BodyReader, Proxy, RequestBuilder};

use super::lfs::{self, Link};
use super::proxy::{Forwarding, proxy_for};
use super::registry::MANIFESTS;
use super::{Miss, Place, Url};

const MAX_REDIRECTS: usize = 10;
/// How often one transfer is resumed. Each time, it must have made progress.
const MAX_RESUMES: usize = 20;
const MAX_LFS_ANSWER: u64 = 1 << 20;

type Headers = BTreeMap<String, String>;

/// Connection pools, each made on first use: direct, through `http_proxy`, through `https_proxy`.
pub struct Client {
    pub idle: Duration,
    agents: [OnceLock<Agent>; 3],
}

impl Client {
    pub fn new(idle: Duration) -> Self {
        Self { idle, agents: Default::default() }
    }

    /// Starts to fetch what is at `place`.
    pub fn get(&self, place: &Place) -> Result<Transfer<'_>, Miss> {
        let (place, headers) = match place.lfs {
            Some(pointer) => self.locate(place, pointer)?,
            None => (place.clone(), Headers::new()),
        };
        let body = self.request(&place, &headers, 0)?;
        Ok(Transfer { client: self, place, headers, body, start: 0, position: 0, resumes: 0 })
    }

    /// Asks the Git LFS server at `place` where an object is, and what headers to send there.
    fn locate(&self, place: &Place, pointer: Pointer) -> Result<(Place, Headers), Miss> {
        let mut url = place.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.prepare(&url, Agent::post)?;
            let request = request.header("Accept", lfs::MEDIA_TYPE).content_type(lfs::MEDIA_TYPE);
            let mut response =
                request.send(lfs::question(pointer)).map_err(|cause| self.explain(cause))?;
            let location = response.headers().get("Location").and_then(|it| it.to_str().ok());
            match (response.status().as_u16(), location) {
                (200, _) => {
                    let answer = response.body_mut().with_config().limit(MAX_LFS_ANSWER);
                    let link = Link::parse(&answer.read_to_vec().map_err(|it| self.explain(it))?)?;
                    let headers = link.header.unwrap_or_default();
                    let mut url = follow(place, &url, &link.href)?;
                    if headers.keys().any(|name| name.eq_ignore_ascii_case("Authorization")) {
                        url = url.with_login(None);
                    }
                    return Ok((Place { url, lfs: None, ..place.clone() }, headers));
                }
                (301 | 302 | 307 | 308, Some(location)) => url = follow(place, &url, location)?,
                _ => return Err(miss_of(response.status())),
            }
        }
        Err(too_many_redirects())
    }

    /// `headers` go only to the server of `place`, and not to one that it redirects to.
    fn request(
        &self,
        place: &Place,
        headers: &Headers,
        from: u64,
    ) -> Result<BodyReader<'static>, Miss> {
        let (mut url, mut has_logged_in) = (place.url.clone(), false);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.prepare(&url, Agent::get)?;
            for (name, value) in headers.iter().filter(|_| url.has_server_of(&place.url)) {
                request = request.header(name, value);
            }
            // A registry sends us on to storage that must not see its login.
            let login = place.login.as_ref().filter(|_| url.has_server_of(&place.url));
            let sent = login.and_then(|login| login.header());
            if let Some(header) = &sent {
                request = request.header("Authorization", header);
            }
            if place.login.is_some() {
                url.check_encrypted()?;
                request = request.header("Accept", MANIFESTS);
            }
            if from > 0 {
                request = request.header("Range", format!("bytes={from}-"));
            }
            let response = request.call().map_err(|cause| self.explain(cause))?;
            let header = |name| {
                response.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()))
            };
            let resumed = header("Content-Range")
                .is_some_and(|range| range.starts_with(&format!("bytes {from}-")));
            let status = format!("HTTP {}", response.status());
            match (response.status().as_u16(), login) {
                (401, Some(login)) if !has_logged_in => {
                    let challenges = response.headers().get_all("WWW-Authenticate");
                    let challenges: Vec<_> =
                        challenges.iter().filter_map(|it| it.to_str().ok()).collect();
                    login.renew(self, place, &challenges, sent)?;
                    has_logged_in = true;
                    continue;
                }
                (401 | 403, Some(login)) => return Err(login.refusal(&status)),
                _ => {}
            }
            match (response.status().as_u16(), header("Location")) {
                (200, _) if from == 0 => return Ok(response.into_body().into_reader()),
                (206, _) if resumed => return Ok(response.into_body().into_reader()),
                (301..=303 | 307 | 308, Some(location)) => url = follow(place, &url, &location)?,
                _ => return Err(miss_of(response.status())),
            }
        }
        Err(too_many_redirects())
    }

    /// A request for `url`, by way of the right proxy.
    fn prepare<B>(
        &self,
        url: &Url,
        method: fn(&Agent, String) -> RequestBuilder<B>,
    ) -> Result<RequestBuilder<B>, Miss> {
        let proxy = proxy_for(url)?;
        let forwarding =
            proxy.as_ref().filter(|proxy| proxy.scheme == "http" && url.scheme == "http");
        let setting = proxy.as_ref().map(|proxy| Proxy::new(&proxy.with_credentials())).transpose();
        let setting =
            setting.map_err(|_| Miss::Refused("the proxy's address is not valid".to_owned()))?;
        let pool = if proxy.is_none() { 0 } else { 1 + usize::from(url.scheme == "https") };
        let agent = self.agents[pool].get_or_init(|| {
            #[expect(
                deprecated,
                reason = "downloads are pinned by hash, and ring builds far sooner"
            )]
            let ring = std::sync::Arc::new(rustls::crypto::ring::default_provider());
            let tls = TlsConfig::builder()
                .root_certs(RootCerts::PlatformVerifier)
                .unversioned_rustls_crypto_provider(ring);
            let config = Agent::config_builder()
                .proxy(setting)
                .tls_config(tls.build())
                .user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION")))
                .http_status_as_error(false)
                .max_redirects(0)
                .max_idle_connections_per_host(8)
                .timeout_resolve(Some(self.idle))
                .timeout_connect(Some(self.idle))
                .timeout_recv_response(Some(self.idle * 2))
                .timeout_per_read(Some(self.idle))
                .timeout_per_write(Some(self.idle))
                .build();
            match forwarding {
                Some(_) => Agent::with_parts(config, Forwarding, DefaultResolver::default()),
                None => config.into(),
            }
        });
        let mut request = method(agent, url.request());
        for (header, login) in [
            ("Authorization", url.login()),
            ("Proxy-Authorization", forwarding.and_then(Url::login)),
        ] {
            if let Some(login) = login {
                request = request.header(
                    header,
                    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)),
                );
            }
        }
        Ok(request)
    }

    fn explain(&self, cause: ureq::Error) -> Miss {
        match cause {
            ureq::Error::Timeout(_) => Miss::Transient(format!("no data for {:?}", self.idle)),
            // The cause would quote the URL's query.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => {
                Miss::Refused("not a valid HTTP URL".to_owned())
            }
            _ if cause.to_string().contains("certificate") => Miss::Refused(format!(
                "{cause} (SSL_CERT_FILE and SSL_CERT_DIR choose the trusted authorities)"
            )),
            ureq::Error::Io(cause) => Miss::Transient(cause.to_string()),
            _ => Miss::Transient(cause.to_string()),
        }
    }
}

/// Where `location` leads from `url`, if a request to `place` may go there.
fn follow(place: &Place, url: &Url, location: &str) -> Result<Url, Miss> {
    let next = url
        .redirect(location)
        .map_err(|error| Miss::Refused(format!("a bad redirect: {error}")))?;
    if place.stay_local && !next.is_loopback() {
        return Err(Miss::Refused(format!("it redirects to {next}, which --mirrors-only forbids")));
    }
    Ok(next)
}

fn miss_of(status: StatusCode) -> Miss {
    let text = format!("HTTP {status}");
    match status.as_u16() {
        404 | 410 => Miss::Absent(text),
        408 | 425 | 429 | 500..=599 => Miss::Transient(text),
        _ => Miss::Refused(text),
    }
}

fn too_many_redirects() -> Miss {
    Miss::Refused(format!("more than {MAX_REDIRECTS} redirects"))
}

/// The body of a response, over as many connections as it takes.
pub struct Transfer<'a> {
    client: &'a Client,
    place: Place,
    headers: Headers,
    body: BodyReader<'static>,
    /// Where the present connection began.
    start: u64,
    position: u64,
    resumes: usize,
}

impl Read for Transfer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let cut = match self.body.read(buffer) {
                Ok(size) => {
                    self.position += size as u64;
                    return Ok(size);
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => io::Error::other(self.client.explain(cause.into()).to_string()),
            };
            if self.position == self.start || self.resumes == MAX_RESUMES {
                return Err(cut);
            }
            self.body =
                self.client.request(&self.place, &self.headers, self.position).map_err(|_| cut)?;
            (self.start, self.resumes) = (self.position, self.resumes + 1);
        }
    }
}
