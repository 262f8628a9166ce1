//! Restarts the tasks of a service after a workload that it needs has got new tasks, if that need asks for it.
//!
//! Nothing is stored for this. A task is due for its restart while every task of the other workload is younger than it.

use crate::base::clock::Now;
use crate::engine::policy::dependencies::is_running;
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{Kind, RunId, StopCode, StopReason};
use crate::spec::RestartWith;

pub fn restart_dependents(state: &mut State, now: Now) {
    if state.is_draining() {
        return;
    }
    let due: Vec<_> =
        state.workloads_of_kind(Kind::Service).filter_map(|service| next_restart(state, service)).collect();
    for (id, reason) in due {
        state.stop_run(now, &id, reason);
    }
}

/// The replicas go one at a time.
fn next_restart(state: &State, service: &WorkloadRecord) -> Option<(RunId, StopReason)> {
    service.spec().needs().iter().find_map(|name| {
        let (restart, other) = (service.spec().need(name).restart?, state.workload(name)?);
        let tasks = state.runs().of_workload(&service.name).filter(|run| !run.has_ended());
        let oldest = tasks.clone().min_by_key(|run| run.record.since)?;
        let is_next = |run: &TrackedRun| run.id() == oldest.id() && is_running(run);
        let is_due = tasks.clone().all(|run| service.is_current(run) && (is_next(run) || run.is_serving()))
            && is_replaced_since(state, other, restart, oldest);
        is_due.then(|| (oldest.id().clone(), StopCode::Replaced.because(format!("restarted after {}", other.label()))))
    })
}

fn is_replaced_since(state: &State, other: &WorkloadRecord, restart: RestartWith, task: &TrackedRun) -> bool {
    let live = state.runs().of_workload(&other.name).filter(|run| run.is_live());
    let counts = |run: &TrackedRun| match restart {
        RestartWith::Deploys => other.status.is_stable && run.is_serving() && run.record.history.failures == 0,
        RestartWith::EveryTask => is_running(run),
    };
    live.clone().all(|run| run.record.since > task.record.since) && live.clone().any(counts)
}
