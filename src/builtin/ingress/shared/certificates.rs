//! The certificates of the routes' hosts, which the agent writes to the ingress folder.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::{fmt, fs, io};

use rustls::ServerConfig;

use rustls::crypto::ring::Ticketer;

use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use super::log::Log;
use crate::base::tls::{parse, provider};
use crate::model::ingress::Folder;

#[derive(Default)]
pub struct Certificates(RwLock<BTreeMap<String, Entry>>);

#[derive(Clone, Default)]
struct Entry {
    /// The inode, size and time of change of the file that was last read.
    version: Option<(u64, u64, i64, i64)>,
    key: Option<Arc<CertifiedKey>>,
}

impl Certificates {
    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(Arc::new(provider()));
        let mut config = builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), b"http/1.0".to_vec()];
        config.ticketer = Ticketer::new()?;
        Ok(TlsAcceptor::from(Arc::new(config)))
    }

    pub fn has(&self, host: &str) -> bool {
        self.entries().get(host).is_some_and(|entry| entry.key.is_some())
    }

    /// Reads the files that have changed, and forgets all other hosts. A host whose new file is bad keeps its
    /// certificate.
    pub fn refresh<'a>(&self, folder: &Folder, hosts: impl Iterator<Item = &'a str>, log: &Log) {
        let mut next = BTreeMap::new();
        for host in hosts {
            let path = folder.certificate(host);
            let mut entry = self.entries().get(host).cloned().unwrap_or_default();
            match entry.refresh(&path) {
                Ok(()) => {}
                Err(why) => log.note(format!("cannot use the certificate {}: {why}", path.display())),
            }
            next.insert(host.to_owned(), entry);
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = next;
    }

    fn entries(&self) -> RwLockReadGuard<'_, BTreeMap<String, Entry>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entry {
    fn refresh(&mut self, path: &Path) -> Result<(), String> {
        let version = match fs::metadata(path) {
            Ok(file) => Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                *self = Entry::default();
                return Ok(());
            }
            Err(error) => return Err(error.to_string()),
        };
        if version != self.version {
            let pem = fs::read(path).map_err(|error| error.to_string())?;
            self.version = version;
            self.key = Some(Arc::new(parse(&pem)?));
        }
        Ok(())
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.entries().get(hello.server_name()?.trim_end_matches('.'))?.key.clone()
    }
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries().keys()).finish()
    }
}
