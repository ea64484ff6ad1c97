//! Checks OpenPGP signatures, on apt's `Release` files and pacman's packages. One good one is enough.

use std::io::Read;

use hbuild_core::{Error, Result};
use pgp::composed::{CleartextSignedMessage, Deserializable, DetachedSignature, SignedPublicKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::{KeyDetails, Tag};

use crate::date::Date;

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const BROKEN_HASHES: [HashAlgorithm; 3] =
    [HashAlgorithm::Md5, HashAlgorithm::Sha1, HashAlgorithm::Ripemd160];

/// Opens what was signed.
type Content<'a> = &'a dyn Fn() -> Result<Box<dyn Read + 'a>>;

/// The signatures in a file of their own.
pub struct Detached(Vec<Signature>);

impl Detached {
    pub fn parse(file: &[u8]) -> Result<Self> {
        let (signatures, _) = DetachedSignature::from_reader_many(file)
            .map_err(|_| Error::host("it is not a signature"))?;
        Ok(Self(signatures.map_while(Result::ok).map(|detached| detached.signature).collect()))
    }
}

/// The keys that a source trusts.
#[derive(Default)]
pub struct Keyring {
    keys: Vec<SignedPublicKey>,
    /// Whether keys must be valid now. Otherwise it is enough that they were when they signed.
    current: bool,
}

impl Keyring {
    /// Reads binary keys, or any number of armored blocks.
    pub fn parse(data: &[u8], current: bool) -> Result<Self> {
        let mut keys = Vec::new();
        for block in String::from_utf8_lossy(data).split(BEGIN).skip(1) {
            let block = format!("{BEGIN}{block}");
            let found = SignedPublicKey::from_string_many(&block).into_iter();
            keys.extend(found.flat_map(|(keys, _)| keys.flatten()));
        }
        if keys.is_empty() {
            let found = SignedPublicKey::from_bytes_many(data).into_iter();
            keys.extend(found.flat_map(|keys| keys.take(10_000).flatten()));
        }
        if keys.is_empty() {
            return Err(Error::input("the keyring holds no OpenPGP public key")
                .with_hint("give the output of `gpg --export`"));
        }
        Ok(Self { keys, current })
    }

    /// The keyring without any key but the one whose fingerprint is `wanted`.
    pub fn only(mut self, wanted: &str) -> Result<Self> {
        let held = Vec::from_iter(self.fingerprints()).join(", ");
        self.keys.retain(|key| fingerprint(key) == wanted);
        if self.keys.is_empty() {
            return Err(Error::host(format!("it holds the key {held}, and not {wanted}")).with_hint(
                "if you trust that key, save it in the workspace and name the file as `keyring`",
            ));
        }
        Ok(self)
    }

    /// The signed text of an `InRelease` file, and nothing that surrounds it.
    pub fn verify_inline(&self, file: &[u8]) -> Result<String> {
        let (message, _) = CleartextSignedMessage::from_armor(file)
            .map_err(|_| Error::host("it is not a signed message"))?;
        let text = message.signed_text();
        self.verify(message.signatures(), &|| Ok(Box::new(text.as_bytes())))?;
        Ok(text)
    }

    /// Checks `Release` against `Release.gpg`.
    pub fn verify_detached(&self, content: &[u8], file: &[u8]) -> Result<()> {
        self.verify_stream(&Detached::parse(file)?, &|| Ok(Box::new(content))).map(drop)
    }

    /// Checks content of any size, and gives the fingerprint of the key that signed it.
    pub fn verify_stream(&self, signatures: &Detached, content: Content) -> Result<String> {
        self.verify(&signatures.0, content)
    }

    /// Whether one of the signatures claims to be by one of its keys.
    pub fn knows(&self, signatures: &Detached) -> bool {
        self.keys.iter().any(|key| signatures.0.iter().any(|signature| claims(signature, key)))
    }

    /// The fingerprint of each primary key.
    pub fn fingerprints(&self) -> impl Iterator<Item = String> {
        self.keys.iter().map(fingerprint)
    }

    /// Whether the key with the fingerprint `certifier` vouches for a name of the key `certified`.
    pub fn has_certified(&self, certifier: &str, certified: &str) -> bool {
        let find = |wanted: &str| self.keys.iter().find(|key| fingerprint(key) == wanted);
        let Some((certifier, key)) = find(certifier).zip(find(certified)) else { return false };
        let certifier = &certifier.primary_key;
        let certified = &key.primary_key;
        key.details.users.iter().any(|user| {
            let is_good = |it: &&Signature| {
                it.verify_third_party_certification(certified, certifier, Tag::UserId, &user.id)
                    .is_ok()
            };
            let statements =
                user.signatures.iter().filter(|it| is_by(it, certifier)).filter(is_good);
            let is_revocation = |it: &Signature| it.typ() == Some(SignatureType::CertRevocation);
            let latest = statements.max_by_key(|it| (made(it), is_revocation(it)));
            latest.is_some_and(|it| !is_revocation(it))
        })
    }

    fn verify(&self, signatures: &[Signature], content: Content) -> Result<String> {
        let mut fault = None;
        // Debian's last signature is the quickest to check.
        for signature in signatures.iter().rev() {
            for key in self.keys.iter().filter(|key| claims(signature, key)) {
                match self.check(key, signature, content) {
                    Ok(()) => return Ok(fingerprint(key)),
                    Err(error) => fault = Some(error),
                }
            }
        }
        Err(fault.unwrap_or_else(|| {
            let signers = Vec::from_iter(signatures.iter().map(signer)).join(", ");
            Error::host(format!("it is signed by no key in the keyring, but by: {signers}"))
                .with_hint("give this source the repository's public key as `keyring`")
        }))
    }

    /// Checks a signature that claims to be by `key`.
    fn check(&self, key: &SignedPublicKey, signature: &Signature, content: Content) -> Result<()> {
        let primary = &key.primary_key;
        let subkey = key.public_subkeys.iter().find(|subkey| is_by(signature, &subkey.key));
        let fault =
            |what: &str| Error::host(format!("the signature by {} {what}", signer(signature)));
        let verified = match subkey {
            Some(subkey) => signature.verify(&subkey.key, content()?),
            None => signature.verify(primary, content()?),
        };
        if verified.is_err()
            || !matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text))
        {
            return Err(fault("does not match the content")
                .with_hint("the file was altered; try another mirror"));
        }
        if signature.hash_alg().is_some_and(|hash| BROKEN_HASHES.contains(&hash)) {
            return Err(fault("uses a broken hash function"));
        }

        let mut revocations = key.details.revocation_signatures.iter();
        let mut revoked = revocations.any(|revocation| revocation.verify_key(primary).is_ok());
        let lifetime = signature.signature_expiration_time().and_then(|span| span.as_secs());
        let mut ends = vec![primary_end(key), end(made(signature), lifetime)];
        if let Some(subkey) = subkey {
            let is_good = |it: &&Signature| it.verify_subkey_binding(primary, &subkey.key).is_ok();
            let statements = subkey.signatures.iter().filter(is_good);
            let (revocations, bindings): (Vec<_>, Vec<_>) =
                statements.partition(|it| it.typ() == Some(SignatureType::SubkeyRevocation));
            let latest = bindings.into_iter().max_by_key(|binding| made(binding));
            let Some(binding) = latest.filter(|binding| binding.key_flags().sign()) else {
                return Err(fault("is by a subkey that its owner has not bound for signing"));
            };
            revoked |= !revocations.is_empty();
            let lifetime = binding.key_expiration_time().and_then(|span| span.as_secs());
            ends.push(end(subkey.key.created_at().as_secs(), lifetime));
        }
        let moment = if self.current { Date::now() } else { Date(made(signature).into()) };
        match ends.into_iter().flatten().min().filter(|end| *end <= moment) {
            _ if revoked => Err(fault("is by a revoked key")),
            Some(end) => Err(fault(&format!("is by a key that expired on {end}"))
                .with_hint("give this source a newer `keyring`; for an old snapshot, set `check_valid_until = False`")),
            None => Ok(()),
        }
    }
}

