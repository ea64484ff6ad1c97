//! One HTTP transfer: proxies, redirects, logins, and resuming after a cut.
//!
//! Every call blocks, so none may be made on a worker thread of tokio.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io::{self, Read};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hbuild_core::lfs::Pointer;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::HeaderMap;
use reqwest::{Method, Proxy};

use super::failure::NO_CERTIFICATES;
use super::lfs::{self, Link};
use super::proxy::proxy_for;
use super::registry::MANIFESTS;
use super::{Busy, FetchError, Place, Url};
use crate::archive::head;

const MAX_REDIRECTS: usize = 10;
/// How often one transfer is resumed. Each time, it must have made progress.
const MAX_RESUMES: usize = 20;
/// A longer `Retry-After` is cut to this, so that it can be added to the present time.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(365 * 86_400);
const MAX_LFS_ANSWER: u64 = 1 << 20;

type Headers = BTreeMap<String, String>;

/// The connection pools, each made on first use. They last as long as the process, because dropping
/// one blocks, and a `Fetcher` may be dropped in async code.
static POOLS: Mutex<BTreeMap<PoolKey, reqwest::blocking::Client>> = Mutex::new(BTreeMap::new());

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey {
    idle: Duration,
    /// With its login.
    proxy: Option<String>,
    uses_tls: bool,
}

impl PoolKey {
    fn pool(self) -> reqwest::Result<reqwest::blocking::Client> {
        let mut pools = hbuild_core::lock(&POOLS);
        if let Some(pool) = pools.get(&self) {
            return Ok(pool.clone());
        }
        #[expect(deprecated, reason = "downloads are pinned by hash, and ring builds far sooner")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::blocking::Client::builder()
            .user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .http1_only()
            .no_proxy()
            // A `.tar.gz` that is served with `Content-Encoding: gzip` must keep its hash.
            .no_gzip()
            .pool_max_idle_per_host(8)
            // A host's addresses share this time, so that a dead one leaves some for the next.
            .connect_timeout(self.idle)
            // This limits the wait for the headers and for each read, not the whole transfer.
            .timeout(self.idle);
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(Proxy::all(proxy)?);
        }
        if !self.uses_tls {
            // Plain HTTP must work on a machine that has no certificate authorities.
            builder = builder.tls_certs_only([]);
        }
        Ok(pools.entry(self).or_insert(builder.build()?).clone())
    }
}

pub struct Client {
    /// How long a connection may stay silent.
    pub idle: Duration,
}

impl Client {
    /// Starts to fetch what is at `place`.
    pub fn get(&self, place: &Place) -> Result<Transfer<'_>, FetchError> {
        let (place, headers) = match place.lfs {
            Some(pointer) => self.locate(place, pointer)?,
            None => (place.clone(), Headers::new()),
        };
        let start = place.offset;
        let body = self.request(&place, &headers, start)?;
        Ok(Transfer { client: self, place, headers, body, start, position: start, resumes: 0 })
    }

    /// Asks the Git LFS server at `place` where an object is, and what headers to send there.
    fn locate(&self, place: &Place, pointer: Pointer) -> Result<(Place, Headers), FetchError> {
        let mut url = place.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let request = self.prepare(Method::POST, &url)?.body(lfs::batch_request(pointer));
            let request =
                request.header("Accept", lfs::MEDIA_TYPE).header("Content-Type", lfs::MEDIA_TYPE);
            let response = request.send().map_err(|cause| self.explain(&cause))?;
            let location = response.headers().get("Location").and_then(|it| it.to_str().ok());
            match (response.status().as_u16(), location) {
                (200, _) => {
                    let answer =
                        head(response, MAX_LFS_ANSWER).map_err(|it| self.explain_read(it))?;
                    let link = Link::parse(&answer)?;
                    let headers = link.header.unwrap_or_default();
                    let mut url = follow(place, &url, &link.href)?;
                    if headers.keys().any(|name| name.eq_ignore_ascii_case("Authorization")) {
                        url = url.with_login(None);
                    }
                    return Ok((Place { url, lfs: None, ..place.clone() }, headers));
                }
                (301 | 302 | 307 | 308, Some(location)) => url = follow(place, &url, location)?,
                _ => return Err(failure_of(&response)),
            }
        }
        Err(too_many_redirects())
    }

    /// `headers` go only to the server of `place`, and not to one that it redirects to.
    fn request(&self, place: &Place, headers: &Headers, from: u64) -> Result<Response, FetchError> {
        let mut url = place.url.clone();
        let mut has_logged_in = false;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.prepare(Method::GET, &url)?;
            for (name, value) in headers.iter().filter(|_| url.has_same_origin(&place.url)) {
                request = request.header(name, value);
            }
            // A registry redirects to storage that must not see its login.
            let login = place.login.as_ref().filter(|_| url.has_same_origin(&place.url));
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
            let response = request.send().map_err(|cause| self.explain(&cause))?;
            tracing::debug!(%url, from, status = %response.status(), "GET");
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
                (200, _) if from == 0 => return Ok(response),
                (206, _) if resumed => return Ok(response),
                (301..=303 | 307 | 308, Some(location)) => url = follow(place, &url, &location)?,
                _ => return Err(failure_of(&response)),
            }
        }
        Err(too_many_redirects())
    }

    /// A request for `url`, by way of the right proxy.
    fn prepare(&self, method: Method, url: &Url) -> Result<RequestBuilder, FetchError> {
        let target = url.request().map_err(|_| invalid_url())?;
        let proxy = proxy_for(url)?;
        if let Some(proxy) = &proxy {
            proxy
                .request()
                .map_err(|_| FetchError::Refused("the proxy's address is not valid".into()))?;
            tracing::debug!(%url, %proxy, "using a proxy");
        }
        let key = PoolKey {
            idle: self.idle,
            uses_tls: proxy.iter().chain([url]).any(|hop| hop.scheme == "https"),
            proxy: proxy.as_ref().map(Url::with_credentials),
        };
        let pool = key.pool().map_err(|cause| self.explain(&cause))?;
        let mut request = pool.request(method, target);
        if let Some(login) = url.login() {
            let value = format!("Basic {}", BASE64_STANDARD.encode(login));
            request = request.header("Authorization", value);
        }
        Ok(request)
    }

    /// Only the innermost cause is shown. reqwest's own message quotes the URL with its query.
    fn explain(&self, error: &reqwest::Error) -> FetchError {
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if error.is_timeout() {
            FetchError::Transient(format!("no data for {:?}", self.idle))
        } else if cause.contains("No CA certificates") {
            FetchError::Refused(NO_CERTIFICATES.to_owned())
        } else if cause.contains("certificate") {
            FetchError::Refused(format!(
                "{cause} (SSL_CERT_FILE and SSL_CERT_DIR choose the trusted authorities)"
            ))
        } else if error.is_builder() {
            invalid_url()
        } else if cause == "tunnel error: unsuccessful" {
            FetchError::Transient("the proxy refused to connect to it".to_owned())
        } else {
            FetchError::Transient(cause)
        }
    }

    fn explain_read(&self, error: io::Error) -> FetchError {
        match error.downcast() {
            Ok(cause) => self.explain(&cause),
            Err(error) => FetchError::Transient(error.to_string()),
        }
    }
}

