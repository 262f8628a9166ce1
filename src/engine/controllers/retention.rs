//! Garbage collection: limits what is kept of ended runs, and forgets the workloads that have been removed.
//!
//! A run is first told to remove its containers and volumes. Its record is forgotten once its task actor reports that
//! done.

use std::cmp::Reverse;
use std::time::Duration;

use crate::base::clock::Now;
use crate::engine::policy::volumes;
use crate::engine::state::{Index, State, TrackedRun, TrackedVolume};
use crate::model::{DesiredState, RunId, Stage};

const ONE_OFFS_KEPT: usize = 50;
/// Whoever ran a one-off has this long to collect its output and exit code, however many others end meanwhile.
const ONE_OFF_KEPT_FOR: Duration = Duration::from_secs(60);

pub fn collect_garbage(state: &mut State, now: Now) {
    let mut expired = expired_one_offs(state, now);
    for run in retained(state) {
        if run.record.discard || (!run.is_one_off() && !is_kept_in_slot(state, run)) {
            expired.push(run.id().clone());
        }
    }
    for id in expired {
        state.set_desired(now, &id, DesiredState::Remove);
    }
    forget_removed_runs(state);
    forget_removed_workloads(state);
}

/// Deletes each volume that was made for a one-off which has ended, unless someone has come to use it otherwise.
pub fn remove_temporary_volumes(state: &mut State) {
    let mut unused = Vec::new();
    for (name, TrackedVolume { record, .. }) in state.volumes() {
        let Some(task) = &record.deleted_after else { continue };
        if state.runs().of_task(task).all(TrackedRun::has_ended) {
            let is_kept =
                record.is_pinned || !record.snapshots.is_empty() || !volumes::dependents(state, name).is_empty();
            unused.push((name.clone(), !is_kept));
        }
    }
    for (name, is_deleted) in unused {
        if let Some(volume) = state.volume_mut(&name) {
            volume.begin_request();
            volume.record.deleted_after = None;
            volume.record.is_being_removed |= is_deleted;
        }
    }
}

/// The ended runs that have not been told to remove themselves.
fn retained(state: &State) -> impl Iterator<Item = &TrackedRun> {
    state.runs().indexed(&Index::Ended).filter(|run| !matches!(run.desired(), DesiredState::Remove))
}

/// The ended one-offs beyond the newest 50, once they have had their minute.
fn expired_one_offs(state: &mut State, now: Now) -> Vec<RunId> {
    let mut one_offs: Vec<_> = retained(state).filter(|run| run.is_one_off()).collect();
    if one_offs.len() <= ONE_OFFS_KEPT {
        return Vec::new();
    }
    one_offs.sort_by_key(|run| Reverse((run.ended_at, run.record.seq)));
    let surplus: Vec<_> = one_offs[ONE_OFFS_KEPT..].iter().map(|run| (run.id().clone(), run.ended_at)).collect();
    let mut expired = Vec::new();
    for (id, ended_at) in surplus {
        if state.due_or_wake_at(now, ended_at + ONE_OFF_KEPT_FOR) {
            expired.push(id);
        }
    }
    expired
}

/// A slot keeps its last ended run, which the restart policy judges, and its last that has logs. The run that made a
/// rollout fail is kept too, and so is the last container of a Compose service that has run, whose files the next one
/// gets. A workload that is being removed keeps nothing once all its runs have ended.
fn is_kept_in_slot(state: &State, run: &TrackedRun) -> bool {
    let workload = state.workload_of(run);
    let is_going = workload.is_none_or(|workload| workload.is_being_removed());
    if is_going && state.runs().of_workload(run.name()).all(TrackedRun::has_ended) {
        return false;
    }
    let slot = state.runs().slot(run.name(), run.record.replica);
    let has_logs = |run: &TrackedRun| run.report.containers.iter().any(|container| container.runtime_id.is_some());
    let has_files = |run: &TrackedRun| {
        run.assignment().task.docker_options().is_some()
            && run.report.containers.iter().any(|container| container.exit_code.is_some())
    };
    let kept = [
        slot.newest(|other| other.has_ended() && has_files(other)).map(TrackedRun::id),
        slot.newest(TrackedRun::has_ended).map(TrackedRun::id),
        slot.newest(|other| other.has_ended() && has_logs(other)).map(TrackedRun::id),
        workload.and_then(|workload| workload.status.rollback.as_ref()?.run.as_ref()),
    ];
    kept.contains(&Some(run.id()))
}

/// Forgets the runs of which nothing is left in Docker.
///
/// A daemon's next attempt is counted from its last, so its last is forgotten only together with the rest. Otherwise a
/// number could be given twice, and a late call about the old container would reach the new one.
fn forget_removed_runs(state: &mut State) {
    let is_removed = |run: &TrackedRun| run.report.stage == Stage::Removed;
    let mut forgotten = Vec::new();
    for run in state.runs().indexed(&Index::Ended).filter(|run| is_removed(run)) {
        let last_remaining = state.runs().of_task(&run.id().task).rfind(|other| !is_removed(other));
        if last_remaining.is_none_or(|other| other.id().attempt > run.id().attempt) {
            forgotten.push(run.id().clone());
        }
    }
    for id in forgotten {
        state.forget_run(&id);
    }
}

fn forget_removed_workloads(state: &mut State) {
    let mut gone = Vec::new();
    for (name, workload) in state.workloads() {
        if workload.is_being_removed() && state.runs().of_workload(name).next().is_none() {
            gone.push(name.clone());
        }
    }
    for name in &gone {
        state.forget_workload(name);
    }
    if !gone.is_empty() {
        state.forget_empty_stacks();
    }
}
