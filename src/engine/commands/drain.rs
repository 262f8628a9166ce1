//! `drain`, `shutdown` and `resume`: record that the host is to be drained, or is to take work again.

use std::time::Duration;

use crate::base::clock::Now;
use crate::engine::policy::{drain_plan, restart};
use crate::engine::state::{DrainRecord, State};
use crate::model::{Drain, DrainCause, Kind, RequestError};
use crate::spec::{DURATION_MAX, Problem, Problems};

/// Begins a drain. Asking again can move the deadline and take the daemons in too, but takes nothing back.
pub fn drain(state: &mut State, now: Now, request: &Drain) -> Result<(), RequestError> {
    if request.deadline.is_some_and(|deadline| deadline > DURATION_MAX) {
        return Err(Problems::from(Problem::new("deadline", "this is more than a year; give less")).into());
    }
    let deadline = now.at + request.deadline.unwrap_or_else(|| drain_plan::longest_drain(state));
    let is_shutdown = request.cause == DrainCause::Shutdown;
    let Some(mut drain) = state.drain().cloned() else {
        state.set_drain(Some(DrainRecord {
            cause: request.cause,
            deadline,
            keep_daemons: request.keep_daemons,
            killed: Vec::new(),
            keeps_daemons_after_boot: false,
        }));
        return Ok(());
    };

    drain.cause = drain.cause.max(request.cause);
    // A shutdown stops the daemons that an operator has asked to keep, but only until the next boot.
    let was_keeping_daemons = drain.keep_daemons || drain.keeps_daemons_after_boot;
    drain.keep_daemons &= request.keep_daemons;
    drain.keeps_daemons_after_boot =
        was_keeping_daemons && !drain.keep_daemons && (is_shutdown || request.keep_daemons);
    if is_shutdown {
        drain.deadline = drain.deadline.min(deadline);
    } else if request.deadline.is_some() {
        drain.deadline = deadline;
    }
    state.set_drain(Some(drain));
    Ok(())
}

/// Begins a drain that is over within `budget`, and takes no longer than any other. Asking again gives it no more time.
pub fn shut_down(state: &mut State, now: Now, budget: Duration) -> Result<(), RequestError> {
    let deadline = drain_plan::plan(state).tasks_within(budget).min(drain_plan::longest_drain(state)).min(DURATION_MAX);
    drain(state, now, &Drain { cause: DrainCause::Shutdown, deadline: Some(deadline), keep_daemons: false })
}

/// Ends the drain if its cause is `up_to_cause` or a weaker one, in the order of [`DrainCause`]. Returns whether it
/// did.
pub fn resume(state: &mut State, up_to_cause: DrainCause) -> bool {
    if state.drain().is_none_or(|drain| drain.cause > up_to_cause) {
        return false;
    }
    state.set_drain(None);
    // A service whose exit was final starts again, as after a reboot.
    let mut last_runs = Vec::new();
    for service in state.workloads_of_kind(Kind::Service) {
        for (_, slot) in state.runs().slots(service).filter(|(_, slot)| restart::has_given_up(service, slot)) {
            last_runs.extend(slot.iter().map(|run| run.id().clone()));
        }
    }
    for id in last_runs {
        state.ignore_outcome(&id);
    }
    // A daemon that starts on demand stays down until something needs it again.
    let demanded = state.workloads().values().filter(|workload| workload.status.is_demanded);
    for name in demanded.map(|workload| workload.name.clone()).collect::<Vec<_>>() {
        state.update_workload(&name, |workload| workload.status.is_demanded = false);
    }
    true
}
