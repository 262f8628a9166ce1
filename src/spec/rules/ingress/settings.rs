//! The rules for ports and routes that depend on the agent's configuration.

use std::net::SocketAddr;

use crate::spec::ingress::host_port;
use crate::spec::{AcmeConfig, IngressConfig, Name, Port, Problem, Tls, Workload};

impl AcmeConfig {
    /// Objects to each route with `tls: acme` unless the user has accepted the authority's terms.
    pub fn check(&self, workload: &Workload) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, route) in workload.routes().iter().enumerate() {
            if route.tls == Some(Tls::Acme) && !self.accepts_terms {
                problems.push(Problem::new(format!("routes[{index}].tls"), self.terms_error()));
            }
        }
        problems
    }

    /// Says how to accept the authority's terms.
    pub fn terms_error(&self) -> String {
        format!(
            "the authority at {} issues certificates only to those who accept its terms of service; set \
             acme.accept_terms = true in the agent's configuration, and restart the agent",
            self.directory()
        )
    }
}

impl IngressConfig {
    /// Returns the host ports that the proxy holds for this workload.
    pub fn host_ports(&self, workload: &Workload) -> Vec<Port> {
        let listeners = workload.ports().values().filter_map(|port| port.listen);
        let public = self.public_addresses(workload).into_iter().map(|(_, address)| address);
        listeners.chain(public).map(host_port).collect()
    }

    /// Returns the public addresses that the workload's routes need, each with the name of its setting.
    fn public_addresses(&self, workload: &Workload) -> Vec<(&'static str, SocketAddr)> {
        let mut addresses = Vec::new();
        if !workload.routes().is_empty() {
            addresses.push(("ingress.http", self.http));
        }
        if workload.routes().iter().any(|route| route.tls.is_some()) {
            addresses.push(("ingress.https", self.https));
        }
        addresses
    }

    /// Objects if a `listen` address is also a public address that some route needs. `all` is every workload that the
    /// host will have, including this one.
    pub fn check<'a>(
        &self,
        workload: &Workload,
        all: impl IntoIterator<Item = (&'a Name, &'a Workload)>,
    ) -> Vec<Problem> {
        let mut problems = Vec::new();
        if workload.ports().is_empty() {
            return problems;
        }
        for (name, other) in all {
            if let Some((port, setting)) = self.listener_in_the_way(workload, other) {
                let message =
                    format!("the routes of {name} need this port for {setting}; use a route, or another port");
                problems.push(Problem::new(format!("ports.{port}.listen"), message));
                break;
            }
            if let Some((port, setting)) = self.listener_in_the_way(other, workload) {
                let message = format!("port {port} of {name} listens where {setting} is; change one of them");
                problems.push(Problem::new("routes", message));
                break;
            }
        }
        problems
    }

    /// Finds a port of `listening` that takes an address which the routes of `routed` need, and that address's setting.
    fn listener_in_the_way<'a>(&self, listening: &'a Workload, routed: &Workload) -> Option<(&'a Name, &'static str)> {
        for (setting, public) in self.public_addresses(routed) {
            for (name, port) in listening.ports() {
                if port.listen.is_some_and(|own| host_port(own).clashes(host_port(public))) {
                    return Some((name, setting));
                }
            }
        }
        None
    }
}
