//! When a task has joined its service's name and ports, and when one that leaves has finished its requests.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::system;
use crate::base::clock::Moment;
use crate::engine::state::{Endpoint, EndpointPort, IngressWait, State, TrackedRun, WorkloadRecord};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON, Report};
use crate::model::{PortProblem, Stage};
use crate::spec::{Name, NetworkMode, ServicePort};

/// The endpoint that a run should have by its latest report, before anything is confirmed.
pub fn observed(workload: &WorkloadRecord, run: &TrackedRun) -> Option<Endpoint> {
    let earlier = run.endpoint();
    if run.has_exited() || (run.report.stage >= Stage::Stopping && !run.report.status_unknown) {
        return None;
    }
    // A container that cannot be seen counts as neither dead nor healthy, so it keeps its place.
    if run.is_leaving() || run.report.status_unknown {
        return earlier.cloned();
    }
    let addresses: Vec<_> = run.report.containers.iter().map(|container| container.address).collect();
    let is_ready = run.report.ready;
    if earlier.is_none() && !is_ready && addresses.iter().all(Option::is_none) {
        return None;
    }
    let is_unmoved = earlier.filter(|earlier| earlier.addresses == addresses);
    let mut ports = BTreeMap::new();
    if let Some(earlier) = is_unmoved.filter(|_| !workload.is_current(run)) {
        ports.clone_from(&earlier.ports);
    }
    for (name, port) in workload.spec().ports() {
        if !ports.contains_key(name) {
            ports.extend(endpoint_port(run, &addresses, port).map(|target| (name.clone(), target)));
        }
    }
    Some(Endpoint {
        is_confirmed: is_ready && is_unmoved.is_some_and(|earlier| earlier.is_confirmed),
        has_been_ready: is_ready || earlier.is_some_and(|earlier| earlier.has_been_ready),
        addresses,
        is_ready,
        ports,
    })
}

/// A port leads to the container that it names, or else to the one that maps it, or else to the first that has the
/// service's name.
fn endpoint_port(run: &TrackedRun, addresses: &[Option<IpAddr>], port: &ServicePort) -> Option<EndpointPort> {
    let task = &run.assignment().task;
    let number = port.container_port();
    let address = if task.network_mode == NetworkMode::Host {
        Ipv4Addr::LOCALHOST.into()
    } else {
        let named = port.container.as_ref().and_then(|container| task.position(container));
        let mut containers = task.containers.iter();
        let mapping = containers.position(|it| it.port_mappings.iter().any(|each| each.ports().contains(&number)));
        (*addresses.get(named.or(mapping).or(task.named_containers().next())?)?)?
    };
    Some(EndpointPort {
        address: SocketAddr::new(address, number),
        protocol: port.protocol,
        check: port.check.clone(),
        drain_timeout: port.drain_timeout(),
    })
}

/// Whether the daemon's table has the run as it now is.
fn is_up_to_date(report: &Report, run: &TrackedRun) -> bool {
    run.listed_in.is_some_and(|number| report.table >= number)
}

/// What a run that is ready still waits for before it counts as serving.
pub fn wait_to_join(state: &State, workload: &WorkloadRecord, run: &TrackedRun) -> Option<IngressWait> {
    if run.is_system() {
        return state.daemon_report(run.id()).is_none().then_some(IngressWait::FirstReport);
    }
    if !system::report_of(state, NETWORK_DAEMON).is_some_and(|report| is_up_to_date(report, run)) {
        return Some(IngressWait::Table(NETWORK_DAEMON));
    }
    for port in workload.spec().ports().keys().filter(|port| run.endpoint_port(port).is_some()) {
        let report = system::report_of(state, PROXY_DAEMON).filter(|report| is_up_to_date(report, run));
        match report.and_then(|report| check_failure(report, run, port)) {
            Some(None) => {}
            Some(Some(failure)) => return Some(IngressWait::Check { port: port.clone(), failure: failure.to_owned() }),
            None => return Some(IngressWait::Table(PROXY_DAEMON)),
        }
    }
    None
}

