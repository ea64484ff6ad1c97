//! The server's side of TLS.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::failure::Failure;

const HINT: &str = "--tls-cert is a PEM certificate chain, and --tls-key its unencrypted PEM key";

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far sooner")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, Failure> {
    let read = |path| fs_err::read(path).map_err(|error| Failure::input(error, HINT));
    // The parser's own message can quote a line of the key.
    let lacks =
        |path: &Path, what| Failure::input(format!("{} holds no {what}", path.display()), HINT);
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(certificate)?).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| lacks(certificate, "certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| lacks(key, "private key"))?;
    let mut config = rustls::ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports them")
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| Failure::input(format!("cannot use the certificate: {error}"), HINT))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
