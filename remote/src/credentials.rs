//! What a server knows its clients by. Secrets leave this module only as request headers, and no
//! error here repeats any part of its input.

use std::cmp::Reverse;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hbuild_core::{Error, Result};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::aws::AwsLogin;
use crate::role::Role;
use crate::tls::ClientCertificate;

/// Servers limit all of a request's headers to 16 KiB or so.
const LONGEST: usize = 8192;
/// The headers that the protocols themselves set or forbid, besides those that begin with `grpc-`.
const RESERVED: [&str; 11] = [
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "host",
    "keep-alive",
    "proxy-connection",
    "range",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// All that identifies this client to one server. The default is nothing.
#[derive(Clone, Default)]
pub struct Credentials {
    /// Shown to a server that asks for one in its TLS handshake.
    pub certificate: Option<ClientCertificate>,
    /// Signs the requests to a bucket, which gets none of the headers.
    pub aws: Option<AwsLogin>,
    headers: HeaderMap,
    /// What must be struck from a server's text, should the server repeat it.
    secrets: Vec<String>,
    kinds: Vec<Kind>,
}

/// Where headers came from.
#[derive(Clone, Copy, Debug)]
enum Kind {
    Token,
    Login,
    Headers,
}

impl Credentials {
    /// Adds a bearer token.
    pub fn with_token(mut self, text: &str) -> Result<Self> {
        let token = trimmed(text, "the token")?;
        let header = (sensitive(&format!("Bearer {token}")))
            .filter(|_| token.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| {
                Error::input("the token holds a character that cannot go in a header")
                    .with_hint("set it to the token alone: one word of printable ASCII")
            })?;
        self.add(AUTHORIZATION, header)?;
        self.secrets.push(token.to_owned());
        self.kinds.push(Kind::Token);
        Ok(self)
    }

    /// Adds `USER:PASSWORD`, for Basic authentication.
    pub fn with_login(mut self, text: &str) -> Result<Self> {
        let login = trimmed(text, "the login")?;
        let encoded = BASE64.encode(login);
        let ((_, password), header) = (login.split_once(':'))
            .filter(|_| !login.contains(char::is_control))
            .zip(sensitive(&format!("Basic {encoded}")))
            .ok_or_else(|| {
                Error::input("the login is not a user and a password")
                    .with_hint("set it to USER:PASSWORD, on one line")
            })?;
        self.add(AUTHORIZATION, header)?;
        self.secrets.extend([password.to_owned(), encoded]);
        self.kinds.push(Kind::Login);
        Ok(self)
    }

    /// Adds a header for each line of `text`, which is `NAME=VALUE` or `NAME: VALUE`.
    pub fn with_headers(mut self, text: &str) -> Result<Self> {
        let lines = trimmed(text, "the list of headers")?.lines().map(str::trim);
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
            let bad = |why: &str| {
                Error::input(format!("line {number} {why}")).with_hint(
                    "write one NAME=VALUE on each line, in ASCII, as in `x-buildbuddy-api-key=KEY`",
                )
            };
            let (name, value) = line.split_once(['=', ':']).ok_or_else(|| bad("has no `=`"))?;
            let value = value.trim();
            let name = HeaderName::try_from(name.trim()).map_err(|_| bad("has no valid name"))?;
            if RESERVED.contains(&name.as_str()) || name.as_str().starts_with("grpc-") {
                return Err(bad("names a header of the protocol's own").with_hint("remove it"));
            }
            self.add(name, sensitive(value).ok_or_else(|| bad("has no valid value"))?)?;
            // A server may repeat only the last word of a value such as `Bearer SECRET`.
            self.secrets.extend(value.split_whitespace().next_back().map(str::to_owned));
        }
        self.kinds.push(Kind::Headers);
        Ok(self)
    }

    /// Whether the server learns nothing of who this client is.
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.certificate.is_none() && self.aws.is_none()
    }

    /// What goes with every request.
    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// What a server that turns this client away has done, as the rest of a sentence about it.
    pub(crate) fn refusal(&self, role: Role) -> String {
        let [token, login, headers] = role.variables();
        let sent = self.kinds.iter().map(|kind| match kind {
            Kind::Token => format!("the token in {token}"),
            Kind::Login => format!("the login in {login}"),
            Kind::Headers => format!("the headers in {headers}"),
        });
        let certificate = self.certificate.as_ref().map(|_| "the client certificate".to_owned());
        match sent.chain(certificate).collect::<Vec<_>>().join(" and ") {
            sent if sent.is_empty() => {
                format!("wants credentials, and none of {token}, {login} and {headers} is set")
            }
            sent => format!("refused {sent}"),
        }
    }

    /// `text` in printable ASCII, and without the secrets.
    pub(crate) fn redact(&self, text: &str) -> String {
        // Filtering comes first, as a character that it drops could hide a secret from the search.
        let printable = |text: &str| text.replace(|c| !matches!(c, ' '..='~'), "");
        let mut secrets: Vec<_> = self.secrets.iter().map(|secret| printable(secret)).collect();
        secrets.retain(|secret| !secret.is_empty());
        // One secret may be part of another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.iter().fold(printable(text), |text, secret| text.replace(secret, "***"))
    }

    fn add(&mut self, name: HeaderName, value: HeaderValue) -> Result<()> {
        if name == AUTHORIZATION && self.headers.contains_key(AUTHORIZATION) {
            return Err(Error::input("a server takes only one `authorization` header")
                .with_hint("set either a token, a login or that header"));
        }
        self.headers.append(name, value);
        Ok(())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("kinds", &self.kinds).finish_non_exhaustive()
    }
}

/// `text` without the white space around it. `what` names it in an error.
fn trimmed<'a>(text: &'a str, what: &str) -> Result<&'a str> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let why = match text.len() {
        0 => "is empty".to_owned(),
        1..=LONGEST => return Ok(text),
        _ => format!("is longer than {LONGEST} bytes"),
    };
    Err(Error::input(format!("{what} {why}"))
        .with_hint("set it to what the server's owner gave you"))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}