/// Whether `signature` claims to be by `key` or one of its subkeys.
fn claims(signature: &Signature, key: &SignedPublicKey) -> bool {
    is_by(signature, &key.primary_key)
        || key.public_subkeys.iter().any(|subkey| is_by(signature, &subkey.key))
}

/// When the primary key expires, by the latest self-signature on one of its user ids or on the key
/// itself.
fn primary_end(key: &SignedPublicKey) -> Option<Date> {
    let primary = &key.primary_key;
    let users = key.details.users.iter();
    let mut certifications: Vec<_> =
        users.flat_map(|user| user.signatures.iter().map(move |it| (it, &user.id))).collect();
    certifications
        .retain(|(it, _)| is_by(it, primary) && it.typ() != Some(SignatureType::CertRevocation));
    certifications.sort_by_key(|(signature, _)| made(signature));
    let certified = certifications
        .into_iter()
        .rfind(|(signature, id)| signature.verify_certification(primary, Tag::UserId, id).is_ok());
    let sets_end =
        |it: &&Signature| it.key_expiration_time().is_some() && it.verify_key(primary).is_ok();
    let direct = key.details.direct_signatures.iter().filter(sets_end);
    let latest = direct.chain(certified.map(|(it, _)| it)).max_by_key(|it| made(it))?;
    end(primary.created_at().as_secs(), latest.key_expiration_time()?.as_secs())
}

/// The expiry time. OpenPGP takes a missing or zero lifetime to mean never.
fn end(start: u32, span: Option<u32>) -> Option<Date> {
    span.filter(|span| *span > 0).map(|span| Date(i64::from(start) + i64::from(span)))
}

fn fingerprint(key: &SignedPublicKey) -> String {
    const_hex::encode_upper(key.primary_key.fingerprint().as_bytes())
}

fn made(signature: &Signature) -> u32 {
    signature.created().map_or(0, |moment| moment.as_secs())
}

fn is_by(signature: &Signature, key: &impl KeyDetails) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn signer(signature: &Signature) -> String {
    match (signature.issuer_fingerprint().first(), signature.issuer_key_id().first()) {
        (Some(fingerprint), _) => const_hex::encode_upper(fingerprint.as_bytes()),
        (None, Some(id)) => const_hex::encode_upper(id),
        (None, None) => "an unnamed key".to_owned(),
    }
}
