//! A certificate chain with its private key, checked against each other and against a host.
//!
//! The errors of the parsers are dropped, because they can quote what they read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::certificate::X509Certificate;
use x509_parser::time::ASN1Time;

use super::{FetchedSecrets, Secrets};
use crate::base::clock::Timestamp;
use crate::base::text::listed;
use crate::base::tls::dns_names;
use crate::spec::SecretRef;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PairError {
    #[error("the certificate is not an X.509 certificate in PEM; it must have a line BEGIN CERTIFICATE")]
    Certificate,
    #[error("the key is not a private key in PEM; it must have a line BEGIN PRIVATE KEY, and no passphrase")]
    Key,
    #[error("the key is of a kind that is not supported; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")]
    KeyKind,
    #[error("the key is not that of the first certificate; give its own key, and put the host's certificate first")]
    Mismatch,
    #[error(
        "the certificate is for {names} and not for {host}; get one that has this host among its alternative names"
    )]
    OtherHost { host: String, names: String },
    #[error("the certificate expired at {0}; renew it")]
    Expired(Timestamp),
    #[error("the certificate is not valid before {0}; wait, or check this host's clock")]
    NotYetValid(Timestamp),
}

/// This type has no `Debug`, so that no message can print the key.
pub struct Pair {
    /// The key and then the chain, as the proxy reads them.
    pub pem: String,
    pub leaf: CertificateDer<'static>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Pair {
    /// Reads a pair that is good for `host` at `now` from its two secrets.
    pub async fn read(
        secrets: &dyn Secrets,
        [certificate, key]: [&SecretRef; 2],
        host: &str,
        now: Timestamp,
    ) -> Result<Pair, String> {
        let fetched = FetchedSecrets::all(secrets, vec![certificate, key]).await.map_err(|error| error.to_string())?;
        let text = |reference| fetched.text(reference).map_err(|error| error.to_string());
        Pair::parse(&text(certificate)?, &text(key)?, host)
            .and_then(|pair| pair.check_dates(now).map(|()| pair))
            .map_err(|error| format!("the secrets {certificate} and {key} cannot be used, as {error}"))
    }

    /// Takes the certificates from `chain` and the first key from `key`, so one text may serve as both.
    pub fn parse(chain: &str, key: &str, host: &str) -> Result<Pair, PairError> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let chain = chain.map_err(|_| PairError::Certificate)?;
        let leaf = chain.first().ok_or(PairError::Certificate)?.clone();
        let (_, fields) = x509_parser::parse_x509_certificate(&leaf).map_err(|_| PairError::Certificate)?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| PairError::Key)?;

        let mut pem = match &key {
            PrivateKeyDer::Pkcs1(_) => pem_section("RSA PRIVATE KEY", key.secret_der()),
            PrivateKeyDer::Sec1(_) => pem_section("EC PRIVATE KEY", key.secret_der()),
            _ => pem_section("PRIVATE KEY", key.secret_der()),
        };
        pem.extend(chain.iter().map(|certificate| pem_section("CERTIFICATE", certificate)));

        let parsed = ParsedCertificate::try_from(&leaf).map_err(|_| PairError::Certificate)?;
        let signer = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| PairError::KeyKind)?;
        CertifiedKey::new(chain, signer).keys_match().map_err(|_| PairError::Mismatch)?;
        if !ServerName::try_from(host).is_ok_and(|name| verify_server_name(&parsed, &name).is_ok()) {
            return Err(PairError::OtherHost { host: host.to_owned(), names: alternative_names(&fields) });
        }
        let (not_before, not_after) = (timestamp(fields.validity().not_before), timestamp(fields.validity().not_after));
        Ok(Pair { pem, leaf, not_before, not_after })
    }

    pub fn check_dates(&self, now: Timestamp) -> Result<(), PairError> {
        if now > self.not_after {
            Err(PairError::Expired(self.not_after))
        } else if now < self.not_before {
            Err(PairError::NotYetValid(self.not_before))
        } else {
            Ok(())
        }
    }
}

fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_unix_time(time.timestamp())
}

fn pem_section(label: &str, der: &[u8]) -> String {
    // 48 bytes make a line of 64 characters.
    let lines: String = der.chunks(48).map(|chunk| STANDARD.encode(chunk) + "\n").collect();
    format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
}

fn alternative_names(certificate: &X509Certificate<'_>) -> String {
    let names = dns_names(certificate);
    if names.is_empty() { "no host".to_owned() } else { listed(names) }
}
