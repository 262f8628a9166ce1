//! Updates a volume's state from assignments and from the answers to its calls.

use std::time::Duration;

use super::progress::{Creation, Step, Target};
use super::{Answer, Goal, Operation, Retry, VolumeMachine, driver_instance};
use crate::base::backoff::Backoff;
use crate::base::clock::{Moment, Roughly};
use crate::model::{RunId, VolumeAssignment};
use crate::ports::csi::{Code, Context, CsiError, Reply};
use crate::ports::host::MountState;
use crate::spec::{Role, Size};

const CALL_BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(200), Duration::from_secs(10));
/// The time between two looks for a device that has not appeared yet.
const DEVICE_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How many unpublished targets are remembered, in case an unstage fails.
const RECENTLY_UNPUBLISHED_MAX: usize = 16;

/// What an answer means for its operation.
#[derive(PartialEq)]
enum Outcome {
    Finished,
    /// The operation has not failed, but must be repeated after a back-off.
    Repeat,
}

impl VolumeMachine {
    /// Replaces the assignment.
    pub fn on_assignment(&mut self, assignment: VolumeAssignment) {
        for side in [Role::Node, Role::Controller] {
            if driver_instance(&assignment, side) != driver_instance(&self.assignment, side) {
                self.on_driver_replaced(side);
            }
        }
        // A new request from the user also means "try again". A run's failed publish stands until the run has gone.
        let is_new_request =
            assignment.revision != self.assignment.revision || assignment.source != self.assignment.source;
        self.failed_goals.retain(|goal, _| match goal {
            Goal::Publish(user) => assignment.users.contains_key(user),
            _ => !is_new_request,
        });
        if is_new_request {
            self.error = None;
            self.retry = None;
            self.refused_requests.clear();
        }
        self.detached_node.take_if(|_| assignment.fenced_node.is_none());
        self.assignment = assignment;
        self.adopt_existing_volume();
    }

    /// A new instance of a driver may have other capabilities, and the old instance's mounts may have died with it.
    fn on_driver_replaced(&mut self, side: Role) {
        self.described.remove(&side);
        if side == Role::Node {
            self.verified.clear();
        }
        self.retry = None;
    }

    /// Handles the answer to the call in flight.
    pub fn on_answer(&mut self, now: Moment, answer: Result<Answer, CsiError>) {
        let Some(operation) = self.in_flight.take() else { return };
        let retry = self.take_retry(now, &operation);
        let result = match answer {
            Ok(Answer::NotYet) if now.since(retry.since) >= self.assignment.device_timeout => {
                Err(self.device_timeout_error())
            }
            Ok(answer) => Ok(self.apply_answer(&operation, answer)),
            Err(error) => Err(error),
        };
        match result {
            Ok(Outcome::Finished) => {}
            Ok(Outcome::Repeat) => self.retry = Some(retry),
            Err(error) => {
                let attempts = retry.attempts;
                self.retry = Some(retry);
                self.on_failure(&operation, &error, attempts);
            }
        }
    }

    /// Clears the back-off state, and returns the state to set if `operation` has to be repeated.
    fn take_retry(&mut self, now: Moment, operation: &Operation) -> Retry {
        // Unpublishes are repeated between two attempts of an unstage, and must not reset the unstage's back-off.
        let is_unpublish = matches!(operation, Operation::Unpublish(_));
        let earlier = self.retry.take_if(|retry| !(is_unpublish && retry.operation == Operation::Unstage));
        let (earlier_attempts, since) = match earlier {
            Some(earlier) if earlier.operation == *operation => (earlier.attempts, earlier.since),
            _ => (0, now),
        };
        let delay = match operation {
            Operation::FindDevice => DEVICE_POLL_INTERVAL,
            _ => CALL_BACKOFF.delay(earlier_attempts),
        };
        Retry { operation: operation.clone(), attempts: earlier_attempts + 1, since, next_at: now + delay }
    }

    fn device_timeout_error(&self) -> CsiError {
        let device = self.assignment.spec.device.as_ref().map(ToString::to_string).unwrap_or_default();
        let timeout = Roughly(self.assignment.device_timeout);
        CsiError::new(Code::NotFound, format!("{device} has not appeared within {timeout}"))
    }

    fn apply_answer(&mut self, operation: &Operation, answer: Answer) -> Outcome {
        match (operation, answer) {
            (_, Answer::Reply(reply)) => self.apply_reply(operation, reply),
            (Operation::Verify(user), Answer::Mount(mount)) => self.on_mount_checked(user, mount),
            (_, Answer::Device(path)) => {
                self.device = Some(path);
                self.clear_error(operation);
                Outcome::Finished
            }
            (_, Answer::NotYet | Answer::Mount(_)) => Outcome::Repeat,
        }
    }

