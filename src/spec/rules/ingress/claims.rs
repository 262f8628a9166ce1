//! The rules that keep two ports or routes, of one service or of two, from claiming the same thing.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::spec::ingress::host_port;
use crate::spec::resources::ExclusiveResource;
use crate::spec::{Name, Problem, Tls, Workload};

/// What the services that have been seen so far claim. A service keeps its claims while it has no task.
#[derive(Default)]
pub struct Claims<'a> {
    /// The service that has each `listen` address.
    listeners: BTreeMap<ExclusiveResource, &'a Name>,
    /// The service that has each host and path. A path is kept as its decoded segments, as the proxy compares it.
    routes: BTreeMap<(String, Vec<Vec<u8>>), &'a Name>,
    /// The `tls` of each host's first route, with that route's service.
    hosts: BTreeMap<String, (Option<Tls>, &'a Name)>,
}

impl<'a> Claims<'a> {
    /// Records what the workload claims, and returns a problem for each claim that clashes with an earlier one.
    pub fn add(&mut self, name: &'a Name, workload: &Workload) -> Vec<Problem> {
        let owner = |other: &Name| if other == name { "this service".to_owned() } else { format!("service {other}") };
        let mut problems = Vec::new();
        for (port_name, port) in workload.ports() {
            let Some(address) = port.listen else { continue };
            let listener = ExclusiveResource::Port(host_port(address));
            if let Some(holder) = listener.holder_in(&self.listeners) {
                let message = format!("{} listens on {listener} already; change one of them", owner(holder));
                problems.push(Problem::new(format!("ports.{port_name}.listen"), message));
            }
            self.listeners.entry(listener).or_insert(name);
        }
        for (index, route) in workload.routes().iter().enumerate() {
            let (host, path) = (&route.host, &route.path);
            let (tls, first) = self.hosts.entry(host.clone()).or_insert_with(|| (route.tls.clone(), name));
            let segments = path.split('/').map(|segment| percent_decode_str(segment).collect()).collect();
            if let Some(holder) = self.routes.insert((host.clone(), segments), name) {
                let message =
                    format!("{} has a route for {host}{path} already; change the host or the path", owner(holder));
                problems.push(Problem::new(format!("routes[{index}]"), message));
            } else if *tls != route.tls {
                let message = format!(
                    "{} has a route for {host} with a different tls, and a host has one certificate; give all its \
                     routes the same tls",
                    owner(first)
                );
                problems.push(Problem::new(format!("routes[{index}].tls"), message));
            }
        }
        problems
    }
}
