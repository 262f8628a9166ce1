//! Derives from a volume's state which operation comes next.

use super::progress::{Creation, Step};
use super::{Goal, Operation, VolumeMachine};
use crate::model::{RunId, Use};
use crate::spec::{Name, Role};

/// The next operation, and what it is for.
pub(super) struct Planned {
    pub operation: Operation,
    /// Verification, teardown and measuring have no goal, so a refusal cannot make the machine give them up.
    pub goal: Option<Goal>,
}

impl VolumeMachine {
    /// Chooses the next operation. Checking mounts comes first, then teardown, then the goals, and then measuring.
    pub(super) fn plan(&self) -> Option<Planned> {
        if self.is_forgotten() {
            return None;
        }
        if let Some(user) = self.unverified_user() {
            return Some(Planned { operation: Operation::Verify(user.clone()), goal: None });
        }
        if let Some(teardown) = self.teardown_step() {
            return Some(Planned { operation: self.prerequisite_or(teardown), goal: None });
        }
        for goal in self.goals() {
            if let Some(step) = self.step_towards(&goal) {
                return Some(Planned { operation: self.prerequisite_or(step), goal: Some(goal) });
            }
        }
        Some(Planned { operation: self.measuring_step()?, goal: None })
    }

    /// The first user whose target must be checked on the host.
    fn unverified_user(&self) -> Option<&RunId> {
        for (user, usage) in &self.assignment.users {
            let needs_check = match self.progress.target_step(user) {
                Some(step) => step == Step::Done && !self.verified.contains(user),
                // A running user without a target means that the record was lost. Its mount may well still be there.
                None => *usage == Use::Holds && !self.failed_goals.contains_key(&Goal::Publish(user.clone())),
            };
            if needs_check {
                return Some(user);
            }
        }
        None
    }

    /// The goals that have not failed, most urgent first. Some of them may have been reached already.
    fn goals(&self) -> Vec<Goal> {
        let assignment = &self.assignment;
        let mut goals = Vec::new();
        for (user, usage) in &assignment.users {
            if *usage != Use::Holds {
                goals.push(Goal::Publish(user.clone()));
            }
        }
        if !assignment.is_draining && !assignment.forget {
            let snapshots = assignment.snapshots.iter().chain(self.progress.snapshots.keys());
            goals.extend(snapshots.cloned().map(Goal::Snapshot));
            if assignment.pin {
                goals.push(Goal::Pin);
            }
            if assignment.remove {
                goals.push(Goal::Remove);
            } else {
                // A create that has begun is finished even without a user, to learn the id of what it may have made.
                if assignment.provision || matches!(self.progress.creation, Creation::Requested(_)) {
                    goals.push(Goal::Create);
                }
                goals.push(Goal::Expand);
            }
        }
        goals.retain(|goal| !self.failed_goals.contains_key(goal));
        goals
    }

    /// The next unpublish, unstage or detach, if one is due.
    fn teardown_step(&self) -> Option<Operation> {
        let progress = &self.progress;
        for (user, target) in &progress.targets {
            let must_unpublish = match self.assignment.users.get(user) {
                None => true,
                // A publish that was begun on a mount which has since died would keep that from being staged again.
                Some(Use::Wants { .. }) if target.step == Step::Doing => progress.staged == Step::Lost,
                Some(Use::Wants { .. }) => matches!(target.step, Step::Lost | Step::Undoing),
                // A lost target stays until its user's containers have stopped.
                Some(Use::Holds) => target.step == Step::Undoing,
            };
            if must_unpublish {
                return Some(Operation::Unpublish(user.clone()));
            }
        }
        if !progress.targets.is_empty() {
            None
        } else if self.must_undo(progress.staged) {
            Some(Operation::Unstage)
        } else if progress.staged == Step::NotDone && self.must_undo(progress.attached) {
            Some(Operation::Detach)
        } else {
            None
        }
    }

