//! Stops the tasks of a draining host, and kills those that pass the deadline. `policy/drain.rs` says what a drain
//! waits for. The replica controller stops each daemon when nothing depends on it any more.

use std::time::Duration;

use crate::base::clock::Now;
use crate::engine::policy::drain;
use crate::engine::state::{Network, State, Wait};
use crate::model::{DesiredState, Kind};

/// After a restart of the agent, its task actors get this long to find out who has exited, before any task is killed.
const RESTART_GRACE: Duration = Duration::from_secs(1);

pub fn stop_tasks(state: &mut State, now: Now) {
    let Some(mut record) = state.drain().cloned() else { return };
    let tasks = state.runs().oldest_first(|run| !run.is_daemon() && !run.has_ended());
    let tasks: Vec<_> = tasks.into_iter().cloned().collect();
    if tasks.is_empty() {
        return;
    }
    let is_past_deadline = state.due_or_wake_at(now, record.deadline.max(state.restored_at() + RESTART_GRACE));
    let services_in_use = drain::services_in_use(state);
    for task in tasks {
        if is_past_deadline {
            if matches!(task.desired(), DesiredState::Kill(_) | DesiredState::Remove) {
                continue;
            }
            let reason = task.requested_stop().cloned().unwrap_or_else(drain::stop_reason);
            state.stop_run(now, task.id(), reason.clone());
            state.set_desired(now, task.id(), DesiredState::Kill(reason));
            if task.is_live() && !task.has_exited() {
                record.killed.push(task.label().to_string());
            }
        } else if task.kind() == Kind::Service
            && task.is_staying()
            && let Some(dependents) = services_in_use.get(task.name())
        {
            state.set_wait(task.id(), Some(Wait::StopsAfter(dependents.clone())));
        } else {
            state.stop_run(now, task.id(), drain::stop_reason());
        }
    }
    state.set_drain(Some(record));
}

/// Asks for a pass at the next moment when something that the drain waits for would be called stuck.
pub fn wake_at_deadlines(state: &mut State, now: Now) {
    if !state.is_draining() {
        return;
    }
    let of_runs = state.runs().all().filter_map(|run| drain::stuck_at(state, run));
    let deadlines = of_runs.chain(drain::volumes_stuck_at(state)).chain(drain::network_given_up_at(state));
    if let Some(next) = deadlines.filter(|moment| *moment > now.at).min() {
        state.wake_at(now, next);
    }
}

/// Decides whether the host's Docker network is to be removed now, which it is when the host is drained or has no run
/// on record. If this returns true, nothing is admitted until the caller sets the network to [`Network::Gone`].
pub fn begin_network_removal(state: &mut State) -> bool {
    let is_unused = state.runs().all().all(|run| state.is_draining() && run.has_ended());
    if !is_unused || state.network() != Network::MayExist {
        return false;
    }
    state.set_network(Network::Removing);
    if let Some(moment) = drain::network_given_up_at(state) {
        state.wake_no_later_than(moment);
    }
    true
}
