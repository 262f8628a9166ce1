//! A container's `restartPolicy`. As in ECS, the same container is started again at once, and the task goes on.

use std::time::Duration;

use super::progress::{Phase, Reruns};
use super::{Lifecycle, View};
use crate::base::clock::{Now, Timestamp};
use crate::model::DesiredState;

impl Lifecycle {
    /// Whether an exit of this container may be followed by another start. Its events then say nothing certain, as
    /// they do not tell one of its lives from the next.
    pub(super) fn may_rerun(&self, index: usize) -> bool {
        self.definition(index).restart_policy.is_some()
    }

    pub(super) fn reruns(&self, index: usize) -> u32 {
        self.progress.reruns.get(&index).map_or(0, |reruns| reruns.count)
    }

    /// Takes in an exit that an inspection has shown, if a start is to follow. Says whether one is.
    pub(super) fn rerun(&mut self, now: Now, index: usize, code: i32, exited_at: Timestamp, ran_for: Duration) -> bool {
        let Some(id) = self.phase(index).id().filter(|_| self.phase(index).may_run()).cloned() else { return false };
        if self.progress.reruns.get(&index).is_some_and(|last| last.exited_at == exited_at) {
            self.has_not_run(now, index);
            return true;
        }
        let is_wanted = !self.is_ending() && self.assignment.desired == DesiredState::Run;
        let follows =
            is_wanted && self.definition(index).restart_policy.as_ref().is_some_and(|it| it.follows(code, ran_for));
        if follows {
            self.progress.reruns.insert(index, Reruns { count: self.reruns(index).saturating_add(1), exited_at });
            (self.progress.phases[index], self.views[index]) = (Phase::Starting { id, since: now.at }, View::default());
        }
        follows
    }
}
