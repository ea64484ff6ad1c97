//! URLs as recipes write them, and the form of them that may be shown.
//!
//! The `url` crate normalizes what it parses: it lowers the host's case, drops a default port and
//! escapes the path. The lock and provenance hold a URL as it was written, so this type keeps the
//! written parts, and converts to a [`url::Url`] only to make a request or follow a redirect.

use std::ffi::OsString;
use std::fmt;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use super::FetchError;

/// What a URL cannot hold unescaped. The sets after it add what is special in one part of a URL.
#[rustfmt::skip]
const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'^')
    .add(b'`').add(b'{').add(b'|').add(b'}');
const IN_FILE_NAME: &AsciiSet = &UNSAFE.add(b'%').add(b'?').add(b'#');
const AND_PLUS: &AsciiSet = &UNSAFE.add(b'+');
const IN_LOGIN: &AsciiSet = &UNSAFE.add(b'%').add(b'@');
const IN_PARAMETER: &AsciiSet = &IN_FILE_NAME.add(b'&').add(b'+').add(b'=');

/// The schemes that hbuild itself can fetch.
pub const SCHEMES: [&str; 4] = ["https", "http", "file", "mirror"];

/// A URL. It displays without its credentials and its query, either of which may be a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    pub scheme: String,
    credentials: Option<String>,
    /// The host and port, or a mirror's name.
    pub authority: String,
    pub path: String,
    query: Option<String>,
    hides_token: bool,
    /// Set for `user@host:path`, whose path starts in the user's home folder.
    is_scp_like: bool,
    /// Set if hbuild has put its path together, as for a package. A `+` is then known to be part of
    /// a name, and is sent as `%2B`, since S3 would read it as a space.
    is_joined: bool,
}

impl Url {
    /// Reads a URL that has one of `schemes`.
    pub fn parse(text: &str, schemes: &[&str]) -> Result<Self> {
        // What cannot be parsed may hold a password anywhere before its last `@`.
        let shown =
            text.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
        let bad = |why: &str| Error::input(format!("the URL {shown:?} {why}"));
        let parts = text
            .split_once("://")
            .or_else(|| text.starts_with("file:/").then(|| ("file", &text[5..])));
        let scheme = parts
            .map(|(scheme, _)| scheme.to_ascii_lowercase())
            .filter(|scheme| schemes.contains(&&**scheme));
        let (Some(scheme), Some((_, rest))) = (scheme, parts) else {
            let known: Vec<_> = schemes.iter().map(|scheme| format!("{scheme}://")).collect();
            return Err(bad("has no scheme that hbuild knows")
                .with_hint(format!("start it with one of {}", known.join(", "))));
        };
        let (rest, query) = match rest.split('#').next().filter(|_| scheme != "file") {
            Some(rest) => rest
                .split_once('?')
                .map_or((rest, None), |(rest, query)| (rest, Some(query.to_owned()))),
            None => (rest, None),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (credentials, authority) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(who, at)| (Some(who.to_owned()), at));
        let url = Self {
            scheme,
            credentials,
            authority: authority.to_owned(),
            path: path.to_owned(),
            query,
            hides_token: false,
            is_scp_like: false,
            is_joined: false,
        };
        let port = authority.rsplit(']').next().and_then(|rest| rest.split_once(':'));
        if text.contains(char::is_control) {
            Err(bad("holds a control character"))
        } else if url.scheme == "file" {
            let local = matches!(authority, "" | "localhost") && !path.is_empty();
            local.then_some(url).ok_or_else(|| {
                bad("is not an absolute path").with_hint("write file:///path, with three slashes")
            })
        } else if url.host().is_empty()
            || url.host().starts_with('-')
            || authority.contains([' ', '\\'])
        {
            Err(bad("names no host"))
        } else if port.is_some_and(|(_, port)| port.parse::<u16>().is_err()) {
            Err(bad("has a bad port")
                .with_hint("in a password, write `/` as %2F, `?` as %3F and `#` as %23"))
        } else {
            Ok(url)
        }
    }

