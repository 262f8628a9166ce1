//! Delays each start of a container until the client of `longshore run` has attached, so the client misses no output.
//!
//! None of this is stored. The client is attached to the runtime itself, and a new agent asks it to attach again.

use std::time::Duration;

use super::progress::Phase;
use super::{Lifecycle, Operation};
use crate::base::clock::{Now, Roughly};
use crate::model::StopCode;
use crate::spec::Name;

/// How long a container waits for its client, which may have died.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

impl Lifecycle {
    /// Whether the container must not be started until a client has attached. The runtime closes a container's streams
    /// at each exit and each failed start, so the client must attach again before every attempt.
    pub(super) fn needs_client(&self, index: usize) -> bool {
        let definition = self.definition(index);
        matches!(self.phase(index), Phase::Starting { .. })
            && self.assignment.attach.contains(&definition.name)
            && !self.observed[index].has_client
            && (!self.client_timed_out || definition.linux.has_stdin)
            && !self.is_ending()
    }

    /// Whether the client should attach now. That is so only while the container is known not to be running.
    pub(super) fn awaits_client(&self, index: usize) -> bool {
        let observed = &self.observed[index];
        self.needs_client(index)
            && !observed.needs_inspection
            && !observed.status_unknown
            && !self.calls.is_in_flight(Operation::Start.on(index))
            && !self.calls.is_in_flight(Operation::Inspect.on(index))
    }

    pub(super) fn on_client_attached(&mut self, container: &Name, restarts: u32) {
        let Some(index) = self.assignment.task.position(container) else { return };
        if self.awaits_client(index) && self.restart_count(index) == restarts {
            self.observed[index].has_client = true;
        }
    }

    /// Ends the wait for a client that has not come. The container then starts without it, because its output is in its
    /// log anyway. A container that reads standard input fails instead, because its input would never arrive.
    pub(super) fn check_client_deadlines(&mut self, now: Now) {
        for index in self.indices() {
            if !self.needs_client(index) || self.observed[index].status_unknown {
                self.observed[index].client_deadline = None;
            }
            if !self.awaits_client(index) {
                continue;
            }
            let deadline = *self.observed[index].client_deadline.get_or_insert(now.at + CLIENT_TIMEOUT);
            if now.at < deadline {
                continue;
            }
            self.client_timed_out = true;
            if self.definition(index).linux.has_stdin {
                let why = format!("has no input: `run` did not attach within {}", Roughly(CLIENT_TIMEOUT));
                self.fail_container(now, index, StopCode::StartFailed, why);
            }
        }
    }
}
