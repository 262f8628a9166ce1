//! Puts each task into its service's name and ports when it is ready, and takes it out before it is signalled.
//!
//! Any controller or command may tell a run to stop. That takes the run out of the next table, and its task actor hears
//! of the stop only once the run has no endpoint any more. So the order holds whatever the reason for the stop is.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use crate::base::clock::{Moment, Now};
use crate::engine::policy::{endpoints, system, table};
use crate::engine::state::{Endpoint, Index, IngressWait, State, Wait};
use crate::model::ingress::Table;

const USUAL_ANSWER_TIME: Duration = Duration::from_secs(1);

/// Brings each run's endpoint up to date with its report, and confirms those that the system daemons have taken in.
pub fn update_endpoints(state: &mut State, now: Now) {
    if !system::is_in_use(state) {
        return;
    }
    let mut changes = Vec::new();
    let mut waits = Vec::new();
    for workload in state.workloads().values() {
        for run in state.runs().of_workload(&workload.name).filter(|run| run.is_live() || run.endpoint().is_some()) {
            let mut endpoint = endpoints::observed(workload, run);
            let is_unchanged = endpoint.as_ref() == run.endpoint();
            if let Some(Endpoint { is_ready: true, is_confirmed: is_confirmed @ false, .. }) = &mut endpoint
                && !run.is_leaving()
            {
                if !run.needs_confirmation() {
                    *is_confirmed = true;
                } else if is_unchanged {
                    match endpoints::wait_to_join(state, workload, run) {
                        Some(wait) => waits.push((run.id().clone(), wait, run.ready_at)),
                        None => *is_confirmed = true,
                    }
                }
            }
            if endpoint.as_ref() != run.endpoint() {
                changes.push((run.id().clone(), endpoint));
            }
        }
    }
    for (id, endpoint) in changes {
        state.set_endpoint(now, &id, endpoint.map(Arc::new));
    }
    for (id, wait, since) in waits {
        if is_worth_showing(state, now, &wait, since) {
            state.set_wait(&id, Some(Wait::Ingress(wait, None)));
        }
    }
}

/// Every task waits a moment for the daemons to answer, so that shows only if it takes longer.
fn is_worth_showing(state: &mut State, now: Now, wait: &IngressWait, since: Moment) -> bool {
    let is_for_an_answer = matches!(wait, IngressWait::FirstReport | IngressWait::Table(_) | IngressWait::Removal(_));
    !is_for_an_answer || state.due_or_wake_at(now, since + USUAL_ANSWER_TIME)
}

/// Lets each leaving task be signalled once it has finished its requests, or has had its time for them.
pub fn finish_withdrawals(state: &mut State, now: Now) {
    for run in state.runs().copy_of(&Index::Withdrawing) {
        let Some(endpoint) = run.endpoint() else { continue };
        let deadline = endpoints::signalled_by(state, &run, endpoint);
        match endpoints::wait_to_leave(state, &run, endpoint) {
            Some(wait) if !state.due_or_wake_at(now, deadline) => {
                if is_worth_showing(state, now, &wait, run.record.since) {
                    state.set_wait(run.id(), Some(Wait::Ingress(wait, Some(now.wall_at(deadline)))));
                }
            }
            _ => state.set_endpoint(now, run.id(), None),
        }
    }
}

/// Derives the table. Returns whether another pass is needed, because it is now known which table to wait for.
pub fn update_table(state: &mut State) -> bool {
    let table = if system::is_in_use(state) { table::build(state) } else { Table::default() };
    state.set_table(table)
}