/// The proxy's verdict on a target if it has one, which is why the target fails, if it does.
pub fn check_failure<'a>(report: &'a Report, run: &TrackedRun, port: &Name) -> Option<Option<&'a str>> {
    let check = report.checks.iter().find(|check| check.run == *run.id() && check.port_name == *port)?;
    Some(check.failure.as_deref())
}

/// What a run that has been told to stop still waits for before it is signalled.
pub fn wait_to_leave(state: &State, run: &TrackedRun, endpoint: &Endpoint) -> Option<IngressWait> {
    let mut open = 0;
    for (_, report) in system::running(state, PROXY_DAEMON).filter(|_| !endpoint.ports.is_empty()) {
        let Some(report) = report.filter(|report| is_up_to_date(report, run)) else {
            return Some(IngressWait::Removal(PROXY_DAEMON));
        };
        open += report.open.iter().filter(|(target, _)| target == run.id()).map(|(_, count)| count).sum::<u32>();
    }
    if open > 0 {
        return Some(IngressWait::Requests(open));
    }
    for (_, report) in system::running(state, NETWORK_DAEMON) {
        let Some(report) = report.filter(|report| is_up_to_date(report, run)) else {
            return Some(IngressWait::Removal(NETWORK_DAEMON));
        };
        // If the name leads to no other task, to wait would only make the gap longer.
        if endpoint.addresses.iter().flatten().any(|address| report.cached.contains(address))
            && state.runs().of_workload(run.name()).any(TrackedRun::is_serving)
        {
            return Some(IngressWait::Caches);
        }
    }
    None
}

/// When a run that has been told to stop is signalled at the latest. A restarted agent counts anew, because the last
/// one may have died before it told the proxy.
pub fn signalled_by(state: &State, run: &TrackedRun, endpoint: &Endpoint) -> Moment {
    run.record.since.max(state.restored_at()) + endpoint.drain_timeout()
}

/// Why the proxy does not listen on all of a service's ports, if it does not.
pub fn port_problem(state: &State, service: &WorkloadRecord) -> Option<PortProblem> {
    if service.spec().ports().is_empty() || service.is_being_removed() || state.is_draining() {
        return None;
    }
    let listed_in = state.ports_listed_in(&service.name);
    let Some(report) = system::report_of(state, PROXY_DAEMON).filter(|it| listed_in.is_some_and(|n| it.table >= n))
    else {
        return Some(PortProblem {
            message: format!("daemon {PROXY_DAEMON} has yet to open its ports"),
            is_error: false,
        });
    };
    let (address, error) =
        service.spec().ports().keys().flat_map(|port| listen_errors(state, report, service, port)).next()?;
    let table = state.table();
    let is_awaited = system::host_ports(state, service).iter().any(|port| table.awaited_ports.contains(port));
    let is_error = !is_awaited && report.table == table.number && system::report_of(state, NETWORK_DAEMON).is_some();
    Some(PortProblem { message: format!("the proxy cannot listen on {address}: {error}"), is_error })
}

/// The addresses of one of a service's ports on which the proxy cannot listen, each with the reason.
pub fn listen_errors<'a>(
    state: &State,
    report: &'a Report,
    service: &WorkloadRecord,
    name: &Name,
) -> Vec<(&'a String, &'a String)> {
    let config = &state.host_info().ingress.config;
    let port = &service.spec().ports()[name];
    let mut routes = service.spec().routes().iter().filter(|route| route.port == *name);
    let http = routes.clone().next().map(|_| config.http);
    let https = routes.any(|route| route.tls.is_some()).then_some(config.https);
    let on_host = [port.listen, http, https].into_iter().flatten().map(|address| address.to_string());
    let keys = on_host.chain([format!("{}:{}", service.name, port.port)]);
    keys.filter_map(|key| report.listen_errors.get_key_value(&key)).collect()
}
