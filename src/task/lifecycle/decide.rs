//! Moves a run on as far as its assignment, its containers' states and the time allow. This runs after every input.

use std::time::Duration;

use super::Lifecycle;
use crate::base::clock::{Now, Roughly};
use crate::model::{DesiredState, Ending, StopCode};
use crate::ports::runtime::KILLED;

impl Lifecycle {
    /// The order of the steps matters. The first reason to end the run is the one that is kept, and a run that is
    /// ending must not let a waiting container go ahead.
    pub(super) fn decide(&mut self, now: Now) {
        if self.progress.ending.is_some() {
            return;
        }
        self.check_inspection_request();
        self.fire_timers(now);
        if let Some(reason) = self.reboot_reason() {
            self.end_run(now.wall, reason);
        }
        self.check_desired_state(now);
        self.check_max_runtime(now);
        self.check_interface_deadline(now);
        self.check_client_deadlines(now);
        self.advance_waiting_containers(now);
        self.check_readiness_deadlines(now);
        if self.is_ending() {
            self.stop_containers(now);
        }
        if self.is_ready() {
            self.progress.ready_at.get_or_insert(now.at);
        }
        self.check_ended(now);
    }

    /// Makes the scheduled inspections and the driver's probe due, if their time has come.
    fn fire_timers(&mut self, now: Now) {
        for observed in &mut self.observed {
            if observed.inspect_at.is_some_and(|at| at <= now.at) {
                observed.inspect_at = None;
                observed.needs_inspection = true;
            }
        }
        if self.driver_probe.next_at.is_some_and(|at| at <= now.at) {
            self.driver_probe.next_at = None;
        }
    }

    fn check_desired_state(&mut self, now: Now) {
        match &self.assignment.desired {
            DesiredState::Stop(reason) | DesiredState::Kill(reason) => self.end_run(now.wall, reason.clone()),
            DesiredState::Remove => self.end_run(now.wall, StopCode::Requested.because("removed")),
            DesiredState::Wait | DesiredState::Prepare | DesiredState::Run => {}
        }
    }

    /// Ends a run that has reached its `maxRuntime`, which counts from the start of its first container.
    fn check_max_runtime(&mut self, now: Now) {
        let Some(limit) = self.assignment.task.max_runtime else { return };
        if self.progress.started.is_none() {
            return;
        }
        let deadline = *self.progress.max_runtime_deadline.get_or_insert(now.at + limit);
        if now.at >= deadline {
            let message = format!("it ran for its maxRuntime of {}", Roughly(limit));
            self.end_run(now.wall, StopCode::MaxRuntime.because(message));
        }
    }

    /// Records the end of the run, once every container is final and the sandbox has been released.
    fn check_ended(&mut self, now: Now) {
        if self.progress.are_all_final() && !self.needs_sandbox_release() {
            let ready_for = match self.progress.ready_at {
                // A `Moment` from an earlier boot cannot be compared with this boot's clock.
                Some(ready_at) if !self.is_from_earlier_boot() => now.at.since(ready_at),
                _ => Duration::ZERO,
            };
            self.progress.ending = Some(Ending { at: self.progress.drained_at.unwrap_or(now.wall), ready_for });
        } else if self.has_drained() {
            self.progress.drained_at.get_or_insert(now.wall);
        }
    }

    /// Whether a drained task or daemon needs no daemon any more, although an exit may not have been inspected yet.
    ///
    /// Every Docker version announces an exit only after it has flushed the container's logs. Up to 20.10, Docker then
    /// answers no inspection until it has torn the container down, which takes seconds when many stop together. From
    /// 23 it tears the container down first, so this shortcut saves only the inspection.
    ///
    /// The shortcut is not taken if the task has volumes or a CNI network, because undoing those may need a daemon. Nor
    /// is it taken for a killed container, because only an inspection tells why it was killed.
    fn has_drained(&self) -> bool {
        let has_exited = |index: usize| match self.observed[index].exit_event {
            Some(event) if self.phase(index).running().is_some() => {
                event.code.is_some_and(|code| code != KILLED) && !self.has_restart_policy(index)
            }
            _ => self.phase(index).is_final(),
        };
        self.stop_code() == Some(StopCode::Drained)
            && self.assignment.task.volumes.is_empty()
            && !self.assignment.needs_attaching()
            && self.indices().all(has_exited)
    }

    /// Whether every container that has yet to be created has its secrets and its image.
    pub(super) fn is_prepared(&self) -> bool {
        self.indices().all(|index| !self.needs_secrets(index) && !self.needs_image(index))
    }

    pub(super) fn needs_secrets(&self, index: usize) -> bool {
        self.phase(index).is_uncreated() && self.observed[index].secrets.is_none() && self.assignment.task.has_secrets()
    }

    pub(super) fn needs_image(&self, index: usize) -> bool {
        self.phase(index).is_uncreated() && !self.observed[index].has_image
    }
}
