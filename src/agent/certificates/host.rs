//! What the task of a host does whatever its source is: it installs a certificate, publishes its status, and waits.

use std::time::Duration;

use tokio::sync::watch;

use super::files::Files;
use crate::base::clock::Timestamp;
use crate::model::{CertificateSource, CertificateStatus};
use crate::ports::secrets::Pair;
use crate::server::v1::Certificates;
use crate::spec::Tls;

/// The wall clock can jump, so no task sleeps for longer than this before it reads that clock again.
const SLEEP_MAX: Duration = Duration::from_secs(600);

pub struct Host {
    pub name: String,
    pub files: Files,
    source: CertificateSource,
    statuses: Certificates,
    applies: watch::Receiver<()>,
    logged_error: Option<String>,
}

impl Host {
    pub fn new(name: String, tls: &Tls, files: Files, statuses: Certificates) -> Host {
        Host { name, files, source: tls.into(), applies: statuses.applies(), statuses, logged_error: None }
    }

    /// Gives the certificate to the proxy, unless the proxy has it already.
    pub async fn install(&self, pair: &Pair) -> Result<(), String> {
        if self.files.write(self.files.served(&self.name), pair.pem.clone()).await? {
            tracing::info!("{} has a new certificate, which expires at {}", self.name, pair.not_after);
        }
        Ok(())
    }

    /// Publishes the status of the certificate that the proxy has, and logs an error that is new.
    pub async fn publish(&mut self, error: Option<String>, next_attempt: Option<Timestamp>) {
        if let Some(message) = &error
            && error != self.logged_error
        {
            tracing::warn!("cannot get a certificate for {}: {}", self.name, message.escape_debug());
        }
        self.logged_error.clone_from(&error);
        self.publish_quietly(error, next_attempt).await;
    }

    pub async fn publish_quietly(&self, error: Option<String>, next_attempt: Option<Timestamp>) {
        let served = self.files.read_pair(self.files.served(&self.name), &self.name).await;
        let expires = served.map(|pair| pair.not_after);
        let host = self.name.clone();
        self.statuses.set(CertificateStatus { host, source: self.source, expires, error, next_attempt });
    }

    /// Waits for `period` at most, and returns whether an `apply` ended the wait.
    pub async fn wait(&mut self, period: Duration) -> bool {
        tokio::time::timeout(period.min(SLEEP_MAX), self.applies.changed()).await.is_ok()
    }
}
