//! Holds each start of a container until the client that ran the task has attached to it, so that it misses no output.
//!
//! Nothing of this is stored. The client is attached to the runtime itself, and a new agent simply asks it again.

use std::time::Duration;

use super::progress::Phase;
use super::{Lifecycle, Operation};
use crate::base::clock::{Now, Roughly};
use crate::model::StopCode;
use crate::spec::Name;

/// How long a container waits for a client that may have died.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

impl Lifecycle {
    /// Whether the container may not be started yet. The runtime closes its streams at each exit and each failed start,
    /// so this holds anew for every try.
    pub(super) fn lacks_client(&self, index: usize) -> bool {
        let definition = self.definition(index);
        matches!(self.phase(index), Phase::Starting { .. })
            && self.assignment.attach.contains(&definition.name)
            && !self.views[index].has_client
            && (!self.is_client_gone || definition.linux.has_stdin)
            && !self.is_ending()
    }

    /// Whether the client is to attach now, which is when the container is known not to run.
    pub(super) fn awaits_client(&self, index: usize) -> bool {
        let view = &self.views[index];
        let is_busy =
            [Operation::Start, Operation::Inspect].into_iter().any(|verb| self.calls.is_under_way(verb.on(index)));
        self.lacks_client(index) && !view.look && !view.status_unknown && !is_busy
    }

    pub(super) fn client_attached(&mut self, container: &Name, restarts: u32) {
        let Some(index) = self.assignment.task.position(container) else { return };
        if self.awaits_client(index) && self.reruns(index) == restarts {
            self.views[index].has_client = true;
        }
    }

    /// Without its client the task goes on, and its output is in its log. But input would never come.
    pub(super) fn hold_to_client_deadlines(&mut self, now: Now) {
        for index in self.indices() {
            if !self.lacks_client(index) || self.views[index].status_unknown {
                self.views[index].client_by = None;
            } else if self.awaits_client(index)
                && *self.views[index].client_by.get_or_insert(now.at + CLIENT_PATIENCE) <= now.at
            {
                self.is_client_gone = true;
                if self.definition(index).linux.has_stdin {
                    let why = format!("has no input: `run` did not attach within {}", Roughly(CLIENT_PATIENCE));
                    self.give_up(now, index, StopCode::StartFailed, why);
                }
            }
        }
    }
}
