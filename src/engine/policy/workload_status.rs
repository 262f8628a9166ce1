//! Sums up the runs of a daemon, a service or a job in one status.

use super::{drivers, endpoints, pins, restart, schedule};
use crate::engine::state::{RestartHistory, State, TrackedRun, WorkloadRecord};
use crate::model::{IngressStatus, Kind, Rollback, WorkloadState, WorkloadStatus};

/// What the runs of one workload come to.
#[derive(Default)]
struct Tally<'a> {
    unended: u32,
    /// The runs that serve, whichever definition they have.
    serving: u32,
    /// The runs of the definition in force that serve, within the count.
    ready: u32,
    is_settling: bool,
    /// Among the current runs that do not serve, the history with the most failures.
    worst_history: Option<&'a RestartHistory>,
    /// The last run of the first slot for which the restart policy has given up.
    given_up: Option<&'a TrackedRun>,
}

fn tally<'a>(state: &'a State, workload: &WorkloadRecord) -> Tally<'a> {
    let mut tally = Tally::default();
    for (replica, slot) in state.runs().slots(workload) {
        let is_wanted = replica < workload.count();
        if is_wanted && tally.given_up.is_none() && restart::has_given_up(workload, slot) {
            tally.given_up = slot.newest(|run| workload.is_current(run));
        }
        // A proxy that has handed over keeps its connections for up to an hour, and nothing waits for that.
        let has_handed_over =
            |run: &TrackedRun| run.is_system() && run.is_leaving() && slot.any(TrackedRun::is_serving);
        for run in slot.iter().filter(|run| !run.has_ended() && !has_handed_over(run)) {
            tally.unended += 1;
            tally.serving += u32::from(run.is_serving());
            if !is_wanted || !workload.is_current(run) {
                continue;
            }
            if run.is_serving() {
                tally.ready += 1;
                tally.is_settling |= run.is_settling;
            } else if tally.worst_history.is_none_or(|worst| run.record.history.failures >= worst.failures) {
                tally.worst_history = Some(&run.record.history);
            }
        }
    }
    tally
}

/// The status of every workload but the system daemons: the daemons first, then the services, then the jobs.
pub fn all(state: &State) -> Vec<WorkloadStatus> {
    let workloads = state.workloads().values().filter(|workload| !workload.is_system());
    let mut statuses: Vec<_> = workloads.map(|workload| of(state, workload)).collect();
    statuses.sort_by_key(|status| status.kind);
    statuses
}

pub fn of(state: &State, workload: &WorkloadRecord) -> WorkloadStatus {
    let tally = tally(state, workload);
    let last_failure = match tally.given_up {
        Some(last) => last.report.stop_reason.clone(),
        None => tally.worst_history.and_then(|history| history.last_failure.clone()),
    };
    let rollback = workload.status.rollback.as_ref();
    WorkloadStatus {
        name: workload.name.clone(),
        kind: workload.kind(),
        stack: workload.stack.clone(),
        release: workload.spec().task().fleet_release().or(Some(workload.status.release)),
        state: summary(state, workload, &tally),
        count: workload.count(),
        ready: tally.ready,
        serving: tally.serving,
        settling: tally.is_settling,
        definition: workload.desired.definition_count,
        open_ports: !workload.status.uses_port_address && workload.spec().task().has_picked_ports(),
        failures: tally.worst_history.map_or(0, |history| history.failures),
        last_failure,
        unhealthy: spared_health_error(state, workload),
        required: workload.is_required(),
        rolling_out: shows_as_rolling_out(workload),
        rollback: rollback.map(|rollback| Rollback {
            at: rollback.at,
            reason: rollback.reason.to_string(),
            live: pins::live_inputs(state, workload),
        }),
        schedule: schedule::status(workload),
        ingress: (!workload.spec().ports().is_empty()).then(|| IngressStatus {
            revision: workload.desired.revision,
            problem: endpoints::port_problem(state, workload),
        }),
    }
}

fn spared_health_error(state: &State, workload: &WorkloadRecord) -> Option<String> {
    workload.spec().rollout().start_grace?;
    let mut runs = state.runs().of_workload(&workload.name).filter(|run| workload.is_current_and_active(run));
    runs.find_map(|run| run.report.health_error.as_ref()).map(ToString::to_string)
}

fn shows_as_rolling_out(workload: &WorkloadRecord) -> bool {
    workload.is_rolling_out() && workload.count() > 0
}

fn summary(state: &State, workload: &WorkloadRecord, tally: &Tally<'_>) -> WorkloadState {
    let is_job = workload.kind() == Kind::Job;
    let is_drained = state.drain().is_some_and(|drain| workload.kind() != Kind::Daemon || !drain.keep_daemons);
    if workload.is_being_removed() {
        WorkloadState::Removing
    } else if is_job && workload.is_rolled_back() {
        WorkloadState::Failed
    } else if workload.is_finished_job() && tally.unended == 0 {
        WorkloadState::Finished
    } else if workload.is_stopped() || is_drained {
        if tally.unended == 0 { WorkloadState::Stopped } else { WorkloadState::Stopping }
    } else if schedule::error(workload).is_some() {
        WorkloadState::Failed
    } else if workload.is_scheduled() {
        if tally.unended == 0 { WorkloadState::Idle } else { WorkloadState::Ready }
    } else if let Some(last) = tally.given_up {
        if last.report.exit_code == Some(0) { WorkloadState::Finished } else { WorkloadState::Failed }
    } else if tally.unended == 0 && drivers::is_idle(state, workload) {
        WorkloadState::Idle
    } else if is_job || shows_as_rolling_out(workload) || endpoints::port_problem(state, workload).is_some() {
        WorkloadState::Converging
    } else if tally.ready == workload.count() && tally.unended == tally.ready {
        WorkloadState::Ready
    } else {
        WorkloadState::Converging
    }
}
