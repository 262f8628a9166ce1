//! Decides when a run has settled, which is when it has served for its `rollout.settle`.
//!
//! Docker's event for an exit can be late or lost. So when that time is over, the run is inspected once more, and it
//! settles only if it is still ready then.

use crate::base::clock::{Moment, Now};
use crate::engine::state::{Index, State, TrackedRun};
use crate::model::Kind;

pub fn mark_settled_runs(state: &mut State, now: Now) {
    for run in state.runs().copy_of(&Index::Settling) {
        match settles_at(state, &run).filter(|moment| Some(*moment) > run.report.inspected_at) {
            Some(moment) if state.due_or_wake_at(now, moment) => state.request_inspection(run.id(), moment),
            Some(_) => {}
            None => state.mark_settled(run.id()),
        }
    }
}

/// When the run's time to settle is over, or `None` if it has no such time. An outdated run has one too, because an
/// apply can make it current again.
fn settles_at(state: &State, run: &TrackedRun) -> Option<Moment> {
    let workload = state.workload_of(run).filter(|workload| workload.kind() != Kind::Job)?;
    let settle = workload.spec().rollout().settle;
    // A run that has settled under an earlier agent does not start over when this agent first sees it.
    let settled_before_restart =
        workload.status.is_stable && run.record.since < state.restored_at() && run.record.history.failures == 0;
    (run.is_serving() && !settle.is_zero() && !settled_before_restart).then_some(run.ready_at + settle)
}
