//! Keeps the two system daemons on record for as long as the host needs them, and gives out service addresses.
//!
//! From there on they are daemons like any other: the replica controller starts them, the rollout controller replaces
//! them, and the drain stops them.

use std::time::Duration;

use crate::base::clock::{Now, Roughly};
use crate::engine::policy::system;
use crate::engine::state::{State, StopRequest, WorkloadRecord};
use crate::model::ingress::{NETWORK_DAEMON, PROXY_DAEMON, SYSTEM_STACK};
use crate::model::{DesiredState, Kind, StopCode};
use crate::spec::{Name, Workload};

const SILENCE_MAX: Duration = Duration::from_secs(60);

pub fn reconcile_system_daemons(state: &mut State, now: Now) {
    let network = system::needs_network_daemon(state).then(|| system::network_daemon(state));
    if network.is_none() && !system::is_in_use(state) && system::on_record(state, PROXY_DAEMON).is_none() {
        return;
    }
    let proxy = system::needs_proxy(state).then(|| system::proxy(state));
    reconcile_daemon(state, system::name(NETWORK_DAEMON), network);
    reconcile_daemon(state, system::name(PROXY_DAEMON), proxy);
    kill_stuck_proxies(state, now);
    kill_silent_daemons(state, now);
    reconcile_addresses(state);
}

pub fn reconcile_daemon(state: &mut State, name: Name, wanted: Option<Workload>) {
    match (state.workload(&name), wanted) {
        (None, None) => {}
        (Some(other), _) if !other.is_system() => {}
        (None, Some(spec)) => state.put_workload(WorkloadRecord::new(name, system::name(SYSTEM_STACK), spec)),
        (Some(daemon), None) if daemon.is_being_removed() => {}
        (Some(_), None) => {
            let removal = StopRequest { remove: true, ..StopRequest::default() };
            state.update_workload(&name, |daemon| daemon.desired.stop = Some(removal));
        }
        (Some(daemon), Some(spec)) if *daemon.spec() == spec && !daemon.is_stopped() => {}
        (Some(_), Some(spec)) => state.update_workload(&name, |daemon| {
            daemon.desired.spec = spec;
            daemon.desired.stop = None;
            daemon.status.is_incomplete = false;
        }),
    }
}

/// A proxy has an hour to exit, which is meant for a handover. Without a successor it has only a few seconds.
fn kill_stuck_proxies(state: &mut State, now: Now) {
    let Some(proxy) = system::on_record(state, PROXY_DAEMON) else { return };
    let runs: Vec<_> = state.runs().of_workload(&proxy.name).filter(|run| !run.has_ended()).cloned().collect();
    if !(proxy.is_stopped() || state.is_draining()) || runs.iter().any(|run| !run.is_leaving()) {
        return;
    }
    let Some(last_stop) = runs.iter().map(|run| run.record.since).max() else { return };
    for run in runs {
        if let DesiredState::Stop(reason) = run.desired()
            && state.due_or_wake_at(now, last_stop.max(state.restored_at()) + system::EXIT_TIMEOUT)
        {
            state.set_desired(now, run.id(), DesiredState::Kill(reason.clone()));
        }
    }
}

/// No task can join its service while a daemon hangs, so one that does not answer is replaced.
fn kill_silent_daemons(state: &mut State, now: Now) {
    let running = [NETWORK_DAEMON, PROXY_DAEMON].into_iter().flat_map(|daemon| system::running(state, daemon));
    let owing = running.filter(|(run, report)| {
        run.report.ready && !run.is_leaving() && report.is_none_or(|report| report.table < state.table().number)
    });
    let owing = owing.map(|(run, _)| run.id().clone()).collect();
    for (run, since) in state.note_silent_daemons(now.at, owing) {
        if state.due_or_wake_at(now, since + SILENCE_MAX) {
            let reason = StopCode::Unhealthy.because(format!("it has not answered for {}", Roughly(SILENCE_MAX)));
            state.set_desired(now, &run, DesiredState::Kill(reason));
        }
    }
}

/// Gives each service that has ports an address, and takes back the addresses of what has been removed.
fn reconcile_addresses(state: &mut State) {
    let mut addresses = std::mem::take(state.addresses_mut());
    let is_service = |name: &Name| state.workload(name).is_some_and(|workload| workload.kind() == Kind::Service);
    addresses.services.retain(|name, _| is_service(name));
    addresses.service_resolvers.retain(|name, _| is_service(name));
    addresses.stack_resolvers.retain(|stack, _| {
        state.workloads_of_stack(stack).next().is_some()
            || state.runs().all().any(|run| !run.has_ended() && run.stack() == Some(stack))
    });
    for service in state.workloads().values().filter(|workload| !workload.spec().ports().is_empty()) {
        addresses.assign(|addresses| &mut addresses.services, &service.name);
    }
    *state.addresses_mut() = addresses;
}
