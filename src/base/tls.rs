//! What all TLS here shares: the cryptography, the parsing of a certificate with its key, and mutual TLS.

use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, CommonState, ConfigBuilder, RootCertStore, ServerConfig};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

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

/// Both sides of TLS between parties that have their certificates from one private authority.
#[derive(Clone)]
pub struct Mutual {
    pub client: Arc<ClientConfig>,
    /// This also accepts a client without a certificate, so the server must look at [`peer_names`].
    pub server: Arc<ServerConfig>,
}

impl Mutual {
    /// `pem` has a key, its certificate, and last the certificate of the authority.
    pub fn new(pem: &[u8]) -> Result<Mutual, String> {
        let own = Arc::new(SingleCertAndKey::from(parse(pem)?));
        let provider = Arc::new(provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(authority_in(pem)?), provider.clone());
        let verifier = verifier.allow_unauthenticated().build().map_err(|error| error.to_string())?;
        let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let server = server.map_err(|error| error.to_string())?.with_client_cert_verifier(verifier);
        Ok(Mutual {
            client: Arc::new(trusting(pem)?.with_client_cert_resolver(own.clone())),
            server: Arc::new(server.with_cert_resolver(own)),
        })
    }
}

/// Begins the settings of a client that trusts only the last certificate in `pem`.
pub fn trusting(pem: &[u8]) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    Ok(builder.map_err(|error| error.to_string())?.with_root_certificates(authority_in(pem)?))
}

fn authority_in(pem: &[u8]) -> Result<RootCertStore, &'static str> {
    let mut roots = RootCertStore::empty();
    let last = CertificateDer::pem_slice_iter(pem).flatten().last();
    last.and_then(|last| roots.add(last).ok()).ok_or("it has no authority's certificate in PEM form")?;
    Ok(roots)
}

/// The DNS names in the certificate that the other side of a connection has proved to be its own.
pub fn peer_names(connection: &CommonState) -> Vec<String> {
    let first = connection.peer_certificates().and_then(<[_]>::first);
    let Some(Ok((_, certificate))) = first.map(|der| x509_parser::parse_x509_certificate(der)) else {
        return Vec::new();
    };
    dns_names(&certificate)
}

/// The DNS names among a certificate's alternative names.
pub fn dns_names(certificate: &X509Certificate<'_>) -> Vec<String> {
    let names =
        certificate.subject_alternative_name().ok().flatten().into_iter().flat_map(|it| &it.value.general_names);
    names
        .filter_map(|name| if let GeneralName::DNSName(name) = name { Some((*name).to_owned()) } else { None })
        .collect()
}

/// Whether a URL's host is this machine, so that what is sent to it needs no TLS.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|it: std::net::IpAddr| it.is_loopback())
}
