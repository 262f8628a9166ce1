//! What `apply` does about secrets whose values have changed: it rolls their users, as `restart` would.
//!
//! A user whose old task would have to stop first is only reported. A rollback cannot bring the old value back, so a
//! wrong value would keep that user down, and a database may not expect its password file to change at all. Jobs are
//! left alone, since a job that has succeeded does not run again and any other reads its secrets when it next runs.

use std::collections::BTreeSet;

use super::{restart, stacks};
use crate::base::clock::Now;
use crate::engine::policy::{replacement, selector};
use crate::engine::state::{State, TrackedRun, WorkloadRecord};
use crate::model::{Apply, ApplySource, Change, ChangeKind, Kind, ReleaseNumber, RequestError, StopCode};
use crate::ports::secrets::{ChangedSecrets, SecretHashes};
use crate::spec::{Difference, Name, SecretRef, Stack};

/// Whether an apply from this source replaces tasks for a changed secret. Nobody has asked for the apply at the agent's
/// start, and a rollback only reports. An ECS call either changes a count, which must replace nothing, or replaces
/// every task anyway.
pub fn rolls_users(source: &ApplySource) -> bool {
    matches!(source, ApplySource::Client | ApplySource::Up | ApplySource::Reload)
}

/// Whether the request looks for changed secrets.
pub fn are_checked_by(request: &Apply) -> bool {
    let mut specs = request.stacks.iter().flat_map(Stack::workloads).map(|(_, spec)| spec);
    (rolls_users(&request.source) || matches!(request.source, ApplySource::Rollback(_)))
        && specs.any(|spec| spec.task().has_secrets())
}

/// The hashes to compare the present values with: those of the release for a rollback, and else those of the tasks.
pub fn to_check(state: &State, request: &Apply) -> SecretHashes {
    if let ApplySource::Rollback(number) = request.source {
        let releases =
            request.stacks.iter().filter_map(|stack| state.releases().get(&super::releases::series(stack), number));
        return SecretHashes::union(
            releases.flat_map(|release| release.members.values()).map(|member| &member.secrets),
        );
    }
    let mut runs = Vec::new();
    for mut stack in request.stacks.iter().cloned() {
        stacks::name_after_its_file(state, &mut stack);
        for workload in state.workloads_of_stack(&stack.name) {
            runs.extend(state.runs().of_workload(&workload.name).filter(|run| is_user(run)));
        }
    }
    SecretHashes::union(runs.into_iter().map(|run| &run.report.secrets))
}

/// Replaces the tasks of one applied workload that hold an older value, as far as that is safe. The new tasks belong to
/// `release`.
pub fn roll_user(
    state: &mut State,
    now: Now,
    change: &mut Change,
    release: ReleaseNumber,
    secrets: &ChangedSecrets,
) -> Result<(), RequestError> {
    let name = &change.name;
    let workload = &state.workloads()[name];
    let (pending, live): (Vec<_>, Vec<_>) = holders(state, name, secrets).into_iter().partition(|run| run.is_pending());
    if !live.is_empty() && live.iter().all(|old| why_not_rolled(state, workload, old).is_none()) {
        restart::restart_workload(state, now, name)?;
        state.update_workload(name, |workload| workload.status.release = release);
        change.change = ChangeKind::Changed;
        return Ok(());
    }
    // A run that has read its secrets and still waits would start with the older value. Its successor reads them anew.
    for id in pending.iter().map(|run| run.id().clone()).collect::<Vec<_>>() {
        state.stop_run(now, &id, StopCode::Replaced.because("replaced before its start, as a secret has changed"));
    }
    Ok(())
}

/// Adds to the diff of a change each secret of which its new tasks get a new value.
pub fn explain(before: &State, after: &State, change: &mut Change, secrets: &ChangedSecrets) {
    if change.change != ChangeKind::Changed {
        return;
    }
    let kept = older_secrets(&holders(after, &change.name, secrets), secrets);
    let renewed = &older_secrets(&holders(before, &change.name, secrets), secrets) - &kept;
    let differences = renewed.iter().map(|secret| Difference {
        field: format!("secret {secret}"),
        from: "(old value)".into(),
        to: "(new value)".into(),
    });
    // These come first, because only the first few differences are shown, and no file of the user's shows these.
    change.diff.splice(..0, differences);
}

/// Says what the request has left undone about changed secrets, and which secrets could not be checked.
pub fn notes(
    before: &State,
    after: &State,
    request: &Apply,
    changes: &[Change],
    secrets: &ChangedSecrets,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let ApplySource::Rollback(number) = request.source {
        for secret in secrets.among(&to_check(before, request)) {
            notes.push(format!(
                "note: secret {secret} has changed since release {number}, and a rollback does not restore its value"
            ));
        }
    } else {
        for workload in changes.iter().filter_map(|change| after.workload(&change.name)) {
            notes.extend(notes_on_user(after, workload, secrets));
        }
    }
    notes.extend(secrets.errors.iter().map(|error| format!("warning: {error}; it counts as unchanged")));
    notes
}

/// A note for each changed secret that the workload is not rolled for, because it would stop first.
fn notes_on_user(state: &State, workload: &WorkloadRecord, secrets: &ChangedSecrets) -> Vec<String> {
    let holders = holders(state, &workload.name, secrets);
    let Some(why) = holders.iter().find_map(|old| why_not_rolled(state, workload, old)) else { return Vec::new() };
    let (label, target) = (workload.label(), selector::target_of(state, workload));
    let note = |secret| {
        format!(
            "note: secret {secret} has changed, but {label} keeps the old value: it would have to stop first, as \
             {why}; `longshore restart {target}` gives it the new value"
        )
    };
    older_secrets(&holders, secrets).into_iter().map(note).collect()
}

/// Whether the run is a daemon's or a service's, and is live or about to be.
fn is_user(run: &TrackedRun) -> bool {
    run.kind() != Kind::Job && (run.is_staying() || run.is_pending())
}

/// The workload's runs that hold an older value, and that nothing else is about to replace or stop.
fn holders<'a>(state: &'a State, name: &Name, secrets: &ChangedSecrets) -> Vec<&'a TrackedRun> {
    let Some(workload) = state.workload(name) else { return Vec::new() };
    let is_kept = |run: &&TrackedRun| is_user(run) && workload.is_current(run) && run.record.replica < workload.count();
    let kept = state.runs().of_workload(name).filter(is_kept);
    kept.filter(|run| !secrets.among(&run.report.secrets).is_empty()).collect()
}

fn older_secrets(runs: &[&TrackedRun], secrets: &ChangedSecrets) -> BTreeSet<SecretRef> {
    runs.iter().flat_map(|run| secrets.among(&run.report.secrets)).collect()
}

/// Why `old` would have to stop before its replacement starts, if it would.
fn why_not_rolled(state: &State, workload: &WorkloadRecord, old: &TrackedRun) -> Option<String> {
    if workload.kind() == Kind::Daemon {
        return (!workload.spec().overlaps()).then(|| "it does not have `update: overlap`".to_owned());
    }
    let why = replacement::why_stops_first(state, workload, old);
    why.or_else(|| replacement::why_cannot_surge(state, workload, old)).map(|why| why.to_string())
}
