//! Which call a volume's state asks for next.

use super::record::{Creation, Step};
use super::{Goal, Machine};
use crate::model::{RunId, Use};
use crate::spec::{Name, Role};

#[derive(Clone, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Op {
    #[strum(to_string = "describe its {0}")]
    Describe(Role),
    Create,
    Delete,
    #[strum(to_string = "find its device")]
    FindDevice,
    Attach,
    Detach,
    Stage,
    Unstage,
    Publish(RunId),
    Verify(RunId),
    Unpublish(RunId),
    Expand,
    #[strum(to_string = "expand its file system")]
    ExpandOnNode,
    Snapshot(Name),
    #[strum(to_string = "delete a snapshot")]
    DeleteSnapshot(Name),
    Measure,
    /// No call: the plugin lacks what the goal takes.
    #[strum(to_string = "go on")]
    Impossible(&'static str),
}

impl Op {
    /// The side of the plugin that it is a call on.
    pub fn side(&self) -> Option<Role> {
        use Op::*;
        match self {
            Describe(side) => Some(*side),
            Stage | Unstage | Publish(_) | Unpublish(_) | ExpandOnNode | Measure => Some(Role::Node),
            Create | Delete | Attach | Detach | Expand | Snapshot(_) | DeleteSnapshot(_) => Some(Role::Controller),
            FindDevice | Verify(_) | Impossible(_) => None,
        }
    }
}

impl Machine {
    /// The next call, and the goal that it is for. Teardown has none, and so is never given up.
    pub(super) fn next(&self) -> Option<(Op, Option<Goal>)> {
        if self.is_forgotten() {
            return None;
        }
        let unverified = self.assignment.users.iter().find(|(user, usage)| match self.progress.targets.get(user) {
            Some(target) => target.step == Step::Done && !self.verified.contains(user),
            // Its record was lost, and its mount may well be there.
            None => **usage == Use::Holds && !self.given_up.contains_key(&Goal::User((*user).clone())),
        });
        if let Some((user, _)) = unverified {
            return Some((Op::Verify(user.clone()), None));
        }
        if let Some(down) = self.down() {
            return Some((self.unless_uncreated(down), None));
        }
        let mut goals = self.goals().into_iter().filter(|goal| !self.given_up.contains_key(goal));
        goals.find_map(|goal| Some((self.towards(&goal)?, Some(goal)))).or_else(|| Some((self.measure()?, None)))
    }

    fn goals(&self) -> Vec<Goal> {
        let assignment = &self.assignment;
        let users = assignment
            .users
            .iter()
            .filter(|(_, usage)| **usage != Use::Holds)
            .map(|(user, _)| Goal::User(user.clone()));
        let snapshots = assignment.snapshots.iter().chain(self.progress.snapshots.keys()).cloned().map(Goal::Snapshot);
        let exists = assignment.provision || matches!(self.progress.creation, Creation::Maybe(_));
        let own = [
            (assignment.pin, Goal::Pin),
            (exists && !assignment.remove, Goal::Exist),
            (!assignment.remove, Goal::Expand),
            (assignment.remove, Goal::Remove),
        ];
        let own = own.into_iter().filter(|(is_wanted, _)| *is_wanted).map(|(_, goal)| goal);
        users.chain(snapshots.chain(own).filter(|_| !assignment.is_draining && !assignment.forget)).collect()
    }

    fn is_wanted_on_host(&self) -> bool {
        self.goals().iter().any(|goal| matches!(goal, Goal::User(_) | Goal::Pin) && !self.given_up.contains_key(goal))
    }

    fn down(&self) -> Option<Op> {
        let progress = &self.progress;
        let spent = progress.targets.iter().find(|(user, target)| match self.assignment.users.get(user) {
            None => true,
            Some(Use::Wants { .. }) => matches!(target.step, Step::Lost | Step::Undoing),
            Some(Use::Holds) => target.step == Step::Undoing,
        });
        let is_due =
            |step| matches!(step, Step::Lost | Step::Undoing) || (step != Step::No && !self.is_wanted_on_host());
        match spent {
            Some((user, _)) => Some(Op::Unpublish(user.clone())),
            None if !progress.targets.is_empty() => None,
            None if is_due(progress.staged) => Some(Op::Unstage),
            None => (progress.staged == Step::No && is_due(progress.attached)).then_some(Op::Detach),
        }
    }

    /// Every call but a create takes the volume's id, and most depend on what the plugin can do.
    fn unless_uncreated(&self, op: Op) -> Op {
        let is_created = matches!(self.progress.creation, Creation::Done { .. });
        match op {
            _ if !self.described.contains(&Role::Node) => Op::Describe(Role::Node),
            Op::Unpublish(_) | Op::Unstage if is_created => op,
            _ if self.has_controller() && !self.described.contains(&Role::Controller) => Op::Describe(Role::Controller),
            _ if is_created => op,
            _ if !self.has_controller() || !self.capabilities.creates => {
                Op::Impossible("its driver cannot create volumes; give it an id")
            }
            _ if self.assignment.spec.from_snapshot.is_some() && self.assignment.source.is_none() => {
                Op::Impossible("its snapshot is not ready")
            }
            _ => Op::Create,
        }
    }

