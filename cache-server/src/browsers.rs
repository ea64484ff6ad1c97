//! Keeps web pages out. A page can make its visitor's browser call any address, loopback included.

use std::net::IpAddr;

use http::uri::Authority;
use http::{Request, Version, header};
use tonic::{Result, Status};

/// The names by which the server may be called.
pub enum Hosts {
    /// A token or a certificate protects the server, or it is open to all on purpose.
    Any,
    /// Addresses, `localhost`, and these.
    ///
    /// A page's author can point the page's own name at loopback (DNS rebinding). The browser then
    /// lets the page read the server's answers, but still sends that name as `Host`.
    Local(Vec<String>),
}

impl Hosts {
    /// Refuses a request that a page may have made.
    pub fn check<B>(&self, request: &Request<B>, is_grpc: bool) -> Result<()> {
        // Browsers add this to every request that can write, and a page cannot remove it.
        if request.headers().contains_key(header::ORIGIN) {
            return Err(Status::permission_denied(
                "a request with an Origin header is from a web page, which may not use this cache",
            ));
        }
        let Self::Local(names) = self else { return Ok(()) };
        // No browser speaks HTTP/2 without TLS.
        if is_grpc && request.version() == Version::HTTP_2 {
            return Ok(());
        }
        let host = request.headers().get(header::HOST).map(|host| host.as_bytes());
        let Some(host) = host.or(request.uri().authority().map(|it| it.as_str().as_bytes())) else {
            return Ok(());
        };
        if Authority::try_from(host).is_ok_and(|it| is_local(it.host(), names)) {
            return Ok(());
        }
        Err(Status::permission_denied(
            "a web page may be behind this host name; call the cache as localhost or by its \
             address, or start it with --allow-host NAME or --tokens",
        ))
    }
}

fn is_local(host: &str, names: &[String]) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next() == Some("localhost")
        || names.iter().any(|name| name.eq_ignore_ascii_case(&host))
}
