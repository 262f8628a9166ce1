//! Explains a daemon, a service or a job.

use super::phrases::{ago, failures, suspect_container, whole_seconds};
use super::{Explainer, Link, Node, root, run};
use crate::engine::policy::{endpoints, schedule, workload_status};
use crate::engine::state::{Rollback, State, TrackedRun, WorkloadRecord};
use crate::model::{JobOutcome, Kind, ScheduleStatus, WorkloadState};

pub(super) fn link<'a>(explainer: &Explainer<'a>, workload: &'a WorkloadRecord) -> Link<'a> {
    let state = explainer.state;
    let summary = workload_status::of(state, workload).state;
    let runs = state.runs().of_workload(&workload.name);
    // Of the runs that are not simply serving, one that keeps failing says the most.
    let most_telling = runs
        .clone()
        .filter(|run| !(run.is_system() && run.is_leaving() && summary == WorkloadState::Ready))
        .filter(|run| !run.has_ended() && (!run.is_serving() || run.is_waiting() || run.kind() == Kind::Job))
        .max_by_key(|run| (run.record.history.failures, workload.is_current_and_active(run)));

    if let Some(rollback) = &workload.status.rollback
        && most_telling.is_none_or(|run| run.record.history.failures == 0)
        && !workload.is_stopped()
        && !state.is_draining()
    {
        return rolled_back(explainer, workload, rollback, summary);
    }
    if let Some(run) = most_telling {
        return run::link(explainer, run);
    }
    if matches!(summary, WorkloadState::Idle | WorkloadState::Failed)
        && let Some(status) = schedule::status(workload)
    {
        return between_runs(explainer, workload, status);
    }
    let last_ended = runs.filter(|run| run.has_ended()).max_by_key(|run| run.record.seq);
    match not_running(state, workload, summary, last_ended) {
        Some(link) => link,
        None => running(explainer, workload, summary, last_ended),
    }
}

fn rolled_back<'a>(
    explainer: &Explainer<'a>,
    workload: &WorkloadRecord,
    rollback: &Rollback,
    summary: WorkloadState,
) -> Link<'a> {
    let failure = format!("failed {}: {}", ago(explainer.now, rollback.at), rollback.reason);
    let container = rollback.run.as_ref().and_then(|id| suspect_container(explainer.state.runs().get(id)?));
    let words = if workload.kind() == Kind::Job {
        failure
    } else if summary == WorkloadState::Ready {
        format!("is ready on its earlier definition, as the new one {failure}")
    } else {
        format!("is going back to its earlier definition, as the new one {failure}")
    };
    Link::Root(words, container)
}

/// Explains a scheduled job that has no run: when its next one is due, and how its last one came out.
fn between_runs<'a>(explainer: &Explainer<'a>, job: &WorkloadRecord, status: ScheduleStatus) -> Link<'a> {
    let Explainer { state, now, .. } = *explainer;
    let mut words = match (status.error, status.next) {
        (Some(error), _) => return root(format!("cannot be scheduled: {error}")),
        (None, Some(next)) => format!("runs next at {next}, in {}", whole_seconds(next.since(now.wall))),
        (None, None) => "has no due time left in its schedule".to_owned(),
    };
    let closed_until = job.status.schedule.as_ref().and_then(|record| record.closed.closed_until(now.wall));
    if let Some(until) = closed_until.filter(|until| *until > now.wall) {
        words += &format!(", as the clock has gone back and no due time up to {until} runs again");
    }
    let Some(last) = status.last_result else { return root(words + ", and has not run yet") };
    let when = ago(now, last.ended_at);
    words += &match last.outcome {
        JobOutcome::Succeeded => format!("; its last run succeeded {when}"),
        JobOutcome::Failed => format!("; its last run failed {when}: {}", last.message),
        JobOutcome::Stopped => format!("; its last run was stopped {when}: {}", last.message),
    };
    let failed_run = state.runs().of_task(&last.task).next().filter(|_| last.outcome == JobOutcome::Failed);
    Link::Root(words, failed_run.and_then(suspect_container))
}

/// Explains a workload that is meant to have no run, or cannot get one.
fn not_running<'a>(
    state: &State,
    workload: &WorkloadRecord,
    summary: WorkloadState,
    last_ended: Option<&TrackedRun>,
) -> Option<Link<'a>> {
    let name = &workload.name;
    let words = match (summary, last_ended) {
        (WorkloadState::Idle, _) => "has not started, as nothing has called for it".to_owned(),
        (WorkloadState::Stopped, _) if workload.is_stopped() => {
            format!("was stopped by request; `longshore restart {name}` starts it")
        }
        (WorkloadState::Stopped, _) => "is stopped, as the host is drained; `longshore resume` ends that".to_owned(),
        (WorkloadState::Removing, _) => "is being removed".to_owned(),
        (WorkloadState::Finished, _) if workload.kind() == Kind::Job => {
            "has succeeded, and runs again when its definition changes".to_owned()
        }
        (WorkloadState::Failed | WorkloadState::Finished, Some(last)) => {
            let words = format!("{} and is not restarted (`longshore restart {name}` tries again)", failures(last));
            return Some(Link::Root(words, suspect_container(last)));
        }
        _ if workload.status.is_incomplete => "has lost part of its definition; apply its stack".to_owned(),
        _ if workload.count() == 0 => "has a count of 0".to_owned(),
        _ if state.runs().of_workload(name).all(TrackedRun::has_ended) => {
            "cannot start, as one of its volumes is gone; apply its stack".to_owned()
        }
        _ => return None,
    };
    Some(root(words))
}

/// Explains a workload all of whose unended runs serve.
fn running<'a>(
    explainer: &Explainer<'a>,
    workload: &WorkloadRecord,
    summary: WorkloadState,
    last_ended: Option<&TrackedRun>,
) -> Link<'a> {
    let state = explainer.state;
    if endpoints::port_problem(state, workload).is_some() && !workload.is_rolling_out() {
        return root("has its tasks ready");
    }
    if summary == WorkloadState::Converging {
        return root("is being rolled out, and its new tasks have to stay ready for a moment");
    }
    for need in workload.spec().needs().iter().filter_map(|name| state.workload(name)) {
        if need.kind() != Kind::Job && !state.runs().of_workload(&need.name).any(TrackedRun::is_serving) {
            return Link::Via("is ready, but needs", Node::Workload(need));
        }
    }
    if let Some(last) = last_ended.filter(|last| last.has_failed()) {
        let when = last.report.ending.map(|ending| ago(explainer.now, ending.at)).unwrap_or_default();
        let words = format!("is ready, and was restarted {when}, after it {}", failures(last));
        return Link::Root(words, suspect_container(last));
    }
    match workload.count() {
        1 => root("is ready"),
        count => root(format!("is ready, with all {count} tasks")),
    }
}
