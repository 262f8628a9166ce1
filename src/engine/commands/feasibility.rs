//! Refuses a definition that this host could never run, or could never roll out.

use crate::engine::policy::{allocation, capacity, replacement, system};
use crate::engine::state::{State, Unsupported, WorkloadRecord};
use crate::model::Kind;
use crate::spec::{Capability, Problem, Resources};

pub fn check(state: &State, workload: &WorkloadRecord) -> Option<Problem> {
    match check_fit(state, workload) {
        Err(message) => Some(Problem::new("task", message)),
        Ok(()) => check_ports(state, workload).or_else(|| check_rollout_can_advance(state, workload)),
    }
}

/// Objects if the host has no proxy, or if a task publishes a host port that the proxy would have to hold.
fn check_ports(state: &State, service: &WorkloadRecord) -> Option<Problem> {
    if service.spec().ports().is_empty() {
        return None;
    }
    if let Err(why) = state.host_info().capabilities.has(Capability::Ingress) {
        let unsupported = Unsupported::CapabilityOff { capability: Capability::Ingress, why: why.to_owned() };
        return Some(Problem::new("ports", unsupported.to_string()));
    }
    let wanted = system::host_ports(state, service);
    let others = state.workloads().values().filter(|other| !other.is_stopped() && other.count() > 0);
    let of_workloads = others.map(|other| (other.label(), Resources::of(other.spec().task())));
    let one_offs = capacity::reserving_tasks(state).filter(|run| run.is_one_off() && !run.is_leaving());
    for (holder, resources) in of_workloads.chain(one_offs.map(|run| (run.label(), run.resources.clone()))) {
        if let Some(port) = wanted.iter().find(|port| port.clashes_with_any(&resources.ports)) {
            let message = format!("the proxy needs host port {port}, which {holder} publishes; change one of the two");
            return Some(Problem::new("ports", message));
        }
    }
    None
}

/// A task may wait for capacity, as long as it could ever get it. A daemon must fit now, since nothing is evicted.
fn check_fit(state: &State, workload: &WorkloadRecord) -> Result<(), String> {
    if workload.count() == 0 {
        return Ok(());
    }
    let spec = workload.spec();
    allocation::check_capabilities(state, spec.task(), spec.driver()).map_err(|error| error.to_string())?;
    let needed = Resources::of(spec.task());
    if workload.kind() != Kind::Daemon {
        return capacity::check_task_can_fit(state, &needed).map_err(|error| error.to_string());
    }
    let staying_tasks = capacity::reserving_tasks(state).filter(|run| !run.is_leaving());
    let mut reserved = capacity::eventually_reserved_by_daemons(state, Some(&workload.name)).with_runs(staying_tasks);
    match capacity::find_shortage(state.host_info().capacity, &reserved.total, &needed) {
        Some(shortage) => {
            Err(format!("the daemon does not fit: it {}; {}", reserved.explain(shortage), shortage.remedy()))
        }
        None => Ok(()),
    }
}

/// Objects if a service may neither start an extra task nor stop an old one.
fn check_rollout_can_advance(state: &State, workload: &WorkloadRecord) -> Option<Problem> {
    if workload.kind() != Kind::Service {
        return None;
    }
    let old = replacement::outdated_runs(state, workload).into_iter().find(|old| old.is_serving())?;
    let why = replacement::why_cannot_surge(state, workload, old)?;
    if replacement::minimum_healthy(state, workload, old) < workload.count() as usize {
        return None;
    }
    let message = format!("it keeps every task up, and {why}, so none can be replaced; lower it or leave it out");
    Some(Problem::new("minimumHealthyPercent", message))
}
