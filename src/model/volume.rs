//! What the engine wants of a volume, what its actor answers, and what clients ask and see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{ReasonText, RunId, RuntimeId, TaskId};
use crate::spec::{Access, CsiVolume, Device, Name, Role, Size, VolumeMode};

/// What the engine wants of a volume. Like a run's assignment, it states the whole situation.
#[derive(Clone, Debug, PartialEq)]
pub struct VolumeAssignment {
    /// Counts the changes to this assignment.
    pub seq: u64,
    pub name: Name,
    /// The name by which the driver knows the volume, unless it is too long and is shortened.
    pub csi_name: String,
    pub spec: Arc<CsiVolume>,
    /// Counts the user's requests. Each is also a "try again".
    pub revision: u64,
    /// The newest ready instance of the plugin's node side. `controller` is the same for its controller side.
    pub node: Option<Instance>,
    pub controller: Option<Instance>,
    /// A daemon for the controller side has been applied.
    pub declares_controller: bool,
    /// The driver expects the agent to create each target folder.
    pub makes_target: bool,
    /// A node of a fenced host, from which the volume must be detached before it is attached here.
    pub fenced_node: Option<String>,
    pub users: BTreeMap<RunId, Use>,
    /// Create the volume now, rather than for its first user.
    pub provision: bool,
    /// Keep the volume staged while it has no user.
    pub pin: bool,
    pub device_timeout: Duration,
    pub snapshots: BTreeSet<Name>,
    /// The driver's id of the snapshot that it is to be made from.
    pub source: Option<String>,
    pub remove: bool,
    /// The removal deletes nothing at the driver.
    pub forget: bool,
    pub forgotten_snapshots: BTreeSet<Name>,
    /// Begin nothing but teardown.
    pub is_draining: bool,
    /// Counts the requests for its usage.
    pub measure: u64,
}

impl VolumeAssignment {
    pub fn csi_snapshot_name(&self, snapshot: &Name) -> String {
        format!("{}.{snapshot}", self.csi_name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub run: RunId,
    pub container: RuntimeId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The run has no container yet, and waits for its target to be published.
    Wants { read_only: bool },
    /// The run's containers may be running, so its target stays as it is.
    Holds,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeReport {
    /// The sequence number of the assignment that this answers.
    pub seq: Option<u64>,
    pub state: VolumeState,
    /// Something may be attached, staged or published.
    pub is_on_host: bool,
    /// The node to which it may be attached.
    pub node: Option<String>,
    /// The side of the plugin that its next call is for.
    pub needs: Option<Role>,
    /// The users whose targets have been seen to be mounted and to answer, in this boot.
    pub published: BTreeSet<RunId>,
    /// The users that cannot have it, or have lost it.
    pub failed: BTreeMap<RunId, ReasonText>,
    /// The call that is under way or comes next, in words.
    pub doing: Option<String>,
    pub error: Option<String>,
    /// The driver has refused something that the user asked for.
    pub has_given_up: bool,
    pub id: Option<String>,
    pub size: Option<Size>,
    pub usage: Option<Usage>,
    pub measured: u64,
    /// Each snapshot, with its id once it is ready.
    pub snapshots: BTreeMap<Name, Option<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VolumeState {
    // The event log stores these numbers.
    /// The volume's actor has not read its record yet.
    #[default]
    Unknown = 0,
    Removed = 1,
    /// The volume does not exist at its driver yet.
    Declared = 2,
    Creating = 3,
    Created = 4,
    Attached = 5,
    Staged = 6,
    Published = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub used: Size,
    pub total: Size,
}

/// A row of `volume ls`. It is part of the API, so add fields and change none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeStatus {
    pub name: Name,
    pub driver: Name,
    pub stack: Option<Name>,
    pub id: Option<String>,
    pub state: VolumeState,
    pub access: Access,
    #[serde(rename = "type")]
    pub form: VolumeMode,
    pub size: Option<Size>,
    pub usage: Option<Usage>,
    pub users: Vec<TaskId>,
    pub snapshots: Vec<Name>,
    /// What it is doing, or waits for.
    pub waiting: Option<String>,
    /// The last call's failure, in the driver's words and with its last lines.
    pub error: Option<String>,
    /// The driver has refused the last request, which is not tried again.
    pub failed: bool,
}

/// Whether a CSI driver is present. Only the last two variants count as absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Presence {
    Ready,
    Starting,
    Restarting,
    Unknown,
    Stopped,
    NeverStarted,
}

impl Presence {
    pub fn is_present(self) -> bool {
        !matches!(self, Presence::Stopped | Presence::NeverStarted)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum VolumeAction {
    /// Stages the volume and keeps it staged. With `new`, the volume is declared first unless it is already.
    Attach {
        new: Option<Box<CsiVolume>>,
        device: Option<Device>,
        #[serde(default, with = "humantime_serde")]
        #[schemars(with = "Option<String>")]
        deadline: Option<Duration>,
    },
    Detach,
    Expand(Size),
    Snapshot(Name),
    RemoveSnapshot(Name),
    /// Drops the snapshot from the record, and leaves it at the driver.
    ForgetSnapshot(Name),
    Remove,
    /// Drops the volume and its snapshots from the record, and leaves them at the driver.
    Forget,
}

/// One of a run's volumes, with all that it takes to find and mount it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub volume: Name,
    pub plugin: Name,
    pub form: VolumeMode,
    pub read_only: bool,
}
