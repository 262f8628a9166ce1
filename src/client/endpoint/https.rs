//! Connects to an agent's network listener, and checks its certificate before the token is sent.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::HeaderValue;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::Connection;
use crate::base::tls::{is_loopback, provider};
use crate::client::error::{ClientError, Result};
use crate::model::api_v1::token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// After this long in silence, the kernel checks that the host is still there.
const KEEPALIVE_TIME: Duration = Duration::from_secs(30);

pub struct Listener {
    url: Url,
    name: ServerName<'static>,
    /// This is absent for `http://`.
    tls: Option<TlsConnector>,
    pub authorization: HeaderValue,
}

impl Listener {
    pub fn new(url: Url, token: Option<&str>) -> Result<Listener, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        if url.scheme() == "http" && !is_loopback(&host) {
            return Err(
                "http:// would send the token in the clear, so it is only for loopback; write https://".to_owned()
            );
        }
        if !url.username().is_empty() {
            return Err("it may have no user; leave that out, and put the token in LONGSHORE_TOKEN".to_owned());
        }
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        let token =
            token.ok_or("set LONGSHORE_TOKEN to a token that `longshore token create` has printed on that host")?;
        let pin = token::pin_in(token).ok_or("LONGSHORE_TOKEN is no token, which begins with lsh_; copy all of it")?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}")).map_err(|error| error.to_string())?;
        authorization.set_sensitive(true);
        Ok(Listener {
            name: ServerName::try_from(host).map_err(|_| "its host is neither a name nor an address")?,
            tls: (url.scheme() == "https").then(|| connector(pin)).transpose().map_err(|error| error.to_string())?,
            url,
            authorization,
        })
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    /// The path under which a proxy serves the agent, if any.
    pub fn base_path(&self) -> &str {
        self.url.path().trim_end_matches('/')
    }

    pub async fn connect(&self) -> Result<Box<dyn Connection>> {
        let address = self.authority();
        let connected = timeout(CONNECT_TIMEOUT, async {
            let port = self.url.port_or_known_default().unwrap_or_default();
            let stream = TcpStream::connect((&*self.name.to_str(), port)).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
            std::io::Result::<Box<dyn Connection>>::Ok(match &self.tls {
                Some(tls) => Box::new(tls.connect(self.name.clone(), stream).await?),
                None => Box::new(stream),
            })
        });
        let error = match connected.await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(error)) => error,
            Err(_) => std::io::ErrorKind::TimedOut.into(),
        };
        Err(match error.get_ref().and_then(|cause| cause.downcast_ref::<Error>()) {
            Some(Error::InvalidMessage(_)) => ClientError::Unusable(format!(
                "{address} has no TLS, as a listener on loopback has none; write http://"
            )),
            Some(why) => ClientError::Unusable(format!(
                "the certificate of {address} is not trusted ({why}), so the token was not sent; use a token from that \
                 very host, or name its authority's certificate in SSL_CERT_FILE"
            )),
            None => ClientError::Unreachable(format!(
                "cannot reach {address} ({error}); check that its agent runs, and has api.listen set"
            )),
        })
    }
}

fn connector(pin: &str) -> Result<TlsConnector, Error> {
    let provider = Arc::new(provider());
    let verifier = PinOrAuthority { pin: pin.to_lowercase(), provider: provider.clone(), system: OnceLock::new() };
    let config = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(config.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()).into())
}

/// Trusts the key that the token pins under any name, and otherwise what the system's authorities vouch for.
#[derive(Debug)]
struct PinOrAuthority {
    pin: String,
    provider: Arc<CryptoProvider>,
    /// The system's authorities are read only if they are needed.
    system: OnceLock<Result<Verifier, Error>>,
}

impl ServerCertVerifier for PinOrAuthority {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if token::pin_of(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()) == self.pin {
            return Ok(ServerCertVerified::assertion());
        }
        let system = self.system.get_or_init(|| Verifier::new(self.provider.clone()));
        system.as_ref().map_err(Clone::clone)?.verify_server_cert(certificate, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