    /// A disk that something else attaches is that one's to control.
    pub(super) fn has_controller(&self) -> bool {
        self.assignment.declares_controller && self.capabilities.has_controller && self.assignment.spec.device.is_none()
    }

    fn towards(&self, goal: &Goal) -> Option<Op> {
        let (progress, can) = (&self.progress, &self.capabilities);
        let op = match goal {
            Goal::Exist => {
                return (!matches!(progress.creation, Creation::Done { .. }))
                    .then(|| self.unless_uncreated(Op::Create));
            }
            Goal::Pin if !self.described.contains(&Role::Node) => Op::Describe(Role::Node),
            Goal::Pin => self.onto_host()?,
            Goal::User(user) if progress.targets.get(user).is_some_and(|target| target.step == Step::Done) => {
                return None;
            }
            // It waits for the users of a dead mount to go, and for those that it cannot share with.
            Goal::User(user) if progress.staged == Step::Lost || self.has_rival(user) => return None,
            Goal::User(user) => self.onto_host().unwrap_or(Op::Publish(user.clone())),
            Goal::Expand => self.expansion()?,
            Goal::Snapshot(name) => match (self.assignment.snapshots.contains(name), progress.snapshots.get(name)) {
                (true, Some(cut)) if cut.is_ready => return None,
                (false, Some(cut)) if cut.id.is_some() => Op::DeleteSnapshot(name.clone()),
                _ if !can.snapshots => Op::Impossible("its driver takes no snapshots"),
                _ => Op::Snapshot(name.clone()),
            },
            Goal::Remove if self.is_removed() || progress.is_on_host() => return None,
            Goal::Remove => Op::Delete,
        };
        Some(self.unless_uncreated(op))
    }

    /// What was made elsewhere is only forgotten.
    pub(super) fn is_removed(&self) -> bool {
        let is_gone = self.progress.creation == Creation::No || self.assignment.spec.id.is_some();
        let is_deleted = self.assignment.remove && is_gone && !self.progress.is_on_host();
        (is_deleted || self.is_forgotten()) && self.under_way.is_none()
    }

    /// Its mounts must go first, and its detach gets one try.
    fn is_forgotten(&self) -> bool {
        let has_tried = self.retry.as_ref().is_some_and(|retry| retry.op == Op::Detach);
        self.assignment.forget && !self.progress.may_be_mounted() && (self.progress.attached == Step::No || has_tried)
    }

    fn has_rival(&self, user: &RunId) -> bool {
        let read_only = self.assignment.users.get(user) == Some(&Use::Wants { read_only: true });
        let mut others = self.progress.targets.iter().filter(|(other, _)| *other != user);
        others.any(|(_, other)| !self.assignment.spec.access.allows_both([read_only, other.read_only]))
    }

    fn onto_host(&self) -> Option<Op> {
        let (progress, can) = (&self.progress, &self.capabilities);
        let is_staged = progress.staged == Step::Done;
        if !matches!(progress.creation, Creation::Done { .. })
            || (self.has_controller() && !self.described.contains(&Role::Controller))
        {
            Some(Op::Create)
        } else if self.assignment.spec.device.is_some() && self.device.is_none() && !is_staged {
            Some(Op::FindDevice)
        } else if self.has_controller() && can.attaches && progress.attached != Step::Done {
            Some(
                can.node_id
                    .as_ref()
                    .map_or(Op::Impossible("its driver attaches volumes, and gives no node id"), |_| Op::Attach),
            )
        } else {
            (can.stages && !is_staged).then_some(Op::Stage)
        }
    }

    fn expansion(&self) -> Option<Op> {
        let Creation::Done { size, .. } = &self.progress.creation else { return None };
        let can = &self.capabilities;
        let is_mounted = self.mounted_user().is_some() || self.progress.staged == Step::Done;
        if self.assignment.spec.size <= *size {
            (self.progress.expands_on_node && is_mounted).then_some(Op::ExpandOnNode)
        } else if self.expands_on_node_alone() {
            is_mounted.then_some(Op::ExpandOnNode)
        } else if !can.expands {
            Some(Op::Impossible("its driver does not expand volumes"))
        } else if can.expands_offline_only && self.progress.is_on_host() {
            Some(Op::Impossible("its driver expands only volumes that are not in use; stop its users, and ask again"))
        } else {
            Some(Op::Expand)
        }
    }

    /// A controller that has not been asked may be the one that grows the disk.
    fn expands_on_node_alone(&self) -> bool {
        let can = &self.capabilities;
        can.expands_on_node && !can.expands && (!can.has_controller || self.described.contains(&Role::Controller))
    }

    pub(super) fn mounted_user(&self) -> Option<&RunId> {
        self.progress.targets.iter().find(|(_, target)| target.step == Step::Done).map(|(user, _)| user)
    }

    /// It is not worth starting a driver for.
    fn measure(&self) -> Option<Op> {
        let is_due =
            self.measured != self.assignment.measure && self.mounted_user().is_some() && self.assignment.node.is_some();
        let is_known = self.described.contains(&Role::Node);
        (is_due && (self.capabilities.measures || !is_known)).then_some(if is_known {
            Op::Measure
        } else {
            Op::Describe(Role::Node)
        })
    }
}
