//! The controllers, which move the state towards what the user has asked for. They read no clock and do no I/O.
//!
//! Each pass considers the whole host and remembers nothing of the last pass. That is why recovery needs no code of its
//! own: the first pass of a restarted agent decides what the dead one would have.

mod admission;
mod dependents;
mod drain;
mod endpoints;
mod on_demand;
mod releases;
mod replicas;
mod retention;
mod rollback;
mod rollout;
mod runs;
mod scale_down;
mod schedules;
mod settle;
mod system;
#[cfg(test)]
mod tests;
mod volumes;

pub use self::drain::begin_network_removal;
pub use self::rollback::abort_rollout;
pub use self::schedules::start_scheduled_run;
pub use self::system::reconcile_daemon;
use super::state::State;
use crate::base::clock::Now;

/// Runs passes of the controllers until no rollout reaches a new verdict and no endpoint changes. That is usually one
/// pass.
pub fn reconcile(state: &mut State, now: Now) {
    loop {
        // A definition that has failed is rolled back before the pass, which would otherwise start it once more.
        rollback::check_failures(state, now);
        pass(state, now);
        // What a run waits for is known only after a pass. A verdict changes what the next pass has to do.
        let has_new_verdict = rollback::check_progress_deadlines(state, now);
        if !endpoints::update_table(state) && !has_new_verdict {
            break;
        }
    }
    releases::record_outcomes(state, now);
    debug_assert_eq!(state.check_invariants(), Ok(()));
}

/// Calls each controller once. Each comment says why its step stands where it does.
fn pass(state: &mut State, now: Now) {
    state.begin_pass();
    // First, because a task serves only once its endpoint is confirmed, and every other step asks which tasks serve.
    endpoints::update_endpoints(state, now);
    // Before the rollouts, whose next step follows from the tasks that have settled.
    settle::mark_settled_runs(state, now);
    // Early, so that no later step starts or replaces a task that the drain is stopping.
    drain::stop_tasks(state, now);
    // Before the volumes get their assignments.
    retention::remove_temporary_volumes(state);
    // Before the replicas, because a volume that is wanted keeps its driver running.
    volumes::assign_volumes(state);
    // Before the replicas, which create no run for a daemon that nothing has needed.
    on_demand::start_on_demand(state);
    reconcile_workloads(state, now);
    // After the workloads, so that a run is given its first desired state in the pass that creates it.
    admission::admit(state, now);
    // After admission, which shows the new tasks that only an old task keeps out.
    rollout::stop_old_replicas(state, now);
    // After admission, for the same reason.
    scale_down::make_room(state, now);
    // After admission, which makes a run a user of its volumes.
    volumes::reconcile_volume_users(state, now);
    // Again, so that the volumes learn in this pass of the users that have come and gone.
    volumes::assign_volumes(state);
    // After every step that may tell a run to stop.
    endpoints::finish_withdrawals(state, now);
    // Late, because the steps above may hold the id of any run.
    retention::collect_garbage(state, now);
    // Last, because any step may have told a run to stop, which starts its deadline.
    drain::wake_at_deadlines(state, now);
}

/// Creates and stops the runs of every workload. `apply` also calls this, to see whether its result fits the host.
pub fn reconcile_workloads(state: &mut State, now: Now) {
    // Before the replicas, which create the runs of the system daemons too.
    system::reconcile_system_daemons(state, now);
    replicas::reconcile_replicas(state, now);
    // After the replicas, which have stopped the unhealthy tasks among those that stay.
    scale_down::stop_surplus_tasks(state, now);
    // After the replicas, which have stopped the runs that a rollout need not replace.
    rollout::advance_rollouts(state, now);
    // After the rollouts, so that a task which they replace is not also restarted.
    dependents::restart_dependents(state, now);
    // After the replicas, which have stopped a waiting run of an earlier definition that would be in the way.
    schedules::reconcile_schedules(state, now);
}
