//! The certificate of a listener. Its files are read for each connection, so a renewal needs no restart.

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::base::tls::{parse, provider};

struct Files {
    paths: [PathBuf; 2],
    /// The content that was last parsed, and the last pair that was good. A renewal replaces one file after the other.
    latest: Mutex<(Vec<u8>, Arc<CertifiedKey>)>,
}

/// Fails unless the files hold a certificate and its key now.
pub fn acceptor(certificate: PathBuf, key: PathBuf) -> Result<TlsAcceptor, String> {
    let paths = [certificate, key];
    let pem = read(&paths)?;
    let pair = parse(&pem).map_err(|why| format!("{:?} with {:?} cannot be used, as {why}", paths[0], paths[1]))?;
    let files = Arc::new(Files { paths, latest: Mutex::new((pem, Arc::new(pair))) });
    let builder = ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
    let config = builder.map_err(|error| error.to_string())?.with_no_client_auth().with_cert_resolver(files);
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn read([certificate, key]: &[PathBuf; 2]) -> Result<Vec<u8>, String> {
    let read = |path| fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"));
    // One file may serve as both.
    let key = if key == certificate { Vec::new() } else { read(key)? };
    Ok([read(certificate)?, key].join(&b'\n'))
}

impl ResolvesServerCert for Files {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (known, pair) = &mut *self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(pem) = read(&self.paths)
            && pem != *known
        {
            match parse(&pem) {
                Ok(renewed) => *pair = Arc::new(renewed),
                Err(why) => tracing::warn!("the last certificate stays in use for {:?}, as {why}", self.paths[0]),
            }
            *known = pem;
        }
        Some(pair.clone())
    }
}

impl std::fmt::Debug for Files {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.paths.fmt(f)
    }
}
