//! A fleet's private certificate authorities. It has one for its hosts and one for its etcd, so that a host which is no
//! manager cannot reach etcd.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use serde::{Deserialize, Serialize};

/// A host sends its public key without naming its kind, so every key is of this one.
static ALGORITHM: &SignatureAlgorithm = &PKCS_ECDSA_P256_SHA256;

const DAY: Duration = Duration::from_secs(86_400);

/// This type has no `Debug`, so that no message can print its key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    name: String,
    key: String,
    pub certificate: String,
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        ALGORITHM
    }
}

/// Returns a private key in PEM.
pub fn new_key() -> Result<String, rcgen::Error> {
    Ok(KeyPair::generate_for(ALGORITHM)?.serialize_pem())
}

pub fn public_key_of(key: &str) -> Result<Vec<u8>, rcgen::Error> {
    Ok(KeyPair::from_pem(key)?.public_key_raw().to_vec())
}

impl Authority {
    /// A host's certificate lasts for this long, so one that has been offline for months can still renew it.
    pub const CERTIFICATE_LIFE: Duration = DAY.saturating_mul(365);

    pub fn new(name: String) -> Result<Authority, rcgen::Error> {
        let key = KeyPair::generate_for(ALGORITHM)?;
        Ok(Authority { certificate: Authority::params(&name).self_signed(&key)?.pem(), key: key.serialize_pem(), name })
    }

    fn params(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params
    }

    /// Returns a certificate for a client and a server with these names and addresses, followed by the authority's own.
    pub fn issue(&self, public_key: &[u8], names: Vec<String>) -> Result<String, rcgen::Error> {
        let subject = names.first().cloned().unwrap_or_default();
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, subject);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        // The hosts' clocks may differ.
        (params.not_before, params.not_after) = (now - DAY, now + Authority::CERTIFICATE_LIFE);
        let issuer = Issuer::new(Authority::params(&self.name), KeyPair::from_pem(&self.key)?);
        Ok(params.signed_by(&PublicKey(public_key), &issuer)?.pem() + &self.certificate)
    }
}
