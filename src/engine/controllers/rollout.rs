//! Replaces outdated runs, a step at a time. `rollback.rs` decides when a rollout has succeeded and when it gives up.
//!
//! A new run pulls its images and waits for what it needs while the old one serves. A daemon's old run then exits
//! before the new one starts, unless the two may overlap. A job that is running is left to finish. A service's new task
//! starts beside the old one if its limits and the host allow that, and the old one stops when the new one has settled:
//!
//! ```text
//!  created ─► prepared ─┬─ may surge ─► starts ─► ready ─► settled ─► the old one is stopped
//!                       └─ may not ───► the old one is stopped, if enough stay healthy ─► it has exited ─► starts
//! ```

use super::runs::{create_run, daemons_first, replaced, stop_unless_spared};
use crate::base::clock::Now;
use crate::engine::policy::dependencies::{self, DependencyStatus};
use crate::engine::policy::{drivers, replacement};
use crate::engine::state::{State, TrackedRun, TrackedVolume, Wait, WorkloadRecord};
use crate::model::{DesiredState, Kind, RunId, Stage};

/// Creates the next new runs of each rollout, and stops the old runs of daemons.
pub fn advance_rollouts(state: &mut State, now: Now) {
    if dependencies::are_daemons_frozen(state) {
        return;
    }
    for workload in daemons_first(state) {
        if !state.runs().of_workload(&workload.name).any(|run| workload.needs_replacing(run)) {
            continue;
        }
        match workload.kind() {
            Kind::Service => advance_service(state, now, &workload),
            Kind::Daemon if hold_upgrade(state, &workload) => {}
            Kind::Daemon if workload.spec().overlaps() => replace_start_first(state, now, &workload),
            Kind::Daemon => replace_stop_first(state, now, &workload),
            Kind::Job | Kind::Task => {}
        }
    }
}

/// Stops a daemon's old run only when the new one is ready to start, which keeps the gap short.
fn replace_stop_first(state: &mut State, now: Now, daemon: &WorkloadRecord) {
    let Some(new) = state.runs().slot(&daemon.name, 0).newest(|run| daemon.is_current_and_active(run)) else {
        return create_run(state, now, daemon, 0);
    };
    if new.is_live() || (new.report.stage == Stage::Prepared && DependencyStatus::of(state).wait_of(new).is_none()) {
        stop_outdated(state, now, daemon, None);
    }
}

/// Keeps the newest of a daemon's old runs that serves, and only until the new run serves.
fn replace_start_first(state: &mut State, now: Now, daemon: &WorkloadRecord) {
    let slot = state.runs().slot(&daemon.name, 0);
    let new = slot.newest(|run| run.is_serving() && daemon.is_current(run));
    let old = slot.newest(|run| daemon.needs_replacing(run) && (run.report.ready || run.report.status_unknown));
    let kept = new.or(old).map(|run| run.id().clone());
    if !slot.any(|run| !run.has_ended() && daemon.is_current(run)) {
        create_run(state, now, daemon, 0);
    }
    stop_outdated(state, now, daemon, kept.as_ref());
}

fn stop_outdated(state: &mut State, now: Now, daemon: &WorkloadRecord, except: Option<&RunId>) {
    let outdated: Vec<_> = replacement::outdated_runs(state, daemon).iter().map(|run| run.id().clone()).collect();
    for id in outdated.iter().filter(|id| Some(*id) != except) {
        state.stop_run(now, id, replaced());
    }
}

/// Leaves an outdated CSI driver with `holdUpgrade` running while it has volumes, whose mounts would die with it.
/// Returns whether it did.
fn hold_upgrade(state: &mut State, daemon: &WorkloadRecord) -> bool {
    if !daemon.spec().driver().is_some_and(|csi| csi.hold_upgrade) {
        return false;
    }
    let volumes: Vec<_> = drivers::live_volumes_of(state, daemon).map(TrackedVolume::label).collect();
    let old = state.runs().slot(&daemon.name, 0).newest(|run| run.is_serving() && !daemon.is_current(run));
    match old {
        Some(old) if !volumes.is_empty() => {
            state.set_wait(&old.id().clone(), Some(Wait::UpgradeHeld(volumes)));
            true
        }
        _ => false,
    }
}

/// Creates a service's next new tasks. One goes first. After that, as many are unsettled at a time as have settled, so
/// the steps are 1, 1, 2, 4 and so on.
fn advance_service(state: &mut State, now: Now, service: &WorkloadRecord) {
    // A new task that has failed is judged once it has exited, and no other may follow it before that.
    if state.runs().of_workload(&service.name).any(|run| is_stopping_for_failure(run) && service.is_current(run)) {
        return;
    }
    let slots = state.runs().slots(service);
    let new_tasks = slots.clone().filter_map(|(_, slot)| slot.newest(|run| service.is_current_and_active(run)));
    let (settled, unsettled): (Vec<_>, Vec<_>) = new_tasks.partition(|new| service.has_settled(new));
    let mut step = settled.len().max(1).saturating_sub(unsettled.len());

    let mut replicas = Vec::new();
    // A task beyond the count may still serve, and is not replaced.
    for (replica, slot) in slots.take(service.count() as usize) {
        let Some(old) = slot.newest(|run| service.needs_replacing(run)) else { continue };
        // An old task that is down is replaced outside the step, since nothing is lost by that.
        if !slot.any(|run| service.is_current_and_active(run)) && (step > 0 || old.is_down()) {
            step = step.saturating_sub(1);
            replicas.push(replica);
        }
    }
    for replica in replicas {
        create_run(state, now, service, replica);
    }
}

/// Stops each old task of a service that the service can now do without.
pub fn stop_old_replicas(state: &mut State, now: Now) {
    if state.is_draining() {
        return;
    }
    let to_stop = replacement::services_in_rollout(state).flat_map(|service| dispensable_tasks(state, service));
    for id in to_stop.collect::<Vec<_>>() {
        stop_unless_spared(state, now, &id, replaced());
    }
}

/// The old tasks whose replacements have settled or need their place, as far as enough tasks stay healthy.
fn dispensable_tasks(state: &State, service: &WorkloadRecord) -> Vec<RunId> {
    let is_healthy = |run: &&TrackedRun| service.has_settled(run) || (run.is_serving() && !service.is_current(run));
    let mut healthy = state.runs().of_workload(&service.name).filter(is_healthy).count();
    let mut dispensable = Vec::new();
    for (_, slot) in state.runs().slots(service) {
        let Some(new) = slot.newest(|run| service.is_current_and_active(run)) else { continue };
        let needs_the_place = new.needs_a_place();
        let mut is_being_vacated = slot.any(|run| run.is_live() && run.is_leaving());
        for old in slot.iter().rev().filter(|run| service.needs_replacing(run)) {
            let healthy_after = healthy - usize::from(old.is_serving());
            let may_stop = if old.is_down() {
                new.is_live() || needs_the_place
            } else {
                let is_due = service.has_settled(new) || (needs_the_place && !is_being_vacated);
                is_due && healthy_after >= replacement::minimum_healthy(state, service, old)
            };
            if may_stop {
                healthy = healthy_after;
                is_being_vacated = true;
                dispensable.push(old.id().clone());
            }
        }
    }
    dispensable
}

fn is_stopping_for_failure(run: &TrackedRun) -> bool {
    run.is_live() && matches!(run.desired(), DesiredState::Stop(reason) if reason.code.is_failure())
}
