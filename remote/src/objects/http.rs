//! Objects over HTTP, as `BASE/ac/HASH` and `BASE/cas/HASH`: Bazel's layout, and with signed requests, S3.
//!
//! No redirect is followed, so credentials reach only the host that the user has named.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use hbuild_core::Result;
use http::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LOCATION, RANGE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use reqwest::{Body, Certificate, Identity, Proxy, Request, Response, Url};

use super::storage::{self, Content, Download, Failure, Key, Storage};
use crate::backoff::retry_after;
use crate::role::Role;
use crate::settings::Settings;
use crate::warnings::{Topic, Warnings, root_cause};
use crate::{Credentials, Server, tls};

/// Keeps a firewall from forgetting the connection during a long compile.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// How much of an error's page is read.
const LONGEST_PAGE: usize = 16 << 10;

/// An answer other than success.
pub struct Refusal<'a> {
    pub response: &'a Response,
    /// The beginning of its body.
    pub page: &'a str,
}

/// What differs between a plain HTTP server and S3.
#[async_trait]
pub trait Dialect: Send + Sync {
    /// Adds the credentials to `request`.
    async fn authorize(&self, request: &mut Request) -> Result<(), Failure>;

    /// The failure that `refusal` stands for, if its status alone does not tell.
    fn interpret(&self, refusal: &Refusal) -> Option<Failure>;

    /// What the server has said, in a few words that are safe to show.
    fn cause(&self, refusal: &Refusal) -> String;

    /// What a server that answers 401 or 403 has done, as the rest of a sentence about it.
    fn denial(&self) -> String;
}

pub struct Http<D> {
    client: reqwest::Client,
    /// Without a slash at the end.
    base: String,
    has_proxy: bool,
    dialect: D,
    warnings: Arc<Warnings>,
}

/// A server of Bazel's layout.
pub fn open(server: &Server, settings: &Settings, warnings: &Arc<Warnings>) -> Result<Http<Plain>> {
    if server.is_exposed() && !settings.credentials.headers().is_empty() {
        warnings.once(Topic::Unencrypted, "gets its credentials unencrypted: use https://");
    }
    let dialect = Plain { credentials: settings.credentials.clone(), warnings: warnings.clone() };
    Http::new(server.url(), dialect, settings, warnings)
}

/// A client for `url`, with its proxy and the user's certificates. Without a URL, it is one for plain
/// HTTP that goes through no proxy.
pub fn client(
    url: Option<&str>,
    settings: &Settings,
    warnings: &Warnings,
) -> Result<reqwest::Client> {
    let cannot = |cause| tls::cannot_set_up(&settings.address, &root_cause(&cause));
    let authority = settings.ca_file.as_deref().map(tls::read_authority).transpose()?;
    let _ = tls::provider().install_default();
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        // On connections of their own, lookups never queue behind content.
        .http1_only()
        .no_proxy()
        .no_gzip()
        .tcp_keepalive(KEEPALIVE);
    let proxy = url.map_or(Ok(None), settings.proxy_for);
    let proxy = proxy.inspect_err(|error| warnings.of_unusable_proxy(&error.message));
    let proxy = proxy.unwrap_or_default();
    if let Some(proxy) = &proxy {
        builder = builder.proxy(Proxy::all(proxy).map_err(cannot)?);
    }
    if let Some(own) = &settings.credentials.certificate {
        let pem = format!("{}\n{}", own.chain, own.key);
        builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(cannot)?);
    }
    if let Some(pem) = authority {
        builder =
            builder.tls_certs_only(Certificate::from_pem_bundle(pem.as_bytes()).map_err(cannot)?);
    } else if !url.into_iter().chain(proxy.as_deref()).any(|hop| hop.starts_with("https:")) {
        // Plain HTTP must work on a machine that has no certificate authorities.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(cannot)
}

impl<D: Dialect> Http<D> {
    pub fn new(
        base: String,
        dialect: D,
        settings: &Settings,
        warnings: &Arc<Warnings>,
    ) -> Result<Self> {
        Ok(Self {
            client: client(Some(&base), settings, warnings)?,
            has_proxy: (settings.proxy_for)(&base).is_ok_and(|proxy| proxy.is_some()),
            base,
            dialect,
            warnings: warnings.clone(),
        })
    }

    async fn request(&self, method: Method, key: Key) -> Result<Request, Failure> {
        let url = Url::parse(&format!("{}/{}/{}", self.base, key.table.name(), key.hex()));
        let url = url.map_err(|cause| Failure::Unusable(format!("has no valid URL ({cause})")))?;
        tracing::debug!(%method, %url, "requesting");
        let mut request = Request::new(method, url);
        self.dialect.authorize(&mut request).await?;
        Ok(request)
    }