    /// Whether an attach or a stage in this state must be undone.
    fn must_undo(&self, step: Step) -> bool {
        match step {
            Step::NotDone => false,
            Step::Lost | Step::Undoing => true,
            Step::Doing | Step::Done => !self.goals().iter().any(|goal| matches!(goal, Goal::Publish(_) | Goal::Pin)),
        }
    }

    /// Returns what must be done before `operation`, or `operation` itself if nothing must. Most calls depend on the
    /// plugin's capabilities, and every call except a create takes the volume's id.
    fn prerequisite_or(&self, operation: Operation) -> Operation {
        if !self.described.contains(&Role::Node) {
            return Operation::Describe(Role::Node);
        }
        // Unmounting needs only the node side, so it goes ahead while the controller is down.
        if self.progress.is_created() && matches!(operation, Operation::Unpublish(_) | Operation::Unstage) {
            return operation;
        }
        if self.is_controller_undescribed() {
            Operation::Describe(Role::Controller)
        } else if self.progress.is_created() {
            operation
        } else if !self.uses_controller() && self.assignment.node.is_none() {
            // A driver that has been removed says nothing about what the next one can do.
            Operation::Describe(Role::Node)
        } else if !self.uses_controller() || !self.capabilities.creates {
            Operation::Impossible("its driver cannot create volumes; give it an id")
        } else if self.assignment.spec.from_snapshot.is_some() && self.assignment.source.is_none() {
            Operation::Impossible("its snapshot is not ready")
        } else {
            Operation::Create
        }
    }

    /// Whether the plugin's controller manages this volume. It does not manage a disk that something else attaches.
    fn uses_controller(&self) -> bool {
        self.assignment.declares_controller && self.capabilities.has_controller && self.assignment.spec.device.is_none()
    }

    fn is_controller_undescribed(&self) -> bool {
        self.uses_controller() && !self.described.contains(&Role::Controller)
    }

    /// Whether the controller must attach the volume to this host before it can be mounted.
    pub(super) fn uses_attach(&self) -> bool {
        self.uses_controller() && self.capabilities.attaches
    }

    /// The next step towards a goal, or `None` if the goal has been reached or must wait. The step may still have
    /// prerequisites.
    fn step_towards(&self, goal: &Goal) -> Option<Operation> {
        match goal {
            Goal::Create if self.progress.is_created() => None,
            Goal::Create => Some(Operation::Create),
            Goal::Pin if !self.described.contains(&Role::Node) => Some(Operation::Describe(Role::Node)),
            Goal::Pin => self.setup_step(),
            Goal::Publish(user) => self.publish_step(user),
            Goal::Expand => self.expansion_step(),
            Goal::Snapshot(name) => self.snapshot_step(name),
            Goal::Remove if self.is_removed() || self.progress.is_on_host() => None,
            Goal::Remove => Some(Operation::Delete),
        }
    }

    /// The next step before the volume can be published, or `None` if it can be published already.
    fn setup_step(&self) -> Option<Operation> {
        let is_staged = self.progress.staged == Step::Done;
        if !self.progress.is_created() {
            Some(Operation::Create)
        } else if self.is_controller_undescribed() {
            Some(Operation::Describe(Role::Controller))
        } else if self.assignment.spec.device.is_some() && self.device.is_none() && !is_staged {
            Some(Operation::FindDevice)
        } else if self.uses_attach() && self.progress.attached != Step::Done {
            match (&self.capabilities.node_id, &self.assignment.fenced_node) {
                (None, _) => Some(Operation::Impossible("its driver attaches volumes, and gives no node id")),
                (Some(own), Some(fenced)) if own != fenced && self.detached_node.as_ref() != Some(fenced) => {
                    Some(Operation::DetachFenced(fenced.clone()))
                }
                _ => Some(Operation::Attach),
            }
        } else if self.capabilities.stages && !is_staged {
            Some(Operation::Stage)
        } else {
            None
        }
    }

