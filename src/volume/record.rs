//! The stored part of a volume: what has been done to it, or may have been.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{BootId, RunId};
use crate::ports::csi::Context;
use crate::ports::store::Record;
use crate::spec::{CsiVolume, Name, Size};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VolumeProgress {
    pub(super) creation: Creation,
    /// The requests after the one in [`Creation::Maybe`] that may have made the volume too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    later_requests: Vec<Arc<CsiVolume>>,
    /// The name that it was created under, if that is not its full one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) short_name: Option<String>,
    pub(super) attached: Step,
    /// The node that it is attached to. An empty one would detach it from every node.
    pub(super) node: String,
    pub(super) publish_context: Context,
    pub(super) staged: Step,
    #[serde(with = "pairs")]
    pub(super) targets: BTreeMap<RunId, Target>,
    /// The latest targets that were unpublished. Some drivers count a publish twice, and then refuse to unstage.
    pub(super) released: Vec<RunId>,
    /// The boot in which the steps were taken.
    pub(super) boot: Option<BootId>,
    pub(super) expands_on_node: bool,
    pub(super) snapshots: BTreeMap<Name, Snapshot>,
}

impl Record for VolumeProgress {
    const KIND: &str = "volume-progress";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Creation {
    #[default]
    No,
    /// This request may have made it.
    Maybe(Arc<CsiVolume>),
    Done {
        id: String,
        context: Context,
        size: Option<Size>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Step {
    #[default]
    No,
    Doing,
    Done,
    /// It was done, and its mount has gone or died. It is undone before it is done again.
    Lost,
    Undoing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Target {
    pub step: Step,
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub id: Option<String>,
    pub is_ready: bool,
    /// The name that it was taken under, if that is not its full one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_name: Option<String>,
}

impl VolumeProgress {
    /// After a reboot the mounts are gone, and the attachment may be. The driver may still count the old targets.
    pub(super) fn enter(&mut self, boot: BootId) {
        if self.boot.replace(boot.clone()).is_none_or(|earlier| earlier == boot) {
            return;
        }
        self.targets
            .values_mut()
            .filter(|target| target.step != Step::Undoing)
            .for_each(|target| target.step = Step::Lost);
        for step in [&mut self.attached, &mut self.staged].into_iter().filter(|step| **step == Step::Done) {
            *step = Step::Doing;
        }
    }

    /// The requests that may have made the volume, oldest first.
    pub(super) fn requests(&self) -> impl Iterator<Item = &Arc<CsiVolume>> {
        let first = if let Creation::Maybe(first) = &self.creation { Some(first) } else { None };
        first.into_iter().chain(&self.later_requests)
    }

    pub(super) fn set_requests(&mut self, requests: Vec<Arc<CsiVolume>>) {
        let mut requests = requests.into_iter();
        self.creation = requests.next().map_or(Creation::No, Creation::Maybe);
        self.later_requests = requests.collect();
    }

    pub(super) fn may_be_mounted(&self) -> bool {
        self.staged != Step::No || !self.targets.is_empty()
    }

    pub fn is_on_host(&self) -> bool {
        self.attached != Step::No || self.may_be_mounted()
    }
}

/// JSON has no keys but text.
mod pairs {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BTreeMap, RunId, Target};

    pub fn serialize<S: Serializer>(map: &BTreeMap<RunId, Target>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<RunId, Target>, D::Error> {
        Vec::<(RunId, Target)>::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}