    /// Gives `None` if the object to be read is not there.
    async fn send(&self, request: Request) -> Result<Option<Response>, Failure> {
        let is_write = request.method() == Method::PUT;
        let is_head = request.method() == Method::HEAD;
        let mut response = self.client.execute(request).await.map_err(|cause| {
            let route = if self.has_proxy { "through the proxy: " } else { "" };
            Failure::Cut(format!("{route}{}", self.warnings.quote(&root_cause(&cause))))
        })?;
        let status = response.status();
        if status.is_success() && (is_write || status != StatusCode::NO_CONTENT) {
            return Ok(Some(response));
        }
        // Reading the body also frees the connection for the next request.
        let page = beginning(&mut response).await;
        let refusal = Refusal { response: &response, page: &page };
        if let Some(failure) = self.dialect.interpret(&refusal) {
            return Err(failure);
        }
        let cause = self.dialect.cause(&refusal);
        Err(match status.as_u16() {
            204 | 404 | 410 | 416 if !is_write => return Ok(None),
            // Bazel never sends HEAD, so a server may not know it. The blob is then sent anyway.
            405 | 501 if is_head => return Ok(None),
            301..=308 => {
                let target =
                    header(&response, LOCATION).and_then(|it| response.url().join(it).ok());
                let origin = target
                    .map_or("another address".to_owned(), |it| it.origin().ascii_serialization());
                let origin = self.warnings.quote(&origin);
                let predicate = format!("redirects to {origin}, and hbuild follows no redirect");
                if is_write { Failure::Denied(predicate) } else { Failure::Unusable(predicate) }
            }
            401 | 403 => Failure::Denied(format!("{} ({cause})", self.dialect.denial())),
            405 | 501 if is_write => Failure::Denied(format!("takes no PUT ({cause})")),
            407 => Failure::Unusable(format!("is behind a proxy that wants a login ({cause})")),
            413 => Failure::TooLarge,
            429 | 503 => Failure::Busy(cause, header(&response, RETRY_AFTER).and_then(retry_after)),
            408 | 502 | 504 => Failure::Cut(cause),
            409 | 423 | 500 => Failure::Faulty(cause),
            _ => Failure::Refused(cause),
        })
    }
}

#[async_trait]
impl<D: Dialect> Storage for Http<D> {
    async fn has(&self, key: Key, size: u64) -> Result<bool, Failure> {
        let Some(response) = self.send(self.request(Method::HEAD, key).await?).await? else {
            return Ok(false);
        };
        Ok(header(&response, CONTENT_LENGTH).is_none_or(|length| length.parse() == Ok(size)))
    }

    async fn get(&self, key: Key, offset: u64) -> Result<Option<Download>, Failure> {
        let mut request = self.request(Method::GET, key).await?;
        let range = HeaderValue::try_from(format!("bytes={offset}-")).ok().filter(|_| offset > 0);
        request.headers_mut().extend(range.map(|range| (RANGE, range)));
        let Some(response) = self.send(request).await? else { return Ok(None) };
        let expected = format!("bytes {offset}-");
        let start = match (response.status(), header(&response, CONTENT_RANGE)) {
            (StatusCode::PARTIAL_CONTENT, Some(range)) if range.starts_with(&expected) => offset,
            (StatusCode::PARTIAL_CONTENT, _) => {
                return Err(Failure::Refused("it sent another range".to_owned()));
            }
            _ => 0,
        };
        let warnings = self.warnings.clone();
        let cut = move |cause| Failure::Cut(warnings.quote(&root_cause(&cause)));
        Ok(Some(Download { start, pieces: response.bytes_stream().map_err(cut).boxed() }))
    }

    async fn put(&self, key: Key, size: u64, content: Content) -> Result<(), Failure> {
        let mut request = self.request(Method::PUT, key).await?;
        // With its length known, a server can tell an upload that was cut short.
        request.headers_mut().insert(CONTENT_LENGTH, size.into());
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
        *request.body_mut() = Some(Body::wrap_stream(storage::pieces(content)));
        if let Some(mut response) = self.send(request).await? {
            beginning(&mut response).await;
        }
        Ok(())
    }
}

/// The dialect of any server but S3.
pub struct Plain {
    credentials: Credentials,
    warnings: Arc<Warnings>,
}

#[async_trait]
impl Dialect for Plain {
    async fn authorize(&self, request: &mut Request) -> Result<(), Failure> {
        request.headers_mut().extend(self.credentials.headers().clone());
        Ok(())
    }

    fn interpret(&self, _: &Refusal) -> Option<Failure> {
        None
    }

    /// The status, with the title of a web page or the first line of plain text.
    fn cause(&self, Refusal { response, page }: &Refusal) -> String {
        let status = response.status().to_string();
        // Secrets are struck first, as a part of one would no longer be found.
        let lines: Vec<_> = page.lines().map(|line| self.credentials.redact(line)).collect();
        let title = lines.iter().find_map(|line| between(line, "<title>", "</title>"));
        let text = title.or(lines.first().map(String::as_str).filter(|line| !line.contains('<')));
        match text.map(str::trim).filter(|text| !text.is_empty() && *text != status) {
            Some(text) => format!("{status}: {}", self.warnings.quote(text)),
            None => status,
        }
    }

    fn denial(&self) -> String {
        self.credentials.refusal(Role::Cache)
    }
}

pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// What stands in `text` between the first `open` and the next `close`.
pub fn between<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// As much of the body as is worth reading.
async fn beginning(response: &mut Response) -> String {
    let mut page = Vec::new();
    while page.len() < LONGEST_PAGE
        && let Ok(Some(piece)) = response.chunk().await
    {
        page.extend_from_slice(&piece);
    }
    String::from_utf8_lossy(&page).into_owned()
}
