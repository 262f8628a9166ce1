//! Runs and workloads together with their definitions, for the ECS API and for task metadata.

use super::status::task_status;
use crate::engine::policy::workload_status;
use crate::engine::state::{State, TrackedRun};
use crate::model::{RunId, RunView, WorkloadView};
use crate::spec::Name;

/// The runs with these ids, or else every run but those of the system daemons, oldest first.
pub fn runs(state: &State, ids: Option<&[RunId]>) -> Vec<RunView> {
    let runs = match ids {
        Some(ids) => ids.iter().filter_map(|id| state.runs().get(id)).collect(),
        None => state.runs().oldest_first(|run| !run.is_system()),
    };
    runs.into_iter().map(|run| run_view(state, run)).collect()
}

pub fn workload(state: &State, name: &Name) -> Option<WorkloadView> {
    let workload = state.workload(name)?;
    let unended = state.runs().of_workload(name).filter(|run| !run.has_ended());
    Some(WorkloadView {
        status: workload_status::of(state, workload),
        spec: workload.spec().clone(),
        last_stable: workload.status.last_stable.as_ref().map(|last| last.spec.clone()),
        revision: workload.desired.revision,
        is_stopped: workload.is_stopped(),
        annotation: workload.desired.annotation.clone(),
        runs: unended.map(|run| run_view(state, run)).collect(),
    })
}

fn run_view(state: &State, run: &TrackedRun) -> RunView {
    RunView {
        status: task_status(state, run),
        assignment: run.assignment().clone(),
        ecs_metadata: run.record.ecs_metadata.clone(),
        is_current: state.workload_of(run).is_some_and(|workload| workload.is_current(run)),
    }
}
