//! Creates and stops the runs of a slot, for the replica, rollout and schedule controllers.

use std::sync::Arc;

use crate::base::clock::Now;
use crate::engine::policy::{dependencies, drivers, names, restart, table, volumes};
use crate::engine::state::{RestartHistory, RunRecord, State, TrackedRun, Wait, WorkloadRecord, readiness};
use crate::model::{
    AllocatedResources, Assignment, DesiredState, HostNames, Kind, RunId, StopCode, StopReason, WorkloadRef,
};

/// The workloads as they are now, for a controller that changes the state as it goes through them. Daemons come first,
/// so that their runs are older than those of every task that is created in the same pass.
pub fn daemons_first(state: &State) -> Vec<Arc<WorkloadRecord>> {
    let mut workloads: Vec<_> = state.workloads().values().cloned().collect();
    workloads.sort_by_key(|workload| (workload.kind(), !workload.is_system()));
    workloads
}

/// Adds a pending run to the replica's slot, unless the restart policy or the workload's status forbids one.
pub fn create_run(state: &mut State, now: Now, workload: &WorkloadRecord, replica: u32) {
    let slot = state.runs().slot(&workload.name, replica);
    let is_replacement = slot.any(TrackedRun::is_live);
    if workload.is_finished_job() || workload.is_scheduled() || (drivers::is_idle(state, workload) && !is_replacement) {
        return;
    }
    let Some(history) = restart::next_history(workload, slot) else { return };
    if let Some(record) = new_run(state, now, workload, replica, history) {
        state.add_run(now, record.into(), None);
    }
}

/// The record of a pending run for the replica's slot, unless part of the definition or one of its volumes is gone.
pub fn new_run(
    state: &mut State,
    now: Now,
    workload: &WorkloadRecord,
    replica: u32,
    history: RestartHistory,
) -> Option<RunRecord> {
    if workload.status.is_incomplete {
        return None;
    }
    let spec = workload.spec();
    let slot = state.runs().slot(&workload.name, replica);
    let volumes = volumes::bind(state, spec.task(), spec.volumes())?;

    // A daemon keeps its id for life. A service's next task is a new task, as in ECS.
    let id = match slot.newest(|_| true).map(|last| last.id().clone()) {
        Some(last) if workload.kind() == Kind::Daemon => RunId { task: last.task, attempt: last.attempt + 1 },
        _ => state.new_run_id(),
    };
    let assignment = Assignment {
        run: id,
        kind: workload.kind(),
        name: workload.name.clone(),
        task: spec.task().clone(),
        readiness: readiness(spec),
        workload_ref: Some(WorkloadRef {
            address: table::service_address(state, workload),
            ..workload.reference(replica)
        }),
        driver: spec.driver().cloned(),
        volumes,
        allocated: AllocatedResources::default(),
        attach: Vec::new(),
        port_address: workload.status.uses_port_address.then_some(state.host_info().port_address),
        pins: workload.status.pins.clone(),
        host_names: host_names(state, workload),
        desired: DesiredState::Wait,
    };
    let not_before = now.at + restart::delay(spec.restart(), history.failures, state.rng());
    let (needed_daemons, needed_workloads) = dependencies::split_needs(state, spec.needs());
    Some(RunRecord {
        replica,
        needed_daemons,
        needed_workloads,
        not_before,
        history,
        ..RunRecord::new(now, assignment, state.next_seq())
    })
}

/// The names of a new run, shared with the workload's last run if they are the same.
fn host_names(state: &mut State, workload: &WorkloadRecord) -> Arc<HostNames> {
    let names = names::of_run(state, workload);
    match state.runs().of_workload(&workload.name).next_back().map(|last| &last.assignment().host_names) {
        Some(last) if **last == names => last.clone(),
        _ => Arc::new(names),
    }
}

/// Stops a run, unless it is spared for now. A healthy run that is protected is spared a scale-down and a rollout, and
/// one within its grace period is spared for being unhealthy.
pub fn stop_unless_spared(state: &mut State, now: Now, id: &RunId, reason: StopReason) {
    let Some(run) = state.runs().get(id) else { return };
    let grace = state.workload_of(run).and_then(|workload| {
        let rollout = workload.spec().rollout();
        let has_been_ready = run.endpoint().is_some_and(|endpoint| endpoint.has_been_ready);
        rollout.health_grace.or(rollout.start_grace.filter(|_| !has_been_ready && !workload.is_rolling_out()))
    });
    let spared_until = match reason.code {
        StopCode::ScaledDown | StopCode::Replaced if run.report.health_error.is_none() => run.record.protected_until,
        StopCode::Unhealthy => grace.map(|grace| run.record.since + grace),
        _ => None,
    };
    match spared_until {
        Some(until) if !state.due_or_wake_at(now, until) => {
            if reason.code != StopCode::Unhealthy {
                state.set_wait(id, Some(Wait::Protected(now.wall_at(until))));
            }
        }
        _ => state.stop_run(now, id, reason),
    }
}

/// The reason of a run that gives way to another definition.
pub fn replaced() -> StopReason {
    StopCode::Replaced.because("replaced by a new definition")
}
