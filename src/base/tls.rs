//! What every TLS server here shares: the cryptography, and the parsing of a certificate with its key.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

#[allow(deprecated, reason = "the other provider is a large C library, and this executable is also an image")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Parses a key and its chain. The parser's own errors are left out, because they can quote the file.
pub fn parse(pem: &[u8]) -> Result<CertifiedKey, &'static str> {
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it has no private key in PEM form")?;
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    if chain.is_empty() {
        return Err("it has no certificate in PEM form");
    }
    CertifiedKey::from_der(chain, key, &provider())
        .map_err(|_| "its key is of an unknown kind, or does not belong to its first certificate")
}
