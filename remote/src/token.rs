//! The bearer token. It leaves this module only as a request header.

use std::fmt;

use hbuild_core::{Error, Result};
use http::HeaderValue;

/// Servers limit all of a request's headers to 16 KiB or so.
const LONGEST: usize = 8192;

/// A secret that a server knows its clients by.
#[derive(Clone)]
pub struct Token {
    secret: String,
    header: HeaderValue,
}

impl Token {
    /// Takes `text` without the white space around it. An error never repeats it.
    pub fn new(text: &str) -> Result<Self> {
        let secret = text.trim_start_matches('\u{feff}').trim();
        let bad = |why: &str| {
            Error::input(format!("the token {why}"))
                .with_hint("set HBUILD_TOKEN to the token alone: one word of printable ASCII")
        };
        if secret.is_empty() {
            return Err(bad("is empty"));
        }
        if secret.len() > LONGEST {
            return Err(bad(&format!("is longer than {LONGEST} bytes")));
        }
        let mut header = (HeaderValue::try_from(format!("Bearer {secret}")).ok())
            .filter(|_| secret.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or_else(|| bad("holds a character that cannot go in a header"))?;
        header.set_sensitive(true);
        Ok(Self { secret: secret.to_owned(), header })
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.header.clone()
    }

    /// `text` without the secret.
    pub(crate) fn redact(&self, text: &str) -> String {
        text.replace(&self.secret, "***")
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(***)")
    }
}
