//! Where a cache or an executor is. An address holds no secret, so it can be shown anywhere.
//!
//! The store records by this spelling which cache gave a result, so two caches never share one.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use hbuild_core::{Error, Result};

use crate::role::Role;

const FORMS: &str = "write grpc://HOST[:PORT][/INSTANCE], http://HOST[:PORT][/PATH], either with \
                     `s` for TLS, file:///FOLDER or s3://BUCKET[/PREFIX]";
const GRPC_FORM: &str = "write grpc://HOST[:PORT][/INSTANCE], or grpcs:// for TLS";
const HTTP_FORM: &str = "write http://HOST[:PORT][/PATH], or https:// for TLS";
const S3_FORM: &str = "write s3://BUCKET[/PREFIX]; a server other than Amazon's goes in \
                       AWS_ENDPOINT_URL";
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

/// A cache or an executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// `grpc[s]://HOST[:PORT][/INSTANCE]`: a server of the Remote Execution API.
    Grpc(Server),
    /// `http[s]://HOST[:PORT][/PATH]`: a server of Bazel's HTTP layout.
    Http(Server),
    /// `file:///FOLDER`. The path is taken as it is written, so `file://$PWD/cache` always works.
    Folder(PathBuf),
    /// `s3://BUCKET[/PREFIX]`.
    Bucket(Bucket),
}

/// A host, a port and a path. The default ports are 80 and 443.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub(crate) tls: bool,
    /// Without the brackets of an IPv6 literal.
    pub(crate) host: String,
    port: u16,
    /// Without a slash at either end. For gRPC it is the instance name.
    pub(crate) path: String,
}

/// A place in S3.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub(crate) name: String,
    /// Without a slash at either end.
    pub(crate) prefix: String,
    /// The service that has the bucket, unless it is Amazon's.
    pub endpoint: Option<Server>,
    /// The region that requests are signed for, unless it is `us-east-1`.
    pub region: Option<String>,
}

impl Address {
    /// Reads the address of an executor, which only gRPC can reach.
    pub fn of_executor(text: &str) -> Result<Self> {
        refuse_secrets(text, Role::Executor)?;
        match split_scheme(text.trim()) {
            Some((scheme, _)) if ["grpc", "grpcs"].contains(&&*scheme) => text.parse(),
            Some(_) => Err(mistake(text, "is not gRPC").with_hint(GRPC_FORM)),
            None => Err(mistake(text, "has no scheme").with_hint(GRPC_FORM)),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let parts = split_scheme(text);
        // A folder's name may hold what would mark a secret elsewhere, as Jenkins's `job@2` does.
        if !parts.as_ref().is_some_and(|(scheme, rest)| scheme == "file" && rest.starts_with('/')) {
            refuse_secrets(text, Role::Cache)?;
        }
        let bad = |why: &str| mistake(text, why);
        let (scheme, rest) = parts.ok_or_else(|| bad("has no scheme").with_hint(FORMS))?;
        match &*scheme {
            "grpc" | "grpcs" => {
                let server = Server::parse(text, scheme == "grpcs", rest, GRPC_FORM)?;
                match server.path.split('/').find(|word| RESERVED.contains(word)) {
                    None => Ok(Self::Grpc(server)),
                    Some(word) => Err(bad(&format!("has `{word}` in its instance name"))
                        .with_hint("the protocol reserves that word: choose another name")),
                }
            }
            "http" | "https" => Server::of_http(text).map(Self::Http),
            "file" if rest.contains(char::is_control) => {
                Err(bad("holds a control character").with_hint("write file:///FOLDER"))
            }
            "file" if rest.starts_with('/') => {
                Ok(Self::Folder(Path::new(rest).components().collect()))
            }
            // The same words would name another cache in each working directory.
            "file" => Err(bad("is not an absolute path")
                .with_hint("write file:///FOLDER, with three slashes, or file://$PWD/FOLDER")),
            "s3" => Bucket::parse(text, rest).map(Self::Bucket),
            _ => Err(bad("has an unknown scheme").with_hint(FORMS)),
        }
    }
}

impl Server {
    /// Reads `http[s]://HOST[:PORT][/PATH]`.
    pub fn of_http(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.contains(['@', '?', '#']) {
            let message = "this address cannot hold a login, `?` or `#`";
            return Err(Error::input(message).with_hint(HTTP_FORM));
        }
        let (scheme, rest) = split_scheme(text)
            .filter(|(scheme, _)| ["http", "https"].contains(&&**scheme))
            .ok_or_else(|| mistake(text, "is not HTTP").with_hint(HTTP_FORM))?;
        let server = Self::parse(text, scheme == "https", rest, HTTP_FORM)?;
        match reqwest::Url::parse(&server.url()) {
            Ok(_) => Ok(server),
            Err(_) => Err(mistake(text, "has no valid host").with_hint(HTTP_FORM)),
        }
    }

