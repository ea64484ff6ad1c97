//! Ed25519 keys, and their forms as text.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};

use hbuild_store::{Error, Result};

const PREFIX: &str = "ed25519:";

/// A key that checks signatures. As text it is `ed25519:` and 32 bytes in Base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    /// Whether `signature` is this key's, for `message`.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        VerifyingKey::from_bytes(&self.0)
            .and_then(|key| key.verify_strict(message, &Signature::from_slice(signature)?))
            .is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", STANDARD.encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    /// The error does not repeat the text, which may be a secret in the wrong place.
    fn from_str(text: &str) -> Result<Self> {
        let bytes = text.strip_prefix(PREFIX).and_then(|key| STANDARD.decode(key).ok());
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .filter(|bytes| VerifyingKey::from_bytes(bytes).is_ok_and(|key| !key.is_weak()))
            .map(Self)
            .ok_or_else(|| {
                Error::input("this is not a public key").with_hint(
                    "a public key is `ed25519:` and 44 characters, as `hbuild key show FILE` prints it",
                )
            })
    }
}

/// A key that signs.
#[derive(Clone)]
pub struct SecretKey(SigningKey);

impl SecretKey {
    /// A new key, from the system's random numbers.
    pub fn generate() -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|cause| Error::host(format!("cannot get random numbers: {cause}")))?;
        Ok(Self(SigningKey::from_bytes(&seed)))
    }

    /// Reads PKCS#8 in PEM, however an editor or a CI system has wrapped its lines.
    pub fn from_pem(text: &str) -> Result<Self> {
        let read = || {
            let (_, rest) = text.split_once("-----BEGIN PRIVATE KEY-----")?;
            let (body, _) = rest.split_once("-----END PRIVATE KEY-----")?;
            let der = STANDARD.decode(body.split_whitespace().collect::<String>()).ok()?;
            SigningKey::from_pkcs8_der(&der).ok()
        };
        read().map(Self).ok_or_else(|| {
            Error::input("this is not an unencrypted Ed25519 key in PEM")
                .with_hint("make one with `hbuild key generate FILE`")
        })
    }

    /// The key as PKCS#8 in PEM, in the form without the public half, which all tools read.
    pub fn to_pem(&self) -> String {
        let bytes = KeypairBytes { secret_key: self.0.to_bytes(), public_key: None };
        bytes.to_pkcs8_pem(LineEnding::LF).expect("32 bytes always encode").to_string()
    }

    /// The key that checks its signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    /// Its signature for `message`.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(message).to_vec()
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the secret half of {}", self.public())
    }
}
