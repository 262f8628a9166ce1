//! Keeps a certificate in the ingress folder for each host whose routes have `tls`. The proxy notices the files.
//!
//! This file follows the routes, and runs one task for each host, so that a slow source holds up no other host. That
//! task is [`from_secrets`] or [`from_acme`], and [`plan`] makes the decisions of the latter. None of this involves the
//! engine, so a missing certificate rolls nothing back, and no key comes near the store.

mod authority;
mod challenge;
mod files;
mod from_acme;
mod from_secrets;
mod host;
mod http;

mod plan;
mod sharing;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use self::authority::Authority;
pub use self::challenge::Answerer;
use self::files::Files;
use self::host::Host;
pub use self::sharing::Sharing;
use crate::engine::EngineHandle;
use crate::model::{PortStatus, Snapshot};
use crate::ports::secrets::Secrets;
use crate::server::v1::Certificates;
use crate::spec::{Config, Name, Tls};

/// How often the files of expired certificates are looked for, if no route changes.
const SWEEP_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// The component that keeps the certificates.
pub struct Keeper {
    files: Files,
    statuses: Certificates,
    secrets: Arc<dyn Secrets>,
    authority: Arc<Authority>,
    /// Where the proxy answers the authority's challenges.
    http: SocketAddr,
    hosts: BTreeMap<String, (Tls, AbortHandle)>,
    tasks: JoinSet<()>,
}

impl Keeper {
    pub fn new(
        state_dir: &Path,
        config: &Config,
        secrets: Arc<dyn Secrets>,
        statuses: Certificates,
        fleet: Option<Arc<dyn Sharing>>,
    ) -> Keeper {
        let files = Files::new(state_dir, config.acme.directory());
        Keeper {
            authority: Arc::new(Authority::new(config.acme.clone(), files.clone(), fleet)),
            files,
            statuses,
            secrets,
            http: config.ingress.http,
            hosts: BTreeMap::new(),
            tasks: JoinSet::new(),
        }
    }

    /// Runs until the engine has gone, or a host's task has panicked.
    pub async fn run(mut self, engine: EngineHandle) {
        let mut snapshots = engine.snapshots();
        let mut applies = self.statuses.applies();
        self.files.remove_challenges().await;
        loop {
            let seen = versions(&snapshots.borrow_and_update());
            // Most hosts have no service with ports, and the engine is not asked on those.
            let ports = if seen.is_empty() { Ok(Vec::new()) } else { engine.ports().await };
            let Ok(ports) = ports else { return };
            self.keep(wanted(&ports)).await;
            tokio::select! {
                is_open = async { snapshots.wait_for(|snapshot| versions(snapshot) != seen).await.is_ok() } => {
                    if !is_open {
                        return;
                    }
                }
                Some(ended) = self.tasks.join_next() => {
                    if !ended.is_err_and(|error| error.is_cancelled()) {
                        return;
                    }
                }
                // A service that is removed and applied again between two looks can have the revision that it had.
                _ = applies.changed() => {}
                () = tokio::time::sleep(SWEEP_INTERVAL) => {}
            }
        }
    }

    /// Makes the tasks and the files those of the `wanted` hosts.
    async fn keep(&mut self, wanted: BTreeMap<String, Tls>) {
        for (host, (_, task)) in self.hosts.extract_if(.., |host, (tls, _)| wanted.get(host) != Some(tls)) {
            task.abort();
            self.statuses.remove(&host);
        }
        for (name, tls) in &wanted {
            if self.hosts.contains_key(name) {
                continue;
            }
            let host = Host::new(name.clone(), tls, self.files.clone(), self.statuses.clone());
            let task = match tls.clone() {
                Tls::Acme => {
                    self.tasks.spawn(from_acme::run(host, self.authority.clone(), self.http).in_current_span())
                }
                Tls::Secrets { certificate, key } => {
                    self.tasks.spawn(from_secrets::run(host, self.secrets.clone(), certificate, key).in_current_span())
                }
            };
            self.hosts.insert(name.clone(), (tls.clone(), task));
        }
        self.files.sweep(wanted.into_keys().collect()).await;
    }
}

/// Returns what changes in a snapshot when a route may have changed.
fn versions(snapshot: &Snapshot) -> Vec<(Name, u32, bool)> {
    let mut versions = Vec::new();
    for workload in &snapshot.host.workloads {
        if let Some(ingress) = &workload.ingress {
            versions.push((workload.name.clone(), ingress.revision, workload.rollback.is_some()));
        }
    }
    versions
}

/// Returns the hosts that need a certificate. The rules give all the routes of a host the same `tls`.
fn wanted(ports: &[PortStatus]) -> BTreeMap<String, Tls> {
    let routes = ports.iter().flat_map(|port| &port.routes);
    routes.filter_map(|route| Some((route.host.clone(), route.tls.clone()?))).collect()
}
