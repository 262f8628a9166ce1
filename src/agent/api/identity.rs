//! The key and the certificate with which the API's listener has TLS unless the user gives it others.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::PathBuf;

use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData};

use crate::adapters::linux::StateDir;
use crate::base::os;
use crate::model::api_v1::token;

const KEY_FILE: &str = "api.key";
const CERTIFICATE_FILE: &str = "api.crt";

/// The key is made once and never replaced, because every token pins it.
fn key(dir: &StateDir) -> io::Result<KeyPair> {
    let path = dir.path().join(KEY_FILE);
    match fs::read_to_string(&path) {
        Ok(pem) => KeyPair::from_pem(&pem)
            .map_err(|_| io::Error::other(format!("{path:?} holds no key; remove it, and create the tokens again"))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let key = KeyPair::generate().map_err(io::Error::other)?;
            dir.save(KEY_FILE, &key.serialize_pem())?;
            Ok(key)
        }
        Err(error) => Err(error),
    }
}

pub fn pin(dir: &StateDir) -> io::Result<String> {
    Ok(token::pin_of(&key(dir)?.subject_public_key_info()))
}

/// Returns the paths of the certificate and of its key. The certificate is kept, because users tell their browsers to
/// trust that very one.
pub fn files(dir: &StateDir, address: SocketAddr) -> io::Result<(PathBuf, PathBuf)> {
    let paths = (dir.path().join(CERTIFICATE_FILE), dir.path().join(KEY_FILE));
    if !paths.0.try_exists()? || !paths.1.try_exists()? {
        let hostname = os::hostname();
        let mut names = vec![hostname.clone(), "localhost".to_owned(), "127.0.0.1".to_owned()];
        names.extend(Some(address.ip()).filter(|address| !address.is_unspecified()).map(|address| address.to_string()));
        names.retain(|name| name.is_ascii());
        let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
        params.distinguished_name.push(DnType::CommonName, format!("Longshore on {hostname}"));
        dir.save(CERTIFICATE_FILE, &params.self_signed(&key(dir)?).map_err(io::Error::other)?.pem())?;
    }
    Ok(paths)
}
