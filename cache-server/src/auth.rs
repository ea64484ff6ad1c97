//! Tokens, and what each may do.
//!
//! Only hashes of secrets are kept, and no message quotes the tokens file.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use http::HeaderMap;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tonic::{Result, Status};

use crate::digest::{Function, Hash, Scope, parse_hash};
use crate::failure::Failure;

const MAX_INSTANCE_LENGTH: usize = 256;
const FORMAT: &str = "each [[token]] has `secret` or `sha256`, `access` (\"read\" or \"write\"), \
    and optionally a list of `instances`";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

/// What the sender of a request may do.
#[derive(Clone)]
pub struct Grant {
    pub access: Access,
    /// The token's place in the file, from 1. It is 0 if no token is needed.
    pub token: usize,
    /// `None` is every instance.
    instances: Option<Arc<[String]>>,
}

impl Grant {
    /// The only way from a request to an instance's entries.
    pub fn enter(&self, instance: &str, access: Access) -> Result<Scope> {
        if instance.len() > MAX_INSTANCE_LENGTH {
            let message = format!("an instance name has at most {MAX_INSTANCE_LENGTH} bytes");
            return Err(Status::invalid_argument(message));
        }
        if self.instances.as_ref().is_some_and(|names| !names.iter().any(|name| name == instance)) {
            let message = format!("this token is not for the instance {instance:?}");
            return Err(Status::permission_denied(message));
        }
        if access == Access::Write && self.access == Access::Read {
            return Err(Status::permission_denied("this token is read-only"));
        }
        Ok(Scope::of(instance))
    }

    /// Statistics add up all instances, so a token for some of them may not see them.
    pub fn see_statistics(&self) -> Result<()> {
        match self.instances {
            None => Ok(()),
            Some(_) => Err(Status::permission_denied("this needs a token for all instances")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    token: Vec<Token>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Token {
    secret: Option<String>,
    sha256: Option<String>,
    access: Access,
    instances: Option<Vec<String>>,
}

impl Token {
    fn hash(&self) -> Result<Hash, &'static str> {
        match (&self.secret, &self.sha256) {
            (Some(secret), None) if secret.is_empty() => Err("has an empty secret"),
            (Some(secret), None)
                if secret.trim() != secret || secret.contains(char::is_control) =>
            {
                Err("has a secret with a control character, or a space at one end")
            }
            (Some(secret), None) => Ok(Function::Sha256.digest(secret.as_bytes()).hash),
            (None, Some(hash)) => parse_hash(&hash.to_ascii_lowercase())
                .map_err(|_| "has a `sha256` that is not 64 hexadecimal digits"),
            _ => Err("needs exactly one of `secret` and `sha256`"),
        }
    }
}

pub enum Tokens {
    Unneeded,
    Required(Vec<(Hash, Grant)>),
}

impl Tokens {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let text = fs_err::read_to_string(path)
            .map_err(|error| Failure::input(error, "--tokens names a readable TOML file"))?;
        let bad = |what: String| Failure::input(format!("{}: {what}", path.display()), FORMAT);
        // The parser's own message can quote a secret.
        let file: File = toml::from_str(&text).map_err(|error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            bad(format!("line {} is not valid", 1 + before.filter(|&byte| byte == b'\n').count()))
        })?;
        let mut tokens: Vec<(Hash, Grant)> = Vec::new();
        for (number, token) in (1..).zip(file.token) {
            let hash = token.hash().map_err(|what| bad(format!("token {number} {what}")))?;
            if tokens.iter().any(|(earlier, _)| *earlier == hash) {
                return Err(bad(format!("token {number} repeats an earlier secret")));
            }
            let instances = token.instances.map(Arc::from);
            tokens.push((hash, Grant { access: token.access, token: number, instances }));
        }
        if tokens.is_empty() {
            return Err(bad("there is no token".into()));
        }
        Ok(Self::Required(tokens))
    }

    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Grant> {
        let Self::Required(tokens) = self else {
            return Ok(Grant { access: Access::Write, token: 0, instances: None });
        };
        let secret =
            secret(headers).ok_or_else(|| Status::unauthenticated("this cache needs a token"))?;
        let hash = Function::Sha256.digest(&secret).hash;
        let found = tokens.iter().find(|(known, _)| known.ct_eq(&hash).into());
        let (_, grant) = found.ok_or_else(|| Status::unauthenticated("the token is not valid"))?;
        Ok(grant.clone())
    }
}

/// A bearer token, or the password of HTTP Basic.
fn secret(headers: &HeaderMap) -> Option<Vec<u8>> {
    let header = str::from_utf8(headers.get(http::header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, value) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(value.trim().into());
    }
    scheme.eq_ignore_ascii_case("basic").then_some(())?;
    let mut pair = base64::engine::general_purpose::STANDARD.decode(value.trim()).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    Some(pair.split_off(colon + 1))
}
