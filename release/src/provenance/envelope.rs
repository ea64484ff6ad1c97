//! DSSE, the envelope in which a statement is signed.

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use hbuild_core::{DigestFunction, PublicKey, SecretKey};
use serde::{Deserialize, Serialize};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// Checking one reads the whole payload.
const MAX_SIGNATURES: usize = 16;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Serialize, Deserialize)]
struct Signature {
    #[serde(default)]
    keyid: String,
    sig: String,
}

/// `statement` in an envelope if there is a key, or else as it is.
pub fn sign(statement: String, key: Option<&SecretKey>) -> String {
    let Some(key) = key else { return statement };
    let sig = STANDARD.encode(key.sign(&signed_form(statement.as_bytes())));
    super::json(&Envelope {
        payload_type: PAYLOAD_TYPE.to_owned(),
        payload: STANDARD.encode(statement),
        signatures: vec![Signature { keyid: key.public().to_string(), sig }],
    })
}

/// A statement as read from a file, with any signatures. None of them has been checked yet.
pub struct Attestation {
    pub(super) statement: Vec<u8>,
    signatures: Vec<Vec<u8>>,
}

impl Attestation {
    /// Anything but an envelope is taken for a bare statement.
    pub(super) fn new(file: Vec<u8>) -> Self {
        let decode = |text: &str| STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok();
        let open = |envelope: Envelope| {
            let statement = decode(&envelope.payload)?;
            let signatures = envelope.signatures.iter().take(MAX_SIGNATURES);
            let signatures = signatures.filter_map(|each| decode(&each.sig)).collect();
            (envelope.payload_type == PAYLOAD_TYPE).then_some(Self { statement, signatures })
        };
        let opened = serde_json::from_slice(&file).ok().and_then(open);
        opened.unwrap_or(Self { statement: file, signatures: Vec::new() })
    }

    /// The SHA-256 of the statement, in hexadecimal.
    pub fn sha256(&self) -> String {
        DigestFunction::Sha256.hash(&self.statement).to_string()
    }

    /// Whether anyone claims to have signed it.
    pub fn is_signed(&self) -> bool {
        !self.signatures.is_empty()
    }

    /// The first of `keys` that signed it.
    pub fn signer(&self, keys: &[PublicKey]) -> Option<PublicKey> {
        let message = signed_form(&self.statement);
        let has_signed =
            |key: &PublicKey| self.signatures.iter().any(|it| key.verifies(&message, it));
        keys.iter().copied().find(has_signed)
    }
}

/// What the specification calls the pre-authentication encoding.
fn signed_form(payload: &[u8]) -> Vec<u8> {
    let head = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
    [head.as_bytes(), payload].concat()
}