    /// Applies the reply to a CSI call that has succeeded.
    fn apply_reply(&mut self, operation: &Operation, reply: Reply) -> Outcome {
        match (operation, reply) {
            (Operation::Describe(side), Reply::Described(capabilities)) => {
                self.capabilities = capabilities;
                self.described.insert(*side);
                return Outcome::Finished;
            }
            (Operation::Measure, Reply::Measured(usage)) => {
                self.usage = usage;
                self.measured = self.assignment.measure;
                return Outcome::Finished;
            }
            (Operation::Snapshot(name), Reply::SnapshotCreated { id, is_ready }) => {
                let snapshot = self.progress.snapshots.entry(name.clone()).or_default();
                snapshot.id = Some(id);
                snapshot.is_ready = is_ready;
                if !is_ready {
                    return Outcome::Repeat;
                }
            }
            (Operation::Create, Reply::Created { id, context, size }) => {
                self.on_created(id, context, size);
                if !self.progress.is_created() {
                    return Outcome::Repeat;
                }
            }
            (Operation::Delete, _) => self.progress.creation = Creation::NotCreated,
            (Operation::Attach, Reply::Attached(context)) => {
                self.progress.attached = Step::Done;
                self.progress.publish_context = context;
            }
            (Operation::Detach, _) => {
                self.progress.attached = Step::NotDone;
                self.progress.publish_context = Context::new();
            }
            (Operation::DetachFenced(node), _) => self.detached_node = Some(node.clone()),
            (Operation::Stage, _) => self.progress.staged = Step::Done,
            (Operation::Unstage, _) => {
                self.progress.staged = Step::NotDone;
                self.progress.recently_unpublished.clear();
                self.device = None;
            }
            (Operation::Publish(user), _) => self.progress.set_target_step(user, Step::Done),
            (Operation::Unpublish(user), _) => self.on_unpublished(user),
            (Operation::Expand, Reply::Expanded { size, also_on_node }) => {
                self.record_size(Some(size));
                self.progress.needs_node_expansion = also_on_node && self.capabilities.expands_on_node;
            }
            (Operation::ExpandOnNode, _) => {
                self.record_size(self.progress.size());
                self.progress.needs_node_expansion = false;
            }
            (Operation::DeleteSnapshot(name), _) => {
                self.progress.snapshots.remove(name);
            }
            // The reply is not one that this call gives.
            _ => return Outcome::Repeat,
        }
        self.clear_error(operation);
        Outcome::Finished
    }

    /// Clears the error in the volume's status after a success. A teardown clears only its own error, because it may be
    /// the clean-up after a refusal, which the user still needs to see.
    fn clear_error(&mut self, operation: &Operation) {
        // While an unstage is failing, unpublishes are repeated for its sake, and the error stays.
        if matches!(operation, Operation::Unpublish(_)) && self.progress.staged == Step::Undoing {
            return;
        }
        let is_own_error = self.error.as_ref().is_some_and(|error| error.starts_with(&operation.error_prefix()));
        if is_own_error || !operation.is_teardown() {
            self.error = None;
        }
    }

    /// Records the size after an expansion. It is never less than was requested, or the expansion would repeat for
    /// ever.
    fn record_size(&mut self, new_size: Option<Size>) {
        if let Creation::Created { size, .. } = &mut self.progress.creation {
            *size = new_size.max(self.request.size);
        }
    }

    fn on_unpublished(&mut self, user: &RunId) {
        self.progress.targets.remove(user);
        self.verified.remove(user);
        self.usage = None;

        let recent = &mut self.progress.recently_unpublished;
        if self.progress.staged == Step::NotDone {
            recent.clear();
        } else {
            recent.retain(|other| other != user);
            recent.insert(0, user.clone());
            recent.truncate(RECENTLY_UNPUBLISHED_MAX);
        }
    }

    fn on_mount_checked(&mut self, user: &RunId, mount: MountState) -> Outcome {
        let has_target = self.progress.targets.contains_key(user);
        match mount {
            // A slow file system is no reason to stop its users, but no new user is started on it either.
            MountState::Unresponsive => return Outcome::Repeat,
            MountState::Healthy => {
                if !has_target {
                    self.adopt_mount(user);
                }
                self.verified.insert(user.clone());
            }
            MountState::Broken => {
                if self.progress.staged != Step::NotDone {
                    self.progress.staged = Step::Lost;
                }
                self.on_target_lost(user, "its mount has died, as a FUSE mount does with its driver");
            }
            MountState::NotMounted if has_target => {
                self.on_target_lost(user, "its driver has published it, and nothing is mounted there on the host");
            }
            MountState::NotMounted => {
                self.failed_goals.insert(Goal::Publish(user.clone()), "it is not mounted".into());
            }
        }
        Outcome::Finished
    }

    /// Records a mount that was found for a user without a target. The volume may be staged and attached too, so both
    /// steps will be undone later. Whether the mount is read-only is not known.
    fn adopt_mount(&mut self, user: &RunId) {
        let progress = &mut self.progress;
        progress.targets.insert(user.clone(), Target { step: Step::Done, read_only: false });
        for step in [&mut progress.staged, &mut progress.attached] {
            if *step == Step::NotDone {
                *step = Step::Doing;
            }
        }
    }

    fn on_target_lost(&mut self, user: &RunId, why: &str) {
        self.progress.set_target_step(user, Step::Lost);
        self.fail_goal(Goal::Publish(user.clone()), why.to_owned());
    }
}