    fn publish_step(&self, user: &RunId) -> Option<Operation> {
        if self.progress.target_step(user) == Some(Step::Done) {
            return None;
        }
        // A new user waits until the users of a dead mount have gone, and those that it cannot share the volume with.
        if self.progress.staged == Step::Lost || self.has_conflicting_user(user) {
            return None;
        }
        Some(self.setup_step().unwrap_or_else(|| Operation::Publish(user.clone())))
    }

    /// Whether the access mode forbids publishing for this user beside an existing target.
    fn has_conflicting_user(&self, user: &RunId) -> bool {
        let read_only = self.wants_read_only(user);
        let mut others = self.progress.targets.iter().filter(|(other, _)| *other != user);
        others.any(|(_, target)| !self.assignment.spec.access.allows_both([read_only, target.read_only]))
    }

    fn expansion_step(&self) -> Option<Operation> {
        let Creation::Created { size, .. } = &self.progress.creation else { return None };
        let is_mounted = self.progress.published_user().is_some() || self.progress.staged == Step::Done;
        if self.assignment.spec.size <= *size {
            (self.progress.needs_node_expansion && is_mounted).then_some(Operation::ExpandOnNode)
        } else if self.expands_only_on_node() {
            is_mounted.then_some(Operation::ExpandOnNode)
        } else if !self.capabilities.expands {
            Some(Operation::Impossible("its driver does not expand volumes"))
        } else if self.capabilities.expands_offline_only && self.progress.is_on_host() {
            let why = "its driver expands only volumes that are not in use; stop its users, and ask again";
            Some(Operation::Impossible(why))
        } else {
            Some(Operation::Expand)
        }
    }

    /// Whether the node side does the whole expansion. That is not known until any controller has been described.
    fn expands_only_on_node(&self) -> bool {
        let capabilities = &self.capabilities;
        let is_known = !capabilities.has_controller || self.described.contains(&Role::Controller);
        is_known && capabilities.expands_on_node && !capabilities.expands
    }

    fn snapshot_step(&self, name: &Name) -> Option<Operation> {
        let is_wanted = self.assignment.snapshots.contains(name);
        match self.progress.snapshots.get(name) {
            Some(snapshot) if is_wanted && snapshot.is_ready => None,
            Some(snapshot) if !is_wanted && snapshot.id.is_some() => Some(Operation::DeleteSnapshot(name.clone())),
            // An unwanted snapshot that may exist is taken again, because only that call gives the id to delete.
            _ if self.capabilities.snapshots => Some(Operation::Snapshot(name.clone())),
            _ => Some(Operation::Impossible("its driver takes no snapshots")),
        }
    }

    /// The next step towards answering a request for the volume's usage. That is not worth starting a driver for.
    fn measuring_step(&self) -> Option<Operation> {
        let is_requested = self.measured != self.assignment.measure;
        if !is_requested || self.progress.published_user().is_none() || self.assignment.node.is_none() {
            None
        } else if !self.described.contains(&Role::Node) {
            Some(Operation::Describe(Role::Node))
        } else {
            self.capabilities.measures.then_some(Operation::Measure)
        }
    }

    /// Whether a requested removal is complete. A volume that was made elsewhere is not deleted at the driver.
    pub(super) fn is_removed(&self) -> bool {
        let has_nothing_to_delete = self.progress.creation == Creation::NotCreated || self.assignment.spec.id.is_some();
        let is_deleted = self.assignment.remove && has_nothing_to_delete && !self.progress.is_on_host();
        (is_deleted || self.is_forgotten()) && self.in_flight.is_none()
    }

    /// Whether `volume forget` is complete. The volume must be unmounted first, and its detach gets one attempt.
    fn is_forgotten(&self) -> bool {
        let has_tried_detach = self.retry.as_ref().is_some_and(|retry| retry.operation == Operation::Detach);
        self.assignment.forget
            && !self.progress.may_be_mounted()
            && (self.progress.attached == Step::NotDone || has_tried_detach)
    }
}
