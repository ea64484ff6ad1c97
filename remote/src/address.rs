//! Where a server is. An address holds no secret, so it can be shown anywhere.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use hbuild_core::{Error, Result};

const FORM: &str = "write grpc://HOST[:PORT][/INSTANCE], or grpcs:// for TLS";
/// The words that delimit the parts of a resource name.
const RESERVED: [&str; 7] = [
    "actionResults",
    "actions",
    "blobs",
    "capabilities",
    "compressed-blobs",
    "operations",
    "uploads",
];

/// `grpc://HOST[:PORT][/INSTANCE]`, or `grpcs://` for TLS. The default ports are 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) tls: bool,
    /// Without the brackets of an IPv6 literal.
    pub(crate) host: String,
    port: u16,
    pub(crate) instance: String,
}

impl Address {
    /// The host and port, as a URL has them.
    pub(crate) fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // These parts are where secrets go, so the text is not repeated.
        if text.contains('@') {
            return Err(Error::input("a server's address cannot hold a user name or password")
                .with_hint("remove the part before `@`, and put the token in HBUILD_TOKEN"));
        }
        if text.contains(['?', '#']) {
            return Err(Error::input("a server's address cannot hold `?` or `#`")
                .with_hint(format!("{FORM}; a token goes in HBUILD_TOKEN")));
        }
        let bad = |why: &str| {
            let shown: String = text.escape_debug().take(200).collect();
            Error::input(format!("the address `{shown}` {why}")).with_hint(FORM)
        };
        let (scheme, rest) = text.split_once("://").ok_or_else(|| bad("has no scheme"))?;
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "grpc" => false,
            "grpcs" => true,
            "http" => return Err(bad("is not gRPC").with_hint("write grpc:// for http://")),
            "https" => return Err(bad("is not gRPC").with_hint("write grpcs:// for https://")),
            _ => return Err(bad("has an unknown scheme")),
        };
        let (authority, instance) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = split_host(authority).ok_or_else(|| match authority {
            _ if authority.parse::<Ipv6Addr>().is_ok() => {
                bad("has no valid host").with_hint("put an IPv6 address in brackets: [::1]:9092")
            }
            _ => bad("has no valid host"),
        })?;
        let port = match port {
            None if tls => 443,
            None => 80,
            Some(port) => (port.parse().ok().filter(|&port| port != 0))
                .ok_or_else(|| bad("needs a port from 1 to 65535"))?,
        };
        let instance = instance.trim_end_matches('/');
        if let Some(word) = instance.split('/').find(|word| RESERVED.contains(word)) {
            return Err(bad(&format!("has `{word}` in its instance name"))
                .with_hint("the protocol reserves that word: choose another name"));
        }
        if instance.starts_with('/')
            || instance.contains("//")
            || instance.contains(char::is_control)
        {
            return Err(bad("has no valid instance name"));
        }
        Ok(Self { tls, host, port, instance: instance.to_owned() })
    }
}

/// A valid host, and the text of the port.
fn split_host(authority: &str) -> Option<(String, Option<&str>)> {
    if let Some(bracketed) = authority.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']')?;
        let port = if rest.is_empty() { None } else { Some(rest.strip_prefix(':')?) };
        return Some((host.parse::<Ipv6Addr>().ok()?.to_string(), port));
    }
    let (host, port) =
        authority.rsplit_once(':').map_or((authority, None), |(host, port)| (host, Some(port)));
    let valid = (1..=253).contains(&host.len())
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    valid.then(|| (host.to_ascii_lowercase(), port))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "grpcs" } else { "grpc" }, self.authority())?;
        match self.instance.as_str() {
            "" => Ok(()),
            instance => write!(f, "/{instance}"),
        }
    }
}
