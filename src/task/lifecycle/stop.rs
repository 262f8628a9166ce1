//! Stops the containers of a run that is ending: in reverse dependency order, first by signal and then by force.

use std::time::Duration;

use super::progress::{Phase, Running, Stop};
use super::{Lifecycle, Operation};
use crate::base::clock::{Moment, Now};
use crate::model::DesiredState;
use crate::spec::reachable;

/// The runtime kills a container when its grace period is over. If it has not done so this much later, the agent does.
const KILL_DELAY: Duration = Duration::from_secs(2);

impl Lifecycle {
    /// Cancels the containers that have yet to be created, and advances the stop of those that nothing depends on.
    pub(super) fn stop_containers(&mut self, now: Now) {
        for index in self.indices() {
            self.progress.phases[index] = match self.phase(index) {
                Phase::Waiting => Phase::Unstarted { may_exist: false, why: None },
                Phase::Creating => Phase::Unstarted { may_exist: true, why: None },
                Phase::Running(running) if !self.has_live_dependents(index) => {
                    Phase::Running(Running { stop: self.next_stop(now, index, running.stop), ..running.clone() })
                }
                _ => continue,
            };
        }
    }

    /// How far the stop of a running container should have gone by `now`.
    fn next_stop(&self, now: Now, index: usize, current: Option<Stop>) -> Option<Stop> {
        let observed = &self.observed[index];
        if observed.exit_event.is_some() {
            return current;
        }
        let must_kill = matches!(self.assignment.desired, DesiredState::Kill(_))
            || self.is_hung_driver(index)
            || self.kill_deadline(index).is_some_and(|deadline| deadline <= now.at);
        if must_kill {
            return Some(Stop::Killed);
        }
        // A container whose status is unknown may have exited by itself, and its exit code would then be the run's. So
        // the stop waits for one attempt to inspect it.
        let awaits_inspection =
            observed.status_unknown && self.calls.last_error(Operation::Inspect.on(index)).is_none();
        if current.is_none() && !awaits_inspection {
            return Some(Stop::Requested(now.at));
        }
        current
    }

    /// When the agent kills a signalled container itself, instead of relying on the runtime to do so.
    pub(super) fn kill_deadline(&self, index: usize) -> Option<Moment> {
        if self.observed[index].status_unknown {
            return None;
        }
        match self.phase(index).running()?.stop? {
            Stop::Signalled(at) => Some(at + self.definition(index).grace() + KILL_DELAY),
            // The grace period does not begin until the signal is known to have been sent.
            Stop::Requested(_) | Stop::Killed => None,
        }
    }

    /// Whether any container that may be running depends on this one, directly or indirectly.
    fn has_live_dependents(&self, index: usize) -> bool {
        let graph = self.assignment.task.dependencies();
        let live = self.indices().filter(|other| *other != index && self.phase(*other).may_be_running());
        reachable(&graph, live.map(|other| &self.definition(other).name)).contains(&self.definition(index).name)
    }
}
