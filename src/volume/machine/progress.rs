//! The stored record of a volume: what has been done to it, or may have been.
//!
//! Later releases read this JSON, so a renamed field or variant keeps its stored name through `#[serde(rename)]`.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{BootId, RunId};
use crate::ports::csi::Context;
use crate::ports::store::Record;
use crate::spec::{CsiVolume, Name, Size};

/// How far a volume has come. With the volume's assignment, this is all that a new agent needs to resume it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeProgress {
    pub(super) creation: Creation,
    /// The create requests after the one in [`Creation::Requested`], which may also have made the volume.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later_requests: Vec<Arc<CsiVolume>>,
    /// The name that the volume was created under, if its full name is too long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) short_name: Option<String>,
    pub(super) attached: Step,
    /// The id of the node that the volume is attached to. A detach with an empty id would detach it from every node.
    #[serde(rename = "node")]
    pub(super) node_id: String,
    pub(super) publish_context: Context,
    pub(super) staged: Step,
    /// The target of each user that the volume may be published for.
    #[serde(with = "as_pairs")]
    pub(super) targets: BTreeMap<RunId, Target>,
    /// The users whose targets were unpublished most recently, newest first. Some drivers count a repeated publish
    /// twice and then refuse to unstage, so these targets are unpublished again if an unstage fails.
    #[serde(rename = "released")]
    pub(super) recently_unpublished: Vec<RunId>,
    /// The boot in which the steps were taken.
    pub(super) boot: Option<BootId>,
    /// The controller has grown the volume, and the node has yet to grow its file system.
    #[serde(rename = "expands_on_node")]
    pub(super) needs_node_expansion: bool,
    pub(super) snapshots: BTreeMap<Name, Snapshot>,
}

impl Record for VolumeProgress {
    const KIND: &str = "volume-progress";
}

/// Whether the volume exists at the driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Creation {
    #[default]
    #[serde(rename = "no")]
    NotCreated,
    /// This request may have created the volume.
    #[serde(rename = "maybe")]
    Requested(Arc<CsiVolume>),
    #[serde(rename = "done")]
    Created { id: String, context: Context, size: Option<Size> },
}

/// The state of an attach, a stage or a publish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    #[default]
    #[serde(rename = "no")]
    NotDone,
    /// The call may have been made, and has not succeeded yet.
    Doing,
    Done,
    /// The step was done, but its mount has disappeared or died. It must be undone before it is done again.
    Lost,
    /// The inverse call may have been made, and has not succeeded yet.
    Undoing,
}

/// The path at which the volume is published for one user.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub step: Step,
    pub read_only: bool,
}

/// A snapshot that may exist at the driver.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub id: Option<String>,
    pub is_ready: bool,
    /// The name that the snapshot was taken under, if its full name is too long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_name: Option<String>,
}

impl VolumeProgress {
    /// Records the current boot. After a reboot the mounts are gone and the attachment may be, so attach and stage are
    /// repeated. The old targets are unpublished, because the driver may still count them.
    pub(super) fn set_boot(&mut self, boot: BootId) {
        let has_rebooted = self.boot.as_ref().is_some_and(|earlier| *earlier != boot);
        self.boot = Some(boot);
        if !has_rebooted {
            return;
        }
        for target in self.targets.values_mut() {
            if target.step != Step::Undoing {
                target.step = Step::Lost;
            }
        }
        for step in [&mut self.attached, &mut self.staged] {
            if *step == Step::Done {
                *step = Step::Doing;
            }
        }
    }

    pub(super) fn is_created(&self) -> bool {
        matches!(self.creation, Creation::Created { .. })
    }

    /// The driver's id of the volume, once it is created.
    pub(super) fn id(&self) -> Option<&String> {
        if let Creation::Created { id, .. } = &self.creation { Some(id) } else { None }
    }

    pub(super) fn size(&self) -> Option<Size> {
        if let Creation::Created { size, .. } = self.creation { size } else { None }
    }

    /// The create requests that may have made the volume, oldest first.
    pub(super) fn requests(&self) -> impl Iterator<Item = &Arc<CsiVolume>> {
        let first = if let Creation::Requested(first) = &self.creation { Some(first) } else { None };
        first.into_iter().chain(&self.later_requests)
    }

    /// Replaces the create requests that may have made the volume. With none, the volume does not exist.
    pub(super) fn set_requests(&mut self, requests: Vec<Arc<CsiVolume>>) {
        let mut requests = requests.into_iter();
        self.creation = requests.next().map_or(Creation::NotCreated, Creation::Requested);
        self.later_requests = requests.collect();
    }

    pub(super) fn target_step(&self, user: &RunId) -> Option<Step> {
        self.targets.get(user).map(|target| target.step)
    }

    /// Changes the step of the user's target, if the user has one.
    pub(super) fn set_target_step(&mut self, user: &RunId, step: Step) {
        if let Some(target) = self.targets.get_mut(user) {
            target.step = step;
        }
    }

    /// The first user for whom the volume is published.
    pub(super) fn published_user(&self) -> Option<&RunId> {
        self.targets.iter().find(|(_, target)| target.step == Step::Done).map(|(user, _)| user)
    }

    pub(super) fn may_be_mounted(&self) -> bool {
        self.staged != Step::NotDone || !self.targets.is_empty()
    }

    /// Whether the volume may be attached, staged or published.
    pub fn is_on_host(&self) -> bool {
        self.attached != Step::NotDone || self.may_be_mounted()
    }
}

/// Stores the targets as a list of pairs, because the keys of a JSON object must be strings.
mod as_pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, RunId, Target};

    pub fn serialize<S: Serializer>(map: &BTreeMap<RunId, Target>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<RunId, Target>, D::Error> {
        Vec::<(RunId, Target)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}
