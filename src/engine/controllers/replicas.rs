//! Keeps each daemon, service and job at its count: fills the empty slots, and stops the runs that are not wanted.

use std::sync::Arc;

use super::runs::{create_run, daemons_first, replaced, stop_unless_spared};
use crate::base::clock::Now;
use crate::engine::policy::drain::{self, InUse};
use crate::engine::policy::{dependencies, drivers, writers};
use crate::engine::state::{Label, Slot, State, TrackedRun, TrackedVolume, Wait, WorkloadRecord};
use crate::model::{Kind, RunId, StopCode, StopReason};
use crate::spec::Name;

enum Action {
    Create {
        replica: u32,
    },
    Stop(RunId, StopReason),
    /// The workload's needs have changed, which replaces no run.
    UpdateNeeds(RunId),
}

pub fn reconcile_replicas(state: &mut State, now: Now) {
    let daemons_in_use = drain::daemons_in_use(state, now);
    let is_frozen = dependencies::are_daemons_frozen(state);
    for workload in daemons_first(state) {
        let mut stop = requested_stop(state, &workload);
        if stop.is_none() && state.is_draining() {
            // The drain controller stops the tasks, in its own order.
            if workload.kind() != Kind::Daemon {
                continue;
            }
            stop = drained_stop(state, &workload, daemons_in_use.as_ref());
        }

        let needs = dependencies::split_needs(state, workload.spec().needs());
        let mut actions = Vec::new();
        for (replica, slot) in state.runs().slots(&workload) {
            if let Some(reason) = &stop {
                stop_all(slot, reason, &mut actions);
            } else if replica >= workload.count() && workload.kind() == Kind::Service {
                // `scale_down.rs` stops these.
            } else if !keep_filled(&workload, slot, &needs, is_frozen, &mut actions) && replica < workload.count() {
                actions.push(Action::Create { replica });
            }
        }
        for action in actions {
            match action {
                Action::Create { replica } => create_run(state, now, &workload, replica),
                Action::Stop(id, reason) => stop_unless_spared(state, now, &id, reason),
                Action::UpdateNeeds(id) => state.set_needs(&id, needs.0.clone(), needs.1.clone()),
            }
        }
    }
}

fn stop_all(slot: &Slot, reason: &StopReason, actions: &mut Vec<Action>) {
    for run in slot.iter().filter(|run| !run.is_leaving() && !run.has_ended()) {
        actions.push(Action::Stop(run.id().clone(), reason.clone()));
    }
}

/// Stops the slot's runs that are unhealthy, or outdated and not yet admitted. Returns whether the slot then still has
/// a run that is live or pending.
fn keep_filled(
    workload: &WorkloadRecord,
    slot: &Slot,
    (daemons, needed_workloads): &(Vec<Name>, Vec<Name>),
    is_frozen: bool,
    actions: &mut Vec<Action>,
) -> bool {
    let mut is_filled = false;
    for run in slot.iter().filter(|run| !run.has_ended()) {
        let is_current = workload.is_current(run);
        if is_current && (run.record.needed_daemons != *daemons || run.record.needed_workloads != *needed_workloads) {
            actions.push(Action::UpdateNeeds(run.id().clone()));
        }
        let stop = match &run.report.health_error {
            _ if run.is_pending() && !is_current => Some(replaced()),
            Some(error) if !is_frozen => Some(StopCode::Unhealthy.because(error.prefixed("container "))),
            _ => None,
        };
        is_filled |= run.is_live() || (run.is_pending() && stop.is_none());
        if let Some(reason) = stop {
            actions.push(Action::Stop(run.id().clone(), reason));
        }
    }
    is_filled
}

/// The reason to stop a workload that the user has stopped, once all that was to go before it has gone.
fn requested_stop(state: &mut State, workload: &WorkloadRecord) -> Option<StopReason> {
    let request = workload.desired.stop.as_ref()?;
    let runs = request.after.iter().filter_map(|id| state.runs().get(id)).filter(|run| run.is_live());
    let mut dependents: Vec<_> = runs.map(TrackedRun::label).collect();
    if request.after_volumes {
        dependents.extend(drivers::live_volumes_of(state, workload).map(TrackedVolume::label));
    }
    // If it has a successor, its dependents may be waiting for that successor, which in turn waits for this one's exit.
    if dependents.is_empty() || writers::has_successor(state, workload) {
        let message = if request.remove { "removed by request" } else { "stopped by request" };
        return Some(StopCode::Requested.because(message));
    }
    show_stops_after(state, workload, &dependents.into());
    None
}

/// The reason to stop a daemon that the drain has reached. Until then, the daemon is restarted if it dies.
fn drained_stop(state: &mut State, daemon: &WorkloadRecord, in_use: Option<&InUse>) -> Option<StopReason> {
    match in_use?.get(&daemon.name) {
        Some(dependents) => {
            show_stops_after(state, daemon, dependents);
            None
        }
        None => Some(drain::stop_reason()),
    }
}

/// Shows on the workload's live runs that they are to stop, and what they wait for.
fn show_stops_after(state: &mut State, workload: &WorkloadRecord, dependents: &Arc<[Label]>) {
    let live = state.runs().of_workload(&workload.name).filter(|run| run.is_live());
    for id in live.map(|run| run.id().clone()).collect::<Vec<_>>() {
        state.set_wait(&id, Some(Wait::StopsAfter(dependents.clone())));
    }
}