    /// `rest` is what follows the scheme in `text`, and `form` the hint for a mistake.
    fn parse(text: &str, tls: bool, rest: &str, form: &str) -> Result<Self> {
        let bad = |why: &str| mistake(text, why).with_hint(form);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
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
        let path = plain_path(path).ok_or_else(|| bad("has no valid path"))?;
        Ok(Self { tls, host, port, path })
    }

    /// The host and port, as a URL has them.
    pub(crate) fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }

    /// As HTTP has it, without a slash at the end.
    pub fn url(&self) -> String {
        self.spell("http")
    }

    /// Whether others on the network can read what is sent to it.
    pub(crate) fn is_exposed(&self) -> bool {
        let is_loopback = self.host == "localhost"
            || self.host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback());
        !self.tls && !is_loopback
    }

    fn spell(&self, scheme: &str) -> String {
        let secure = if self.tls { "s" } else { "" };
        join(&format!("{scheme}{secure}://{}", self.authority()), &self.path)
    }
}

impl Bucket {
    /// `rest` is what follows the scheme in `text`.
    fn parse(text: &str, rest: &str) -> Result<Self> {
        let bad = |why: &str| mistake(text, why).with_hint(S3_FORM);
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_name(name) || name.starts_with('.') {
            return Err(bad("has no valid bucket name"));
        }
        // A URL cannot hold these two as parts of its path.
        let prefix = plain_path(prefix)
            .filter(|prefix| !prefix.split('/').any(|part| part == "." || part == ".."))
            .ok_or_else(|| bad("has no valid prefix"))?;
        Ok(Self { name: name.to_owned(), prefix, endpoint: None, region: None })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grpc(server) => f.write_str(&server.spell("grpc")),
            Self::Http(server) => f.write_str(&server.url()),
            Self::Folder(path) => write!(f, "file://{}", path.display()),
            Self::Bucket(Bucket { name, prefix, endpoint, .. }) => {
                write!(f, "s3://{}", join(name, prefix))?;
                // Two services can each have a bucket of this name.
                endpoint.as_ref().map_or(Ok(()), |endpoint| write!(f, " at {}", endpoint.url()))
            }
        }
    }
}

/// `base/path`, or `base` if the path is empty.
pub(crate) fn join(base: &str, path: &str) -> String {
    if path.is_empty() { base.to_owned() } else { format!("{base}/{path}") }
}

/// The scheme in lower case, and what follows `://`.
fn split_scheme(text: &str) -> Option<(String, &str)> {
    text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest))
}

/// These parts of a URL are where secrets go, so the error does not repeat the text.
fn refuse_secrets(text: &str, role: Role) -> Result<()> {
    let [token_variable, login_variable, _] = role.variables();
    if text.contains('@') {
        return Err(Error::input("a server's address cannot hold a user name or password")
            .with_hint(format!(
                "remove the part before `@`, and put USER:PASSWORD in {login_variable}, or a token \
                 in {token_variable}"
            )));
    }
    if text.contains(['?', '#']) {
        return Err(Error::input("a server's address cannot hold `?` or `#`")
            .with_hint(format!("remove that part; a token goes in {token_variable}")));
    }
    Ok(())
}

fn mistake(text: &str, why: &str) -> Error {
    let shown: String = text.trim().escape_debug().take(200).collect();
    Error::input(format!("the address `{shown}` {why}"))
}

/// `path` without the slashes at its end, unless it has an empty part or a control character.
fn plain_path(path: &str) -> Option<String> {
    let path = path.trim_end_matches('/');
    let is_odd = path.starts_with('/') || path.contains("//") || path.contains(char::is_control);
    (!is_odd).then(|| path.to_owned())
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
    is_name(host).then(|| (host.to_ascii_lowercase(), port))
}

/// Whether `text` could name a host or a bucket.
fn is_name(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