    /// Reads git's `user@host:path`. It is `None` if `text` has another form.
    pub fn parse_scp_like(text: &str) -> Option<Result<Self>> {
        let (user, rest) = text.split_once('@').filter(|(user, _)| !user.contains([':', '/']))?;
        let host_length =
            if rest.starts_with('[') { rest.find("]:")? + 1 } else { rest.find(':')? };
        let host = &rest[..host_length];
        let path = &rest[host_length + 1..];
        if host.contains('/') {
            return None;
        }
        let rooted = format!("/{}", path.trim_start_matches('/'));
        let url = Self::parse(&format!("ssh://{user}@{host}{rooted}"), &["ssh"]);
        // In this form `?` and `#` are ordinary characters.
        let is_scp_like = !path.starts_with('/');
        Some(url.map(|url| Self { path: rooted, query: None, is_scp_like, ..url }))
    }

    /// The same URL, displayed without a `/t/TOKEN` in its path, which is how conda logs in.
    pub fn hiding_token(self) -> Self {
        Self { hides_token: true, ..self }
    }

    /// The host, without a port or brackets.
    pub fn host(&self) -> &str {
        match self.authority.strip_prefix('[') {
            Some(address) => address.split(']').next().unwrap_or_default(),
            None => self.authority.split(':').next().unwrap_or_default(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host().eq_ignore_ascii_case("localhost")
            || self.host().parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    }

    /// Whether both are HTTP URLs with the same scheme, host and port.
    pub fn has_same_origin(&self, other: &Self) -> bool {
        matches!((self.request(), other.request()), (Ok(a), Ok(b)) if a.origin() == b.origin())
    }

    /// Refuses plain HTTP, except to loopback.
    pub fn check_encrypted(&self) -> Result<(), FetchError> {
        match self.scheme == "https" || self.is_loopback() {
            true => Ok(()),
            false => Err(FetchError::Refused(format!(
                "{self} is plain HTTP, which only loopback may use"
            ))),
        }
    }

    /// Where a forge that has this repository over ssh or git's own protocol serves it by HTTPS.
    pub fn to_https(&self) -> Self {
        if self.scheme.starts_with("http") {
            return self.clone();
        }
        let authority = match self.authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => host.to_owned(),
            _ => self.authority.clone(),
        };
        let scheme = "https".to_owned();
        Self { scheme, credentials: None, authority, is_scp_like: false, ..self.clone() }
    }

    /// The same URL with more parameters in its query.
    pub fn with_parameters(self, parameters: &[(&str, &str)]) -> Self {
        let added = parameters
            .iter()
            .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, IN_PARAMETER)));
        let query: Vec<_> = self.query.iter().cloned().chain(added).collect();
        Self { query: Some(query.join("&")), ..self }
    }

    /// The same URL with a `user:password`, or with none.
    pub fn with_login(self, login: Option<&str>) -> Self {
        let credentials = login.map(|login| utf8_percent_encode(login, IN_LOGIN).to_string());
        Self { credentials, ..self }
    }

    /// `rest`, a part of a URL's path, below this URL.
    pub fn join(&self, rest: &str) -> Self {
        let rest: Vec<_> = path::components(rest).collect();
        let path = format!("{}/{}", self.path.trim_end_matches('/'), rest.join("/"));
        Self { path, is_joined: true, ..self.clone() }
    }

    /// The other way to ask for a URL that a recipe wrote with a `+`. Only the server knows whether
    /// that stands for itself or for a space.
    pub fn with_plus_escaped(&self) -> Option<Self> {
        (self.scheme.starts_with("http") && !self.is_joined && self.path.contains('+'))
            .then(|| Self { path: self.path.replace('+', "%2B"), ..self.clone() })
    }

    /// `file`, a path in which no character is special, below this URL.
    pub fn join_file(&self, file: &str) -> Self {
        self.join(&utf8_percent_encode(file, IN_FILE_NAME).to_string())
    }

    /// Where a redirect to `location` leads. Credentials stay with their server.
    pub fn redirect(&self, location: &str) -> Result<Self> {
        let next = self.request().and_then(|base| base.join(location));
        let next = next.map_err(|cause| Error::input(cause.to_string()))?;
        let mut next = Self::parse(next.as_str(), &["https", "http"])?;
        if next.has_same_origin(self) {
            next.credentials = next.credentials.or_else(|| self.credentials.clone());
        }
        Ok(Self { hides_token: self.hides_token, ..next })
    }

    /// The last name of its path.
    pub fn file_name(&self) -> &str {
        path::components(&self.path).next_back().unwrap_or(&self.authority)
    }

    /// The file that a `file:` URL names.
    pub fn to_file(&self) -> PathBuf {
        OsString::from_vec(unescape(&self.path)).into()
    }

    /// The user and password, as `user:password`.
    pub fn login(&self) -> Option<Vec<u8>> {
        self.credentials
            .as_ref()
            .map(|who| unescape(&if who.contains(':') { who.clone() } else { format!("{who}:") }))
    }

    /// All of it, for another program. Never for a message.
    pub fn with_credentials(&self) -> String {
        let who = self.credentials.as_ref().map(|who| format!("{who}@")).unwrap_or_default();
        match self.is_scp_like {
            true => format!("{who}{}:{}", self.authority, self.path.trim_start_matches('/')),
            false => format!("{}://{who}{}{}", self.scheme, self.authority, self.path),
        }
    }

    /// `text`, which another program wrote, without this URL's credentials.
    pub fn scrub(&self, text: &str) -> String {
        let Some(who) = &self.credentials else { return text.to_owned() };
        let user = who.split(':').next().unwrap_or_default();
        let forms = [who, user]
            .map(|form| [form.to_owned(), String::from_utf8_lossy(&unescape(form)).into_owned()]);
        forms
            .iter()
            .flatten()
            .fold(text.to_owned(), |text, form| text.replace(&format!("{form}@"), ""))
    }

    /// What to ask the server for: all but the credentials. Never for a message.
    pub fn request(&self) -> Result<url::Url, url::ParseError> {
        let path = utf8_percent_encode(&self.path, if self.is_joined { AND_PLUS } else { UNSAFE });
        let mut url = url::Url::parse(&format!("{}://{}{path}", self.scheme, self.authority))?;
        let query = self.query.as_ref().map(|it| utf8_percent_encode(it, UNSAFE).to_string());
        url.set_query(query.as_deref());
        Ok(url)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)?;
        let token =
            self.path.split_once("/t/").filter(|_| self.hides_token && self.scheme != "file");
        match token.and_then(|(before, rest)| Some((before, rest.split_once('/')?.1))) {
            Some((before, after)) => write!(f, "{before}/{after}"),
            None => f.write_str(&self.path),
        }
    }
}

/// A mirror's URL as it may be shown: without a login, a query or a conda token.
pub fn without_secrets(mirror: &str) -> String {
    // An `@` in the path may be the end of a password that holds a slash.
    match Url::parse(mirror, &[&SCHEMES[..], &["ssh", "git"]].concat()) {
        Ok(url) if url.scheme == "file" || !url.path.contains('@') => {
            url.join("").hiding_token().to_string()
        }
        _ => "(not shown)".to_owned(),
    }
}

fn unescape(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_request_is_normalized() {
        let url = Url::parse("HTTPS://me:pw@Host.Test:443/a/../b c?k=v w", &SCHEMES).unwrap();
        assert_eq!(url.to_string(), "https://Host.Test:443/a/../b c");
        assert_eq!(url.request().unwrap().as_str(), "https://host.test/b%20c?k=v%20w");
        assert_eq!(url.join_file("é+~%#").path, "/a/../b c/%C3%A9+~%25%23");
        assert_eq!(url.redirect("d").unwrap().login().unwrap(), b"me:pw");
        for elsewhere in ["//other.test/d", "http://host.test/d", "https://host.test:8443/d"] {
            assert_eq!(url.redirect(elsewhere).unwrap().login(), None, "{elsewhere}");
        }
    }
}
