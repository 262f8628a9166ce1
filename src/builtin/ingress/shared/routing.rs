//! A table in the form in which requests look things up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::BackendKey;
use super::paths;
use super::target::LiveTarget;
use crate::builtin::sockets::Endpoint;
use crate::model::HostId;
use crate::model::ingress::{Backend, Table, Target};

/// What the connections to a listener are for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entrance {
    Http,
    Https,
    Backend(BackendKey),
    /// The proxies of the other hosts in a fleet.
    Peers,
}

impl Entrance {
    /// Returns whether a connection to this entrance may come from outside the host.
    pub fn is_public(&self, endpoint: Endpoint) -> bool {
        match (self, endpoint) {
            (Entrance::Http | Entrance::Https | Entrance::Peers, _) => true,
            (Entrance::Backend(_), Endpoint::Host(address)) => !address.ip().is_loopback(),
            (Entrance::Backend(_), Endpoint::Service { .. }) => false,
        }
    }
}

pub struct LiveBackend {
    pub spec: Backend,
    pub targets: Vec<Arc<LiveTarget>>,
}

impl LiveBackend {
    pub fn key(&self) -> BackendKey {
        (self.spec.service.clone(), self.spec.port_name.clone())
    }
}

pub struct Route {
    prefix: Vec<u8>,
    /// The position in [`Routing::backends`], unless the table lacks the route's backend.
    pub backend: Option<usize>,
    pub has_tls: bool,
}

#[derive(Default)]
pub struct Routing {
    pub backends: Vec<Arc<LiveBackend>>,
    pub entrances: BTreeMap<Endpoint, Entrance>,
    pub https_port: Option<u16>,
    pub removed_hosts: BTreeSet<HostId>,
    positions: BTreeMap<BackendKey, usize>,
    /// The routes of each host, with the longest path first.
    hosts: BTreeMap<String, Vec<Route>>,
    trusted_proxies: Vec<IpNet>,
}

impl Routing {
    pub fn new(table: &Table, mut live_target: impl FnMut(&BackendKey, &Target) -> Arc<LiveTarget>) -> Routing {
        let mut routing = Routing {
            https_port: table.https.map(|address| address.port()),
            trusted_proxies: table.trusted_proxies.clone(),
            removed_hosts: table.removed_hosts.clone(),
            ..Routing::default()
        };
        for backend in &table.backends {
            let key = (backend.service.clone(), backend.port_name.clone());
            let targets = backend.targets.iter().map(|target| live_target(&key, target)).collect();
            for endpoint in Endpoint::of_backend(backend) {
                routing.entrances.insert(endpoint, Entrance::Backend(key.clone()));
            }
            routing.positions.insert(key, routing.backends.len());
            routing.backends.push(Arc::new(LiveBackend { spec: backend.clone(), targets }));
        }
        routing.entrances.extend(table.http.map(|address| (Endpoint::Host(address), Entrance::Http)));
        routing.entrances.extend(table.https.map(|address| (Endpoint::Host(address), Entrance::Https)));
        routing.entrances.extend(table.peer_address.map(|address| (Endpoint::Host(address), Entrance::Peers)));
        for entry in &table.routes {
            let backend = routing.position(&(entry.service.clone(), entry.port_name.clone()));
            let route = Route { prefix: paths::prefix(&entry.path), backend, has_tls: entry.has_tls };
            routing.hosts.entry(entry.host.clone()).or_default().push(route);
        }
        for routes in routing.hosts.values_mut() {
            routes.sort_by_key(|route| Reverse(route.prefix.len()));
        }
        routing
    }

    pub fn position(&self, key: &BackendKey) -> Option<usize> {
        self.positions.get(key).copied()
    }

    pub fn backend(&self, key: &BackendKey) -> Option<&LiveBackend> {
        Some(&self.backends[self.position(key)?])
    }

    /// Finds the route for a host in lower case and a path in normal form.
    pub fn route(&self, host: &str, path: &[u8]) -> Option<&Route> {
        self.hosts.get(host)?.iter().find(|route| paths::is_under(path, &route.prefix))
    }

    /// Returns the first host that has a route to a backend.
    pub fn host_of(&self, key: &BackendKey) -> Option<&str> {
        let position = Some(self.position(key)?);
        let (host, _) = self.hosts.iter().find(|(_, routes)| routes.iter().any(|route| route.backend == position))?;
        Some(host)
    }

    pub fn tls_hosts(&self) -> impl Iterator<Item = &str> {
        let with_tls = self.hosts.iter().filter(|(_, routes)| routes.iter().any(|route| route.has_tls));
        with_tls.map(|(host, _)| host.as_str())
    }

    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer))
    }
}