fn invalid_url() -> FetchError {
    FetchError::Refused("not a valid HTTP URL".to_owned())
}

/// Where `location` leads from `url`, if a request to `place` may go there.
fn follow(place: &Place, url: &Url, location: &str) -> Result<Url, FetchError> {
    let next = url
        .redirect(location)
        .map_err(|error| FetchError::Refused(format!("a bad redirect: {error}")))?;
    if url.scheme == "https" && next.scheme != "https" {
        return Err(FetchError::Refused(format!("it redirects to {next}, which is not encrypted")));
    }
    if place.stay_local && !next.is_loopback() {
        let message = format!("it redirects to {next}, which --mirrors-only forbids");
        return Err(FetchError::Refused(message));
    }
    Ok(next)
}

/// Whether an HTTP status says that the server may do better later.
pub fn is_busy(status: u16) -> bool {
    matches!(status, 408 | 425 | 429 | 500 | 502..=504 | 506..=599)
}

fn failure_of(response: &Response) -> FetchError {
    let why = format!("HTTP {}", response.status());
    let retry_after = retry_after(response.headers());
    match response.status().as_u16() {
        404 | 410 => FetchError::Absent(why),
        // Some forges answer 403 when their limit on requests is reached.
        403 if retry_after.is_some() => FetchError::Busy(Busy { why, retry_after }),
        status if is_busy(status) => FetchError::Busy(Busy { why, retry_after }),
        _ => FetchError::Refused(why),
    }
}

/// The pause that a server asks for, in seconds or as a date. A date counts from the server's own
/// `Date`, as this machine's clock may be wrong.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let pause = match text("Retry-After")?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date("Retry-After")?
            .duration_since(date("Date").unwrap_or_else(SystemTime::now))
            .ok()?,
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

fn too_many_redirects() -> FetchError {
    FetchError::Refused(format!("more than {MAX_REDIRECTS} redirects"))
}

/// The body of a response, over as many connections as it takes.
pub struct Transfer<'a> {
    client: &'a Client,
    place: Place,
    headers: Headers,
    body: Response,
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
                Err(cause) => io::Error::other(self.client.explain_read(cause).to_string()),
            };
            if self.position == self.start || self.resumes == MAX_RESUMES {
                return Err(cut);
            }
            self.body = match self.client.request(&self.place, &self.headers, self.position) {
                Ok(body) => body,
                Err(FetchError::Busy(busy)) => return Err(io::Error::other(busy)),
                Err(_) => return Err(cut),
            };
            self.start = self.position;
            self.resumes += 1;
        }
    }
}
