//! A container's `restartPolicy`. As in ECS, the same container is started again at once, and the task keeps running.

use std::time::Duration;

use super::progress::{Phase, Restarts};
use super::{Lifecycle, Observed};
use crate::base::clock::{Now, Timestamp};
use crate::model::DesiredState;

impl Lifecycle {
    /// Whether the container may be started again after an exit. An exit event for such a container proves nothing,
    /// because the event does not say which of the container's starts it belongs to.
    pub(super) fn has_restart_policy(&self, index: usize) -> bool {
        self.definition(index).restart_policy.is_some()
    }

    pub(super) fn restart_count(&self, index: usize) -> u32 {
        self.progress.restarts.get(&index).map_or(0, |restarts| restarts.count)
    }

    /// Whether a restart has been decided for the exit at this time already. If an inspection still shows that exit,
    /// the container has not been started again yet.
    pub(super) fn is_restarting_from(&self, index: usize, exited_at: Timestamp) -> bool {
        self.phase(index).may_be_running()
            && self.progress.restarts.get(&index).is_some_and(|restarts| restarts.exited_at == exited_at)
    }

    /// Whether the container should be started again after this exit.
    pub(super) fn should_restart(&self, index: usize, code: i32, ran_for: Duration) -> bool {
        self.phase(index).may_be_running()
            && !self.is_ending()
            && self.assignment.desired == DesiredState::Run
            && self.definition(index).restart_policy.as_ref().is_some_and(|policy| policy.restarts_after(code, ran_for))
    }

    /// Sends the container back to `Starting`, and records the exit that it restarts from.
    pub(super) fn restart(&mut self, now: Now, index: usize, exited_at: Timestamp) {
        let Some(id) = self.phase(index).live_id().cloned() else { return };
        let count = self.restart_count(index).saturating_add(1);
        self.progress.restarts.insert(index, Restarts { count, exited_at });
        self.progress.phases[index] = Phase::Starting { id, since: now.at };
        self.observed[index] = Observed::default();
    }
}
