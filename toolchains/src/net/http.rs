//! One HTTP transfer: proxies, redirects, and resuming after a cut.

use std::io::{self, Read};
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine as _;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, BodyReader, Proxy};

use super::{Miss, Url};

const MAX_REDIRECTS: usize = 10;
/// How often one transfer is resumed. Each time, it must have made progress.
const MAX_RESUMES: usize = 20;

/// Connection pools, each made on first use: direct, through `http_proxy`, through `https_proxy`.
pub struct Client {
    pub idle: Duration,
    agents: [OnceLock<Result<Agent, String>>; 3],
}

impl Client {
    pub fn new(idle: Duration) -> Self {
        Self { idle, agents: Default::default() }
    }

    /// Starts to fetch `url`. With `stay_local`, no redirect may leave this machine.
    pub fn get(&self, url: &Url, stay_local: bool) -> Result<Transfer<'_>, Miss> {
        let body = self.request(url, stay_local, 0)?;
        Ok(Transfer {
            client: self,
            url: url.clone(),
            stay_local,
            body,
            start: 0,
            position: 0,
            resumes: 0,
        })
    }

    fn request(&self, url: &Url, stay_local: bool, from: u64) -> Result<BodyReader<'static>, Miss> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent(&url)?.get(url.request());
            if let Some(login) = url.login() {
                request = request.header(
                    "Authorization",
                    format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(login)),
                );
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
            match (response.status().as_u16(), header("Location")) {
                (200, _) if from == 0 => return Ok(response.into_body().into_reader()),
                (206, _) if resumed => return Ok(response.into_body().into_reader()),
                (301..=303 | 307 | 308, Some(location)) => {
                    url = url
                        .redirect(&location)
                        .map_err(|error| Miss::Refused(format!("a bad redirect: {error}")))?;
                    if stay_local && !url.is_loopback() {
                        return Err(Miss::Refused(format!(
                            "it redirects to {url}, which --mirrors-only forbids"
                        )));
                    }
                }
                (404 | 410, _) => return Err(Miss::Absent(status)),
                (408 | 425 | 429 | 500..=599, _) => return Err(Miss::Transient(status)),
                _ => return Err(Miss::Refused(status)),
            }
        }
        Err(Miss::Refused(format!("more than {MAX_REDIRECTS} redirects")))
    }

    fn agent(&self, url: &Url) -> Result<&Agent, Miss> {
        let direct = url.is_loopback() || exempt(&variable("no_proxy").unwrap_or_default(), url);
        let proxy = variable(&format!("{}_proxy", url.scheme))
            .or_else(|| variable("all_proxy"))
            .filter(|_| !direct);
        let pool = if proxy.is_none() { 0 } else { 1 + usize::from(url.scheme == "https") };
        let agent = self.agents[pool].get_or_init(|| {
            let unusable =
                || format!("{}_proxy or all_proxy is not the address of an HTTP proxy", url.scheme);
            if proxy.as_ref().is_some_and(|address| address.starts_with("socks")) {
                return Err(unusable());
            }
            let config = Agent::config_builder()
                .proxy(
                    proxy
                        .map(|address| Proxy::new(&address))
                        .transpose()
                        .map_err(|_| unusable())?,
                )
                .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
                .user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION")))
                .http_status_as_error(false)
                .max_redirects(0)
                .max_idle_connections_per_host(8)
                .timeout_resolve(Some(self.idle))
                .timeout_connect(Some(self.idle))
                .timeout_recv_response(Some(self.idle * 2))
                .timeout_per_read(Some(self.idle))
                .timeout_per_write(Some(self.idle));
            Ok(config.build().into())
        });
        agent.as_ref().map_err(|why| Miss::Refused(why.clone()))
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

/// An environment variable, in lower or else in upper case.
fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_uppercase()]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// Whether `list`, the value of `no_proxy`, names the host of `url` or a domain above it.
fn exempt(list: &str, url: &Url) -> bool {
    let host = format!(".{}", url.host().to_lowercase());
    list.to_lowercase().split([',', ' ']).any(|entry| {
        let domain = entry.trim_start_matches(['*', '.']);
        entry == "*"
            || entry == url.authority
            || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
    })
}

/// The body of a response, over as many connections as it takes.
pub struct Transfer<'a> {
    client: &'a Client,
    url: Url,
    stay_local: bool,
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
                self.client.request(&self.url, self.stay_local, self.position).map_err(|_| cut)?;
            (self.start, self.resumes) = (self.position, self.resumes + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_names_hosts_and_the_domains_above_them() {
        let url = Url::parse("https://files.corp.example:8443/a", &["https"]).unwrap();
        for list in [
            "*",
            "corp.example",
            "a, .example",
            "*.CORP.example",
            "files.corp.example",
            "files.corp.example:8443",
        ] {
            assert!(exempt(list, &url), "{list}");
        }
        for list in ["", ",", "orp.example", "files.corp.example:80"] {
            assert!(!exempt(list, &url), "{list}");
        }
    }
}
