//! The authorities that this client trusts, and the certificate that it shows.

use std::fmt;
use std::path::Path;

use hbuild_core::{Error, Result, text};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

/// A chain of certificates and the first one's secret key, both as PEM.
#[derive(Clone)]
pub struct ClientCertificate {
    pub(crate) chain: String,
    pub(crate) key: String,
}

impl ClientCertificate {
    /// The two texts may be the same, if it holds both. An error repeats neither.
    pub fn new(chain: &str, key: &str) -> Result<Self> {
        let bad = |message: &str| {
            Error::input(message).with_hint(
                "give a PEM certificate as `--remote-cert`, and its unencrypted PEM key in the same \
                 file or as `--remote-key`",
            )
        };
        let certificates = CertificateDer::pem_slice_iter(chain.as_bytes());
        let certificates = (certificates.collect::<Result<Vec<_>, _>>().ok())
            .filter(|certificates| !certificates.is_empty())
            .ok_or_else(|| bad("the client certificate is not a certificate"))?;
        let secret = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| bad("the client certificate has no key"))?;
        CertifiedKey::from_der(certificates, secret, &provider())
            .map_err(|cause| bad(&format!("cannot use the client certificate's key ({cause})")))?;
        Ok(Self { chain: chain.to_owned(), key: key.to_owned() })
    }
}

impl fmt::Debug for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientCertificate").finish_non_exhaustive()
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far sooner")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The PEM text of a CA file.
pub fn read_authority(path: &Path) -> Result<String> {
    let bad = |message: String| {
        Error::input(message).with_hint("name the PEM file of the authority that the server uses")
    };
    let pem =
        fs_err::read(path).map_err(|cause| bad(format!("cannot read the CA file: {cause}")))?;
    // Comments between the certificates may be in any encoding.
    let pem = String::from_utf8_lossy(&pem);
    match text::from_file(pem.as_bytes()) {
        Ok(pem) if pem.contains("-----BEGIN CERTIFICATE-----") => Ok(pem.to_owned()),
        _ => Err(bad(format!("the CA file {} holds no certificate", path.display()))),
    }
}

pub fn cannot_set_up(address: &impl fmt::Display, cause: &str) -> Error {
    Error::input(format!("cannot set up TLS for {address}: {cause}"))
        .with_hint("name a CA file in PEM form, or install the system's CA certificates")
}
