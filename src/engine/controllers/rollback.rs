//! Decides when a rollout has succeeded, and when it gives up and rolls back.
//!
//! A new definition is stable once all its runs have settled, or, for a job, once its run has succeeded. The rollout
//! gives up if one of these comes first:
//!
//! - the runs of one slot fail twice in a row, or the restart policy gives up on them;
//! - a run is stopped as unhealthy, or for its `startTimeout`, without ever having been ready;
//! - a job that the workload needs fails;
//! - the new tasks answer most requests with an error, while the old ones beside them do not;
//! - a run is not ready within `rollout.timeout`, for a cause that lies in its own definition.
//!
//! The last stable definition is then put back in force, and is rolled out like any other.

use std::time::Duration;

use super::releases;
use super::runs::replaced;
use crate::base::clock::{Moment, Now, Roughly};
use crate::engine::policy::{dependencies, restart};
use crate::engine::state::{Answers, IngressWait, Notice, Rollback, Slot, State, TrackedRun, Wait, WorkloadRecord};
use crate::model::{
    Kind, ReasonText, ReleaseState, RolloutOutcome, RunId, Stage, StopCode, StopReason, WaitCode, Waiting,
};
use crate::spec::{Name, Rollout, Workload, reachable};

/// The new tasks are judged by their answers once they have given this many.
const COMPARED_REQUESTS_MIN: u64 = 20;

enum Verdict {
    Stable,
    Failed(Failure),
}

/// Why a rollout gives up.
enum Failure {
    RunFailed { run: RunId, reason: StopReason },
    JobFailed { job: Name },
    TimedOut { run: RunId, timeout: Duration, waiting: Waiting },
    Aborted,
}

impl Failure {
    fn describe(&self) -> ReasonText {
        match self {
            Failure::RunFailed { reason, .. } => reason.message.clone(),
            Failure::Aborted => "it was stopped by request".into(),
            Failure::JobFailed { job } => format!("job {job}, which it needs, has failed").into(),
            Failure::TimedOut { timeout, waiting, .. } => ReasonText::parse(waiting.message.clone())
                .prefixed(format_args!("it was not ready within its rollout.timeout of {}: ", Roughly(*timeout))),
        }
    }
}

/// Judges each unstable definition by its runs that have ended, and by how its tasks answer.
pub fn check_failures(state: &mut State, now: Now) {
    state.update_rollout_clock(now);
    evaluate_rollouts(state, now, |state, workload| {
        verdict_of_ended_runs(state, workload).or_else(|| verdict_of_answers(state, now, workload))
    });
}

/// Stops a service's new tasks as failed if over half of their answers are errors, and under a tenth of the old ones'.
fn verdict_of_answers(state: &mut State, now: Now, service: &WorkloadRecord) -> Option<Verdict> {
    let comparison = state.comparison(service)?;
    let Answers { requests, errors } = comparison.new;
    let old = comparison.old;
    if requests < COMPARED_REQUESTS_MIN || errors * 2 <= requests || old.errors * 10 >= old.requests {
        return None;
    }
    state.forget_comparison(&service.name);
    let reason = StopCode::Unhealthy.because(format!(
        "the new tasks answered {errors} of {requests} requests with a 5xx, and the old ones {} of {}",
        old.errors, old.requests
    ));
    let new = state.runs().of_workload(&service.name).filter(|run| run.is_serving() && service.is_current(run));
    let new: Vec<_> = new.map(|run| run.id().clone()).collect();
    for id in &new {
        state.stop_run(now, id, reason.clone());
    }
    Some(Verdict::Failed(Failure::RunFailed { run: new.into_iter().next()?, reason }))
}

/// Judges each unstable definition by how long its runs have been ready, or have failed to be. Returns whether any
/// became stable or was rolled back. Time does not count during a drain or while Docker is unreachable.
pub fn check_progress_deadlines(state: &mut State, now: Now) -> bool {
    let Some(undisturbed_since) = state.update_rollout_clock(now) else { return false };
    evaluate_rollouts(state, now, |state, workload| verdict_of_time(state, now, workload, undisturbed_since))
}

fn evaluate_rollouts(
    state: &mut State,
    now: Now,
    verdict: impl Fn(&mut State, &WorkloadRecord) -> Option<Verdict>,
) -> bool {
    let unstable = state.workloads().values().filter(|workload| !workload.status.is_stable && !workload.is_scheduled());
    let unstable: Vec<_> = unstable.cloned().collect();
    let mut has_changed = false;
    for workload in unstable {
        match verdict(state, &workload) {
            Some(Verdict::Stable) => {
                state.update_workload(&workload.name, WorkloadRecord::mark_stable);
                has_changed = true;
            }
            Some(Verdict::Failed(failure)) => {
                if workload.spec().rollout().rollback && roll_back(state, now, &workload, &failure) {
                    has_changed = true;
                } else {
                    releases::record_failure(state, now, &workload, &failure.describe());
                }
            }
            None => {}
        }
    }
    has_changed
}

