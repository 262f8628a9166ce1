//! Decides what a failed call means: whether it is retried, and whether it may have left something to undo.

use super::plan::Planned;
use super::progress::{Step, Target};
use super::{Operation, VolumeMachine};
use crate::model::{Quote, ReasonText};
use crate::ports::csi::{Code, CsiError};

/// A driver that is reachable, and fails a call this many times in a row, is taken to have refused it.
const FAILURES_MAX: u32 = 6;

/// Whether the driver is unreachable, or is busy with an earlier call. Such an error says nothing about this call.
fn is_driver_unavailable(error: &CsiError) -> bool {
    matches!(error.code, Code::Unavailable | Code::Aborted)
}

/// Whether repeating the call is pointless.
fn is_refusal(operation: &Operation, error: &CsiError, attempts: u32) -> bool {
    let is_explicit = match operation {
        Operation::Create | Operation::Snapshot(_) => error.is_final_for_create(),
        _ => error.is_refusal(),
    };
    is_explicit || (attempts >= FAILURES_MAX && !is_driver_unavailable(error))
}

impl VolumeMachine {
    /// Handles an error. `attempts` counts the consecutive attempts of the operation, including this one.
    pub(super) fn on_failure(&mut self, operation: &Operation, error: &CsiError, attempts: u32) {
        // The usage is only informative, so a failure to measure it is neither retried nor shown.
        if *operation == Operation::Measure {
            self.usage = None;
            self.measured = self.assignment.measure;
            return;
        }
        let is_refused = is_refusal(operation, error, attempts);
        if *operation == Operation::Create && is_refused {
            let has_another_request = self.on_create_refused(error);
            if has_another_request {
                self.retry = None;
                return;
            }
        }
        self.update_progress_after_failure(operation, error);

        let message = self.error_message(operation, error);
        // The assignment may have changed during the call, so a goal fails only if it still needs this operation.
        if is_refused
            && !operation.is_teardown()
            && let Some(Planned { operation: next, goal: Some(goal) }) = self.plan()
            && next == *operation
        {
            self.retry = None;
            self.fail_goal(goal, message);
        } else {
            self.error = Some(message.to_string());
        }
    }

    fn update_progress_after_failure(&mut self, operation: &Operation, error: &CsiError) {
        match operation {
            // The driver may still count targets that it has unpublished once, so they are unpublished again.
            Operation::Unstage if !is_driver_unavailable(error) => {
                for user in std::mem::take(&mut self.progress.recently_unpublished) {
                    self.progress.targets.insert(user, Target { step: Step::Undoing, read_only: false });
                }
            }
            // No detach follows, because the driver may answer it with `NotFound` too. The volume would then count as
            // attached for ever, and a mistyped id could not be corrected.
            Operation::Attach if self.is_first_attempt && error.code == Code::NotFound => {
                self.progress.attached = Step::NotDone;
            }
            Operation::Snapshot(name) if self.proves_nothing_was_made(error) => {
                self.progress.snapshots.retain(|other, snapshot| other != name || snapshot.id.is_some());
            }
            _ => {}
        }
    }

    /// The message for the volume's status: the driver's error, then any advice, and then the driver's last log lines.
    fn error_message(&self, operation: &Operation, error: &CsiError) -> ReasonText {
        let text = format!("{}: {}{}", operation.error_prefix(), error.message, self.advice(operation, error));
        match &error.driver_log {
            Some(lines) => ReasonText::from(text).quoting(Quote::DriverLog, lines),
            None => text.into(),
        }
    }

    /// Tells the user what to do about an error that retries may never cure. It is empty for any other error.
    fn advice(&self, operation: &Operation, error: &CsiError) -> String {
        let name = &self.assignment.name;
        match operation {
            Operation::Create if self.assignment.remove => format!(
                "; an earlier try may have made it, and only a create gives the id to delete. \
                 `longshore volume forget {name}` drops it from the record"
            ),
            Operation::Create if error.code == Code::AlreadyExists => {
                "; an earlier request has made it, so put its settings back, or remove the volume".to_owned()
            }
            Operation::Detach if error.code == Code::NotFound => {
                format!("; if it is gone for good, `longshore volume forget {name}` drops it from the record")
            }
            Operation::Snapshot(snapshot) if !self.assignment.snapshots.contains(snapshot) => format!(
                "; an earlier try may have taken it. \
                 `longshore volume snapshot {name} {snapshot} --forget` drops it from the record"
            ),
            _ => String::new(),
        }
    }
}
