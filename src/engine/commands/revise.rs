//! Records one workload of an apply over what was there: what stays, what is replaced, and what is tried again.

use std::sync::Arc;

use super::restart;
use crate::base::clock::Now;
use crate::engine::policy::pins;
use crate::engine::state::{LastStable, State, WorkloadRecord, can_keep_runs};
use crate::model::{ApplySource, ChangeKind, ReleaseNumber, WorkloadState};
use crate::spec::Pins;

/// Records one workload. An apply is also how a user says "try again now", so it ends a stop, a back-off, a rollback
/// and a restart policy's giving up.
///
/// `new` has the pins and the number of the release that is being made, and `was` is the state before the apply.
pub fn record(
    state: &mut State,
    now: Now,
    source: &ApplySource,
    new: &WorkloadRecord,
    was: Option<WorkloadState>,
) -> ChangeKind {
    let Some(old) = state.workloads().get(&new.name).cloned() else {
        state.put_workload(new.clone());
        return ChangeKind::Created;
    };
    // Nobody has asked for the apply at the agent's start, so it must not undo a stop or a rollback. The same holds for
    // orders that a fleet repeats.
    let is_unasked = *source == ApplySource::Startup || (source.is_fleet() && !old.is_being_removed());
    if is_unasked && old.desired.spec == *new.spec() && !old.status.is_incomplete {
        state.update_workload(&new.name, |old| old.desired.is_from_directory = new.desired.is_from_directory);
        return ChangeKind::Unchanged;
    }
    // A fleet changes the definition whenever it changes the pins, and one image can have another id on each host.
    let keeps_runs =
        can_keep_runs(old.spec(), new.spec()) && (source.is_fleet() || pins::runs_with(state, &old, &new.status.pins));
    let next = revised(state, &old, new, keeps_runs);
    let retry = if !keeps_runs {
        restart::Retry::Everything
    } else if was == Some(WorkloadState::Ready) {
        restart::Retry::EarlierDefinitions
    } else {
        restart::Retry::Failures
    };
    restart::try_again(state, now, &next, retry);

    let was_on_its_way = matches!(was, Some(WorkloadState::Ready | WorkloadState::Converging | WorkloadState::Idle));
    let is_finished_job = next.is_finished_job();
    // Where the runs stay, the apply may still know more than their pins do, such as the digest of an image.
    let mut pins = Pins { pulls_first: next.status.pins.pulls_first, ..Pins::clone(&new.status.pins) };
    pins.fill_images_from(&next.status.pins);
    state.put_workload(next);
    state.refine_pins(&new.name, pins);

    if old.spec() != new.spec() || !keeps_runs {
        ChangeKind::Changed
    } else if was_on_its_way || is_finished_job {
        ChangeKind::Unchanged
    } else {
        ChangeKind::Started
    }
}

/// The record that results from applying `new` over `old`.
fn revised(state: &State, old: &WorkloadRecord, new: &WorkloadRecord, keeps_runs: bool) -> WorkloadRecord {
    let mut next = old.clone();
    next.clear_rollback();
    if !keeps_runs {
        next.begin_rollout(restart::seems_to_work(state, old));
        next.status.uses_port_address = true;
        next.status.release = new.status.release;
        next.status.pins = Arc::clone(&new.status.pins);
        // To apply the last stable definition again in mid-rollout is to go back to it, and its runs stay.
        let is_applied_again = |last: &mut LastStable| {
            old.is_rolling_out() && can_keep_runs(&last.spec, new.spec()) && last.pins.agrees_with(&new.status.pins)
        };
        if let Some(last_stable) = next.status.last_stable.take_if(is_applied_again) {
            next.return_to(&last_stable);
        } else if next.has_succeeded_with(new.spec(), &new.status.pins) {
            next.mark_stable();
        } else if let Some((release, pins)) = matching_tasks(state, &next, new) {
            next.status.release = release;
            next.status.pins = pins;
        }
    }
    next.status.is_incomplete = false;
    next.status.is_demanded &= !old.is_stopped();
    next.desired = new.desired.clone();
    next.desired.shared_with.clone_from(&old.desired.shared_with);
    next.desired.revision = old.desired.revision + u32::from(old.spec() != new.spec() || !keeps_runs);
    next.desired.definition_count = old.desired.definition_count + u32::from(!keeps_runs || old.is_rolled_back());
    next.desired.had_one_task = new.count() == 0 && (old.count() == 1 || old.desired.had_one_task);
    next
}

/// The release and the pins of any tasks that already are what is applied, although their definition never became
/// stable. They stay.
fn matching_tasks(state: &State, next: &WorkloadRecord, new: &WorkloadRecord) -> Option<(ReleaseNumber, Arc<Pins>)> {
    let mut candidate = new.clone();
    candidate.status.generation = next.status.generation;
    for run in state.runs().of_workload(&new.name).filter(|run| run.is_staying()) {
        candidate.status.release = run.assignment().workload_ref.as_ref()?.release;
        candidate.status.pins = run.assignment().pins.clone();
        if candidate.is_current(run) && pins::runs_with(state, &candidate, &new.status.pins) {
            return Some((candidate.status.release, candidate.status.pins));
        }
    }
    None
}