fn verdict_of_ended_runs(state: &State, workload: &WorkloadRecord) -> Option<Verdict> {
    for slot in state.runs().wanted_slots(workload) {
        let Some(last) = slot.newest(|run| run.has_ended() && workload.is_current(run)) else { continue };
        if last.record.is_outcome_ignored {
            continue;
        }
        let has_given_up = restart::has_given_up(workload, slot);
        if last.has_succeeded() && (has_given_up || workload.kind() == Kind::Job) {
            return Some(Verdict::Stable);
        }
        if last.has_failed()
            && let Some(reason) = &last.report.stop_reason
            && (has_given_up
                || was_never_healthy(last, reason)
                || last.record.history.failures + 1 >= Rollout::FAILURES_MAX)
        {
            return Some(Verdict::Failed(Failure::RunFailed { run: last.id().clone(), reason: reason.clone() }));
        }
    }
    let required = workload.spec().needs().iter().filter(|name| !workload.spec().need(name).is_optional);
    let mut needs = required.filter_map(|name| state.workload(name));
    let job = needs.find(|need| dependencies::is_failed_job(state, need))?;
    Some(Verdict::Failed(Failure::JobFailed { job: job.name.clone() }))
}

/// Whether the run used up its time to become healthy. A second try would only take as long again.
fn was_never_healthy(run: &TrackedRun, reason: &StopReason) -> bool {
    matches!(reason.code, StopCode::Unhealthy | StopCode::StartTimeout)
        && run.report.ending.is_some_and(|ending| ending.ready_for.is_zero())
}

fn verdict_of_time(state: &mut State, now: Now, workload: &WorkloadRecord, counted_from: Moment) -> Option<Verdict> {
    if workload.kind() == Kind::Job || workload.count() == 0 {
        return None;
    }
    let timeout = workload.spec().rollout().timeout_for(workload.spec().task());
    let mut deadlines = Vec::new();
    for slot in state.runs().wanted_slots(workload) {
        let Some((run, waiting)) = delayed_run(workload, slot) else { continue };
        let deadline = run.record.since.max(counted_from) + timeout;
        if deadline <= now.at {
            return Some(Verdict::Failed(Failure::TimedOut { run: run.id().clone(), timeout, waiting }));
        }
        deadlines.push(deadline);
    }
    for deadline in deadlines {
        state.wake_at(now, deadline);
    }

    let has_settled = |slot: &Slot| slot.any(|run| workload.has_settled(run));
    state.runs().wanted_slots(workload).all(has_settled).then_some(Verdict::Stable)
}

/// The slot's new run and what it waits for, if the wait counts towards `rollout.timeout`. A wait does not count if it
/// is no fault of the definition, or if it has a deadline of its own.
fn delayed_run<'a>(workload: &WorkloadRecord, slot: &'a Slot) -> Option<(&'a TrackedRun, Waiting)> {
    use WaitCode::{Capability, Dependency, Health, Interface, Listening, Port, Probe, Room};
    let new = slot.newest(|run| workload.is_current_and_active(run))?;
    let is_being_vacated = slot.any(|run| run.is_live() && run.is_leaving());
    if is_being_vacated || new.is_serving() || new.report.status_unknown {
        return None;
    }
    let waiting = new.waiting()?;
    let counts = matches!(waiting.code, Capability | Dependency | Health | Interface | Listening | Port | Probe | Room);
    let fails_the_check = matches!(new.wait, Some(Wait::Ingress(IngressWait::Check { .. }, _)));
    (counts || fails_the_check).then_some((new, waiting))
}

/// Rolls back a rollout that has not failed. Returns whether there was one.
pub fn abort_rollout(state: &mut State, now: Now, workload: &WorkloadRecord) -> bool {
    roll_back(state, now, workload, &Failure::Aborted)
}

/// Puts the last stable definition back in force, if there is one. Returns whether it did.
fn roll_back(state: &mut State, now: Now, workload: &WorkloadRecord, failure: &Failure) -> bool {
    let Some(last_stable) = &workload.status.last_stable else { return false };
    if workload.is_being_removed() {
        return false;
    }
    let reason = failure.describe();
    state.notify(Notice::RolledBack(workload.label(), reason.clone()));
    state.end_rollout(
        workload,
        RolloutOutcome { state: ReleaseState::RolledBack, at: now.wall, reason: Some(reason.to_string()) },
    );

    let runs: Vec<_> = state.runs().of_workload(&workload.name).cloned().collect();
    for run in runs {
        if run.has_ended() {
            state.ignore_outcome(run.id());
        } else if workload.is_current(&run) && run.report.stage < Stage::Running && !run.report.status_unknown {
            // No task of the failed definition starts from here on.
            state.stop_run(now, run.id(), replaced());
        }
    }

    let spec = without_stale_needs(state, &workload.name, last_stable.spec.clone());
    let run = match failure {
        Failure::RunFailed { run, .. } | Failure::TimedOut { run, .. } => Some(run.clone()),
        Failure::JobFailed { .. } | Failure::Aborted => None,
    };
    state.update_workload(&workload.name, |workload| {
        workload.return_to(last_stable);
        workload.status.rollback = Some(Rollback { spec, at: now.wall, reason, run });
    });
    true
}

/// Drops those needs of an earlier definition that have since been removed, or have come to need this workload.
fn without_stale_needs(state: &State, name: &Name, mut spec: Workload) -> Workload {
    let graph = dependencies::graph(state);
    spec.needs_mut().retain(|need| {
        let exists = state.workload(need).is_some_and(|other| !other.is_being_removed());
        exists && !reachable(&graph, [need]).contains(name)
    });
    spec
}
