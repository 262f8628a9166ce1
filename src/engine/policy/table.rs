//! Derives the table of the system daemons from the workloads and the endpoints of their runs.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::{names, system};
use crate::engine::state::{Endpoint, Index, State, TrackedRun, WorkloadRecord};
use crate::model::ingress::{AddressIndex, Backend, Hop, NameEntry, PROXY_DAEMON, RouteEntry, Table, Target, View};
use crate::model::{Kind, RunId};
use crate::spec::Name;

pub fn build(state: &State) -> Table {
    let mut table = Table { views: views(state), ..Table::default() };
    for workload in state.workloads().values().filter(|workload| !workload.is_system()) {
        add_names(state, workload, &mut table.names);
        add_backends(state, workload, &mut table);
        for port in system::host_ports(state, workload) {
            if state.runs().indexed(&Index::Reserving).any(|run| port.clashes_with_any(&run.resources.ports)) {
                table.awaited_ports.push(port);
            }
        }
    }
    let config = &state.host_info().ingress.config;
    table.http = (!table.routes.is_empty()).then_some(config.http);
    table.https = table.routes.iter().any(|route| route.has_tls).then_some(config.https);
    table.trusted_proxies.clone_from(&config.trusted_proxies);
    if let Some(fleet) = state.fleet() {
        table.peer_address = Some(fleet.proxy);
        table.removed_hosts.clone_from(&fleet.removed);
    }
    let proxies = state.runs().of_workload(&system::name(PROXY_DAEMON)).filter(|run| run.is_staying());
    table.proxies = proxies.map(|run| run.id().clone()).collect();
    table
}

fn views(state: &State) -> Vec<View> {
    let addresses = &state.host_record().addresses;
    let mut renames_by_stack = BTreeMap::new();
    let mut view = |address: &AddressIndex, stack: &Name| {
        let renames = renames_by_stack.entry(stack.clone()).or_insert_with(|| {
            let links = names::links_within(state, stack).into_iter();
            links.map(|(name, target)| (name.to_lowercase(), target.to_lowercase())).collect::<BTreeMap<_, _>>()
        });
        View { address: *address, renames: renames.clone(), own: Vec::new() }
    };
    let mut views = vec![View { address: AddressIndex::HOST_VIEW, ..View::default() }];
    views.extend(addresses.stack_resolvers.iter().map(|(stack, address)| view(address, stack)));
    for (name, address) in &addresses.service_resolvers {
        if let Some(service) = state.workload(name) {
            let own = names::leading_to(service).map(|name| name.to_lowercase()).collect();
            views.push(View { own, ..view(address, &service.stack) });
        }
    }
    views
}

/// The runs of a workload that have an endpoint.
fn endpoints<'a>(state: &'a State, workload: &WorkloadRecord) -> impl Iterator<Item = (&'a TrackedRun, &'a Endpoint)> {
    state.runs().of_workload(&workload.name).filter_map(|run| Some((run, run.endpoint()?)))
}

/// A name that leads to nothing still gets an entry, so that its look-ups do not leave the host.
fn add_names(state: &State, workload: &WorkloadRecord, entries: &mut BTreeMap<String, NameEntry>) {
    let mut own = NameEntry { address: service_address(state, workload), ..NameEntry::default() };
    let mut by_container: BTreeMap<&Name, NameEntry> = BTreeMap::new();
    for container in &workload.spec().task().containers {
        by_container.entry(&container.name).or_default();
    }
    for (run, endpoint) in endpoints(state, workload).filter(|(run, _)| run.assignment().task.has_host_names()) {
        let task = &run.assignment().task;
        for (container, address) in task.containers.iter().zip(&endpoint.addresses) {
            by_container.entry(&container.name).or_default().ready.extend(address);
        }
        let mut addresses: Vec<_> =
            task.named_containers().filter_map(|index| *endpoint.addresses.get(index)?).collect();
        addresses.dedup();
        if workload.kind() != Kind::Service || (endpoint.is_ready && !run.is_leaving()) {
            own.ready.extend(&addresses);
        }
        own.all.extend(addresses);
    }
    // An alias that a rollout drops goes on working until the last task that had it has gone.
    let of_old_tasks =
        state.runs().of_workload(&workload.name).filter(|run| run.is_live() && !workload.is_current(run));
    let dropped = of_old_tasks.flat_map(|run| run.assignment().host_names.own.iter().cloned());
    for name in names::leading_to(workload).chain(dropped) {
        for (container, entry) in &by_container {
            entries.entry(format!("{container}.{name}").to_lowercase()).or_insert_with(|| entry.clone());
        }
        entries.insert(name.to_lowercase(), own.clone());
    }
}

pub fn service_address(state: &State, workload: &WorkloadRecord) -> Option<AddressIndex> {
    let address = state.host_record().addresses.services.get(&workload.name);
    address.copied().filter(|_| !workload.spec().ports().is_empty())
}

fn add_backends(state: &State, service: &WorkloadRecord, table: &mut Table) {
    let Some(address) = service_address(state, service) else { return };
    let peers = state.fleet().and_then(|fleet| fleet.peers.get(&service.name));
    let expects_tasks = (service.count() > 0 || peers.is_some()) && !service.is_stopped() && !state.is_draining();
    // Another service may have taken over the host ports and the routes of one that is being removed.
    let is_staying = !service.is_being_removed();
    for (name, port) in service.spec().ports() {
        let mut targets = Vec::new();
        for (run, endpoint) in endpoints(state, service).filter(|(run, it)| it.is_ready && !run.is_leaving()) {
            targets.extend(endpoint.ports.get(name).map(|target| Target {
                run: run.id().clone(),
                address: target.address,
                protocol: target.protocol,
                check: target.check.clone(),
                is_confirmed: endpoint.is_confirmed,
                hop: None,
            }));
        }
        for (address, hop) in peers.into_iter().flatten().cartesian_product([Hop::First, Hop::Second]) {
            let run = RunId { task: address.to_string().as_str().into(), attempt: 0 };
            targets.push(Target {
                run,
                address: *address,
                protocol: port.protocol,
                check: None,
                is_confirmed: true,
                hop: Some(hop),
            });
        }
        table.backends.push(Backend {
            service: service.name.clone(),
            port_name: name.clone(),
            address,
            port: port.port,
            listen: port.listen.filter(|_| is_staying),
            protocol: port.protocol,
            hold: if expects_tasks { port.hold() } else { Duration::ZERO },
            idle_timeout: port.idle_timeout(),
            request_timeout: port.request_timeout,
            targets,
        });
    }
    table.routes.extend(service.spec().routes().iter().filter(|_| is_staying).map(|route| RouteEntry {
        host: route.host.clone(),
        path: route.path.clone(),
        service: service.name.clone(),
        port_name: route.port.clone(),
        has_tls: route.tls.is_some(),
    }));
}
