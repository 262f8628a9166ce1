//! What a host reports to its fleet.

use crate::engine::policy::{endpoints, volumes, workload_status};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::fleet::{HostFacts, WorkloadFacts};
use crate::model::{ReleaseState, VolumeState};
use crate::spec::Resources;

pub fn facts(state: &State) -> HostFacts {
    let is_local = |run: &&TrackedRun| state.workload_of(run).is_none_or(|it| !state.is_fleet_stack(&it.stack));
    let mut reserved_locally = Resources::default();
    for run in state.runs().live().filter(is_local) {
        reserved_locally.add(&run.resources);
    }
    let workloads = state.workloads().values().filter(|workload| state.is_fleet_stack(&workload.stack));
    let may_be_here = state.volumes().iter().filter(|(name, volume)| {
        let is_unknown = volume.report.state == VolumeState::Unknown || !volume.has_current_report();
        is_unknown || volume.is_live() || volume.record.is_pinned || volumes::users(state, name).next().is_some()
    });
    HostFacts {
        capacity: state.host_info().capacity,
        reserved_locally,
        is_drained: state.is_draining(),
        workloads: workloads.map(|workload| (workload.name.clone(), workload_facts(state, workload))).collect(),
        volumes: may_be_here.map(|(name, _)| name.clone()).collect(),
        nodes: state.volumes().iter().filter_map(|(name, it)| Some((name.clone(), it.report.node.clone()?))).collect(),
    }
}

fn workload_facts(state: &State, workload: &WorkloadRecord) -> WorkloadFacts {
    let status = workload_status::of(state, workload);
    let failed = state.rollout_outcome(workload).filter(|outcome| outcome.state == ReleaseState::Failed);
    let port_error = endpoints::port_problem(state, workload).filter(|problem| problem.is_error);
    let unended = state.runs().of_workload(&workload.name).filter(|run| !run.has_ended()).count();
    WorkloadFacts {
        state: status.state,
        count: status.count,
        ready: status.ready,
        serving: status.serving,
        unended: u32::try_from(unended).unwrap_or(u32::MAX),
        is_settling: status.settling,
        failures: status.failures,
        last_failure: status.last_failure,
        rollout_failure: failed
            .and_then(|outcome| outcome.reason.clone())
            .or(port_error.map(|problem| problem.message)),
        schedule: status.schedule,
    }
}
