//! The status of the certificate of a host whose routes have `tls`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::base::clock::Timestamp;
use crate::spec::Tls;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    pub host: String,
    pub source: CertificateSource,
    /// When the certificate that the proxy has expires. This is absent while the proxy has none.
    pub expires: Option<Timestamp>,
    /// Why the last attempt to get or to renew the certificate failed.
    pub error: Option<String>,
    /// When the secrets are next read, or a certificate is next ordered. This is absent while an attempt is under way,
    /// or while something other than time holds it up.
    pub next_attempt: Option<Timestamp>,
}

impl CertificateStatus {
    /// Whether the host has no certificate that a client would accept.
    pub fn is_missing(&self, now: Timestamp) -> bool {
        self.expires.is_none_or(|expires| expires <= now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CertificateSource {
    Acme,
    Secrets,
}

impl From<&Tls> for CertificateSource {
    fn from(tls: &Tls) -> CertificateSource {
        match tls {
            Tls::Acme => CertificateSource::Acme,
            Tls::Secrets { .. } => CertificateSource::Secrets,
        }
    }
}
