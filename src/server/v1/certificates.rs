//! What the API says about certificates. The engine knows nothing of them, so they are added to its answers here.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;

use super::Api;
use crate::base::clock::{Clock, Roughly, SystemClock, Timestamp};
use crate::model::api_v1::{ApiError, ExplanationResponse, RoutesResponse};
use crate::model::{CertificateStatus, WaitCode};
use crate::spec::Name;

/// What the servers share with the agent's keeper of certificates.
#[derive(Clone, Default)]
pub struct Certificates {
    statuses: watch::Sender<BTreeMap<String, CertificateStatus>>,
    applies: watch::Sender<()>,
}

impl Certificates {
    pub fn all(&self) -> Vec<CertificateStatus> {
        self.statuses.borrow().values().cloned().collect()
    }

    pub fn set(&self, status: CertificateStatus) {
        self.statuses.send_modify(|statuses| drop(statuses.insert(status.host.clone(), status)));
    }

    pub fn remove(&self, host: &str) {
        self.statuses.send_modify(|statuses| drop(statuses.remove(host)));
    }

    /// Tells the keeper that a user has applied something, so that it reads its secrets again. An `apply` that changes
    /// no definition does not show in a snapshot.
    pub fn note_apply(&self) {
        self.applies.send_replace(());
    }

    pub fn applies(&self) -> watch::Receiver<()> {
        self.applies.subscribe()
    }
}

impl Api {
    pub(super) async fn routes(&self) -> Result<RoutesResponse, ApiError> {
        let ports = self.engine.ports().await?;
        let known = self.certificates.statuses.borrow().clone();
        let mut certificates = BTreeMap::new();
        for route in ports.iter().flat_map(|port| &port.routes) {
            let (host, Some(tls)) = (route.host.clone(), &route.tls) else { continue };
            // The keeper may not have seen a new route yet.
            let unseen = CertificateStatus { host, source: tls.into(), expires: None, error: None, next_attempt: None };
            certificates.insert(&route.host, known.get(&route.host).cloned().unwrap_or(unseen));
        }
        let certificates = certificates.into_values().collect();
        Ok(RoutesResponse { ports, certificates })
    }

    /// Explains each certificate that is missing or cannot be renewed, for the target's services or else for all.
    pub(super) async fn why_certificates(&self, target: Option<String>) -> Result<Vec<ExplanationResponse>, ApiError> {
        let snapshot = self.engine.snapshot();
        // Without a target, a drained host explains only its drain.
        if target.is_none() && snapshot.host.drain.is_some() {
            return Ok(Vec::new());
        }
        let RoutesResponse { ports, certificates } = self.routes().await?;
        if certificates.is_empty() {
            return Ok(Vec::new());
        }
        let selected = match target {
            // A target such as a volume selects no workload.
            Some(target) => Some(self.engine.resolve(target).await.map(|it| it.workloads).unwrap_or_default()),
            None => None,
        };
        let now = SystemClock.now().wall;
        let mut explanations = Vec::new();
        for service in &snapshot.host.workloads {
            if selected.as_ref().is_some_and(|names| !names.contains(&service.name)) {
                continue;
            }
            let own = ports.iter().filter(|port| port.stack == service.stack && port.service == service.name.local());
            let hosts: BTreeSet<_> = own.flat_map(|port| &port.routes).map(|route| &route.host).collect();
            for certificate in certificates.iter().filter(|certificate| hosts.contains(&certificate.host)) {
                explanations.extend(explain(&service.name, certificate, now));
            }
        }
        Ok(explanations)
    }
}

fn explain(service: &Name, certificate: &CertificateStatus, now: Timestamp) -> Option<ExplanationResponse> {
    let CertificateStatus { host, expires, error, next_attempt, .. } = certificate;
    let mut message = match *expires {
        None => format!("{service} has no certificate for {host} yet, and so answers 503 there"),
        Some(time) if time <= now => format!("{service} has a certificate for {host} that expired at {time}"),
        Some(time) if error.is_some() => {
            format!("{service} cannot renew its certificate for {host}, good until {time}")
        }
        Some(_) => return None,
    };
    if let Some(error) = error {
        message += &format!(": {error}");
        if let Some(time) = next_attempt.filter(|time| *time > now) {
            message += &format!("; the next attempt is in {}", Roughly(time.since(now)));
        }
    }
    let chain = vec![service.to_string(), format!("certificate {host}")];
    Some(ExplanationResponse { chain, message, last_lines: Vec::new(), code: Some(WaitCode::Certificate) })
}
