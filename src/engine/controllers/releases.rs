//! Records how the latest release of each stack has fared, from how the rollouts of its members have, and with which
//! secrets.

use crate::base::clock::Now;

use crate::engine::policy::drivers;
use crate::engine::state::{Member, Release, State, WorkloadRecord};
use crate::model::{Kind, ReasonText, ReleaseState, RolloutOutcome};

pub fn record_outcomes(state: &mut State, now: Now) {
    let mut outcomes = Vec::new();
    let mut succeeded = Vec::new();
    for release in state.series_in_use().iter().filter_map(|series| state.releases().latest(series)) {
        if release.state == ReleaseState::Succeeded {
            continue;
        }
        if matches!(release.state, ReleaseState::Deploying | ReleaseState::Failed) {
            outcomes.extend(outcome(state, release).map(|outcome| (release.stack.clone(), outcome)));
        }
        let members = release.members.keys().filter_map(|name| state.workloads().get(name));
        succeeded.extend(members.filter(|workload| workload.kind() != Kind::Job && is_done(state, workload)).cloned());
    }
    for workload in succeeded {
        state.end_rollout(&workload, RolloutOutcome { state: ReleaseState::Succeeded, at: now.wall, reason: None });
    }
    for (stack, outcome) in outcomes {
        state.set_latest_release_state(&stack, outcome);
    }
    record_secrets(state);
}

/// Records the secrets of each member's newest working task, so that a rollback can say which have changed since. The
/// tasks of a rollout do not count until it has succeeded.
fn record_secrets(state: &mut State) {
    let mut learned = Vec::new();
    for workload in state.workloads().values() {
        if !workload.spec().task().has_secrets() || workload.is_rolling_out() || workload.is_rolled_back() {
            continue;
        }
        let member = state.releases().latest(&workload.series()).and_then(|latest| latest.members.get(&workload.name));
        let working =
            state.runs().of_workload(&workload.name).filter(|run| run.is_serving() && workload.is_current(run));
        if let Some(member) = member.filter(|member| member.since == workload.status.release)
            && let Some(newest) = working.max_by_key(|run| run.record.seq)
            && !newest.report.secrets.is_empty()
            && newest.report.secrets != member.secrets
        {
            learned.push((workload.clone(), newest.report.secrets.clone()));
        }
    }
    for (workload, secrets) in learned {
        state.record_secrets(&workload.series(), &workload.name, secrets);
    }
}

/// Records that the workload's definition has failed, and is not rolled back.
pub fn record_failure(state: &mut State, now: Now, workload: &WorkloadRecord, reason: &ReasonText) {
    state.end_rollout(
        workload,
        RolloutOutcome { state: ReleaseState::Failed, at: now.wall, reason: Some(reason.to_string()) },
    );
    if let Some(release) = state.releases().latest(&workload.series())
        && release.state == ReleaseState::Deploying
        && release.members.get(&workload.name).is_some_and(|member| is_judged(release, member, workload))
    {
        state.set_latest_release_state(&workload.series(), ReleaseState::Failed);
    }
}

fn outcome(state: &State, release: &Release) -> Option<ReleaseState> {
    let mut has_succeeded = true;
    for (name, member) in &release.members {
        let Some(workload) = state.workload(name) else { continue };
        if workload.is_rolled_back() && !is_in_force(state, member, workload) {
            return Some(ReleaseState::RolledBack);
        }
        has_succeeded &= !is_judged(release, member, workload) || is_done(state, workload);
    }
    has_succeeded.then_some(ReleaseState::Succeeded)
}

fn is_in_force(state: &State, member: &Member, workload: &WorkloadRecord) -> bool {
    member.since == workload.status.release && state.releases().spec_of(member).task() == workload.spec().task()
}

/// A release answers for what it has changed, and for a rollout that was still under way when it was made. A workload
/// that was broken before does not keep every later release from succeeding.
fn is_judged(release: &Release, member: &Member, workload: &WorkloadRecord) -> bool {
    member.since == release.number || workload.is_rolling_out()
}

/// Whether the workload is stable, or is meant to have no task that could show it to be.
fn is_done(state: &State, workload: &WorkloadRecord) -> bool {
    workload.status.is_stable || workload.count() == 0 || drivers::is_idle(state, workload)
}
