//! The services' ports, with their routes and targets, as `routes` shows them.

use crate::engine::policy::{endpoints, system, table};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON};
use crate::model::{PortStatus, RouteStatus, TargetState, TargetStatus};
use crate::spec::{AppProtocol, Name};

pub fn ports(state: &State) -> Vec<PortStatus> {
    state.workloads().values().flat_map(|service| ports_of(state, service)).collect()
}

pub fn ports_of(state: &State, service: &WorkloadRecord) -> Vec<PortStatus> {
    let subnet = system::report_of(state, NETWORK_DAEMON).and_then(|report| report.subnet);
    let address = table::service_address(state, service).zip(subnet).and_then(|(index, it)| index.in_subnet(it));
    let mut statuses = Vec::new();
    for (name, port) in service.spec().ports() {
        let routes = service.spec().routes().iter().filter(|route| route.port == *name);
        let targets = state.runs().of_workload(&service.name).filter_map(|run| target(state, run, name));
        let targets: Vec<_> = targets.collect();
        statuses.push(PortStatus {
            stack: service.stack.clone(),
            service: service.name.local(),
            name: name.clone(),
            protocol: port.protocol,
            address: address.map(Into::into),
            port: port.port,
            listen: port.listen,
            routes: routes
                .map(|route| RouteStatus { host: route.host.clone(), path: route.path.clone(), tls: route.tls.clone() })
                .collect(),
            problems: problems(state, service, name, &targets),
            targets,
        });
    }
    statuses
}

fn target(state: &State, run: &TrackedRun, port: &Name) -> Option<TargetStatus> {
    let endpoint = run.endpoint().filter(|endpoint| endpoint.is_ready)?;
    let report = system::report_of(state, PROXY_DAEMON);
    let failure = report.and_then(|report| endpoints::check_failure(report, run, port)?).map(str::to_owned);
    let (target_state, detail) = if run.is_leaving() {
        (TargetState::Leaving, run.wait.as_ref().map(ToString::to_string))
    } else if !endpoint.is_confirmed {
        (TargetState::Joining, failure)
    } else if failure.is_some() {
        (TargetState::Failing, failure)
    } else {
        (TargetState::Serving, None)
    };
    let address = endpoint.ports.get(port)?.address;
    Some(TargetStatus { task: run.id().task.clone(), address, state: target_state, detail })
}

/// Each problem is a clause that can follow the port's name.
fn problems(state: &State, service: &WorkloadRecord, port: &Name, targets: &[TargetStatus]) -> Vec<String> {
    let Some(report) = system::report_of(state, PROXY_DAEMON) else {
        return vec![format!("is not served, as daemon {PROXY_DAEMON} is not running")];
    };
    let errors = endpoints::listen_errors(state, report, service, port).into_iter();
    let mut problems: Vec<_> = errors.map(|(address, error)| format!("cannot listen on {address}: {error}")).collect();
    let failing: Vec<_> = targets.iter().filter(|target| target.state == TargetState::Failing).collect();
    for TargetStatus { task, detail, .. } in &failing {
        problems.push(format!("has task {task} failing the proxy's check: {}", detail.as_deref().unwrap_or_default()));
    }
    let has_peers = state.fleet().and_then(|fleet| fleet.peers.get(&service.name)).is_some_and(|it| !it.is_empty());
    if failing.is_empty() && !has_peers && !targets.iter().any(|target| target.state == TargetState::Serving) {
        let is_tcp = service.spec().ports()[port].protocol == AppProtocol::Tcp;
        let outcome = if is_tcp { "closes its connections" } else { "answers 503" };
        problems.push(format!("has no ready task, and so {outcome}"));
    }
    problems
}
