//! Records in the progress that a call is about to be made, so that a new agent knows to finish or undo it.

use super::creation::shorten_name;
use super::plan::Planned;
use super::progress::{Snapshot, Step, Target};
use super::{Operation, VolumeMachine, driver_instance};
use crate::base::clock::Moment;

impl VolumeMachine {
    /// Returns the operation to begin now, if there is one, and records it in the progress. Store the progress, and
    /// then pass the operation to [`begin_call`](VolumeMachine::begin_call).
    pub fn prepare_call(&mut self, now: Moment) -> Option<Operation> {
        if self.in_flight.is_some() {
            return None;
        }
        self.progress.snapshots.retain(|name, _| !self.assignment.forgotten_snapshots.contains(name));
        let operation = self.next_possible_operation()?;
        let is_backing_off =
            self.retry.as_ref().is_some_and(|retry| retry.operation == operation && retry.next_at > now);
        let is_driver_absent = operation.side().is_some_and(|side| driver_instance(&self.assignment, side).is_none());
        if is_backing_off || is_driver_absent {
            return None;
        }
        self.record_intent(&operation);
        Some(operation)
    }

    /// Plans the next operation. On the way, this fails the goals that are impossible and skips a needless detach.
    fn next_possible_operation(&mut self) -> Option<Operation> {
        loop {
            let Planned { operation, goal } = self.plan()?;
            match operation {
                Operation::Impossible(why) => self.fail_goal(goal?, why.to_owned()),
                Operation::Detach if self.progress.node_id.is_empty() => self.resolve_assumed_attachment(),
                _ => return Some(operation),
            }
        }
    }

    /// A mount that was adopted without a record is assumed to be attached, to an unknown node. This fills in the node,
    /// or drops the assumption if the plugin cannot have attached the volume.
    fn resolve_assumed_attachment(&mut self) {
        if self.uses_attach() {
            self.progress.node_id = self.capabilities.node_id.clone().unwrap_or_default();
        }
        if self.progress.node_id.is_empty() {
            self.progress.attached = Step::NotDone;
        }
    }

    fn record_intent(&mut self, operation: &Operation) {
        self.request = self.assignment.spec.clone();
        match operation {
            Operation::Create => self.record_create_intent(),
            Operation::Attach => {
                self.is_first_attempt = self.progress.attached == Step::NotDone;
                self.progress.attached = Step::Doing;
                self.progress.node_id = self.capabilities.node_id.clone().unwrap_or_default();
            }
            Operation::Detach => self.progress.attached = Step::Undoing,
            Operation::Stage => self.progress.staged = Step::Doing,
            Operation::Unstage => self.progress.staged = Step::Undoing,
            Operation::Publish(user) => {
                let target = Target { step: Step::Doing, read_only: self.wants_read_only(user) };
                self.progress.targets.insert(user.clone(), target);
            }
            Operation::Unpublish(user) => self.progress.set_target_step(user, Step::Undoing),
            Operation::Snapshot(name) => {
                self.is_first_attempt = !self.progress.snapshots.contains_key(name);
                if self.is_first_attempt {
                    let short_name = shorten_name(&self.assignment.csi_snapshot_name(name));
                    self.progress.snapshots.insert(name.clone(), Snapshot { short_name, ..Snapshot::default() });
                }
            }
            // The other calls leave nothing to undo, and the state that asks for them is stored already.
            _ => {}
        }
    }
}
