//! The state machine of one CSI volume. It makes one call at a time.
//!
//! ```text
//!           ── create ─►         ── attach ─►          ── stage ───►        ── publish ───►
//!  Declared              Created              Attached               Staged                 Published
//!           ◄─ delete ──         ◄─ detach ──          ◄─ unstage ──        ◄─ unpublish ──
//! ```
//!
//! Attach and stage are skipped if the plugin does not support them. A volume that was made elsewhere starts as
//! `Created`, and is never deleted. A volume is published once for each run that uses it, at that run's own target
//! path.
//!
//! A [`VolumeMachine`] reads no clock and does no I/O. Its actor repeats five steps:
//!
//! 1. Pass it an [assignment](VolumeMachine::on_assignment) or an [answer](VolumeMachine::on_answer).
//! 2. Call [`prepare_call`](VolumeMachine::prepare_call), which records the next call in the [`VolumeProgress`].
//! 3. Store the progress.
//! 4. Make the call that [`begin_call`](VolumeMachine::begin_call) describes.
//! 5. Send the [`report`](VolumeMachine::report), and sleep until [`wake_at`](VolumeMachine::wake_at).
//!
//! The machine guarantees the following:
//!
//! - A call is made only after the stored progress says that it may have been. Even a failed call is undone later,
//!   unless its answer shows that no attempt can have taken effect.
//! - Each step waits for the one before it to succeed, in both directions, and no timeout overrides that.
//! - A teardown step that has begun is finished, even if the volume is needed again.
//! - A target is reported as published only after the host has seen it mounted and responding, in this boot.
//!
//! `plan` chooses the next operation, `intent` records it and `effect` adds its arguments. `observe` handles
//! assignments and successful answers, and `failure` handles errors.

mod calls;
mod creation;
mod effect;
mod failure;
mod intent;
mod observe;
mod plan;
mod progress;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::calls::{Answer, Effect, Operation};
pub use self::progress::VolumeProgress;
use crate::base::clock::Moment;
use crate::model::{BootId, Instance, ReasonText, RunId, Usage, Use, VolumeAssignment};
use crate::ports::csi::PluginCapabilities;
use crate::spec::{CsiVolume, Name, Role};

/// The state of one volume.
pub struct VolumeMachine {
    assignment: VolumeAssignment,
    /// The only part of the state that is stored.
    progress: VolumeProgress,
    capabilities: PluginCapabilities,
    /// The sides of the plugin whose current instance has reported its capabilities.
    described: BTreeSet<Role>,
    /// The users whose targets the host has seen mounted since the node driver's current instance started.
    verified: BTreeSet<RunId>,
    /// The device path of a disk that something else has attached, once it has been found.
    device: Option<String>,
    /// The fenced node from which this machine has detached the volume. A new machine repeats that, which is harmless.
    detached_node: Option<String>,
    in_flight: Option<Operation>,
    /// The volume's definition as it was used for the latest call.
    request: Arc<CsiVolume>,
    /// No earlier attempt of the latest create, attach or snapshot can have taken effect.
    is_first_attempt: bool,
    /// The create requests that the driver has refused, while another request remains to be tried.
    refused_requests: Vec<Arc<CsiVolume>>,
    retry: Option<Retry>,
    /// The goals that are no longer pursued, each with the reason.
    failed_goals: BTreeMap<Goal, ReasonText>,
    /// The error that the volume's status shows.
    error: Option<String>,
    usage: Option<Usage>,
    /// The latest value of the assignment's `measure` counter that has been answered.
    measured: u64,
}

/// The back-off state of the latest operation that has to be repeated.
struct Retry {
    operation: Operation,
    /// How many attempts in a row have not finished the operation.
    attempts: u32,
    /// When the first of those attempts was answered.
    since: Moment,
    next_at: Moment,
}

/// Something that is wanted of the volume, and that the driver can refuse.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Goal {
    /// Publish the volume for this user.
    Publish(RunId),
    /// Create the volume, even if it has no user.
    Create,
    /// Keep the volume staged, even if it has no user.
    Pin,
    /// Grow the volume to the size in its definition.
    Expand,
    /// Take this snapshot, or delete it if the assignment no longer lists it.
    Snapshot(Name),
    Remove,
}

impl VolumeMachine {
    /// Resumes a volume from its stored `progress`, which is the default value for a new volume.
    pub fn new(assignment: VolumeAssignment, mut progress: VolumeProgress, boot: BootId) -> VolumeMachine {
        progress.set_boot(boot);
        let mut machine = VolumeMachine {
            request: assignment.spec.clone(),
            measured: assignment.measure,
            assignment,
            progress,
            capabilities: PluginCapabilities::default(),
            described: BTreeSet::new(),
            verified: BTreeSet::new(),
            device: None,
            detached_node: None,
            in_flight: None,
            is_first_attempt: false,
            refused_requests: Vec::new(),
            retry: None,
            failed_goals: BTreeMap::new(),
            error: None,
            usage: None,
        };
        machine.adopt_existing_volume();
        machine
    }

    /// The part of the state that must be stored before the next call is made.
    pub fn progress(&self) -> &VolumeProgress {
        &self.progress
    }

    /// The moment after `now` at which a retry is due, if there is one.
    pub fn wake_at(&self, now: Moment) -> Option<Moment> {
        self.retry.as_ref().map(|retry| retry.next_at).filter(|at| *at > now)
    }

    /// Whether this user waits for a read-only target.
    fn wants_read_only(&self, user: &RunId) -> bool {
        self.assignment.users.get(user) == Some(&Use::Wants { read_only: true })
    }

    /// Stops pursuing a goal, and shows the reason in the volume's status.
    fn fail_goal(&mut self, goal: Goal, why: impl Into<ReasonText>) {
        let why = why.into();
        self.error = Some(why.to_string());
        self.failed_goals.insert(goal, why);
    }
}

/// The ready instance that serves this side of the plugin, if there is one.
fn driver_instance(assignment: &VolumeAssignment, side: Role) -> Option<&Instance> {
    if side == Role::Node { assignment.node.as_ref() } else { assignment.controller.as_ref() }
}
