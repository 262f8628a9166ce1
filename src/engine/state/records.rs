//! The engine's records as they are stored, apart from those of releases.
//!
//! Every later release must read what this one writes. Add a field only with a default, keep each stored name through
//! `#[serde(rename)]`, and add a line to the record's file in `tests/golden/records`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Addresses, Endpoint, ScheduleRecord};
use crate::base::clock::{Moment, Now, Timestamp};
use crate::model::fleet::Duties;
use crate::model::{
    Assignment, BootId, DrainCause, EcsTaskMetadata, ReasonText, ReleaseNumber, RunId, StopReason, TaskId,
};
use crate::ports::store::Record;
use crate::spec::{CsiVolume, Image, Name, Pins, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostRecord {
    /// The boot in which the engine took every [`Moment`] that it has stored.
    pub boot: BootId,
    pub drain: Option<DrainRecord>,
    #[serde(default, skip_serializing_if = "Addresses::is_empty")]
    pub addresses: Addresses,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<Arc<Duties>>,
}

impl Record for HostRecord {
    const KIND: &str = "host";
}

/// The request for a drain. How far the drain has come is not stored, since it follows from which runs are live.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub cause: DrainCause,
    /// When the tasks that are left are killed.
    pub deadline: Moment,
    pub keep_daemons: bool,
    /// The labels of the tasks that were killed at the deadline.
    pub killed: Vec<String>,
    /// The operator asked to keep the daemons, and only a shutdown has stopped them. They come back at the next boot.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub keeps_daemons_after_boot: bool,
}

/// The stored form of a [`WorkloadRecord`](super::WorkloadRecord), which documents the fields.
#[derive(Serialize, Deserialize)]
pub struct StoredWorkload {
    pub name: Name,
    pub stack: Name,
    /// The definition that is in force. After a rollback, the one that the user asked for is in `failed_rollout`.
    pub spec: Workload,
    #[serde(rename = "hold")]
    pub stop: Option<StopRequest>,
    pub is_incomplete: bool,
    #[serde(default, rename = "is_summoned")]
    pub is_demanded: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_from_directory: bool,
    #[serde(default)]
    pub revision: u32,
    #[serde(default)]
    pub generation: u32,
    #[serde(default, rename = "is_proven")]
    pub is_stable: bool,
    #[serde(default, rename = "fallback", skip_serializing_if = "Option::is_none")]
    pub last_stable: Option<LastStable>,
    #[serde(default, rename = "setback", skip_serializing_if = "Option::is_none")]
    pub failed_rollout: Option<FailedRollout>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub definition: u32,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub uses_port_address: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub predecessors: Vec<Name>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub had_one_task: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation: Option<Arc<serde_json::Value>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleRecord>,
    #[serde(default, skip_serializing_if = "ReleaseNumber::is_first")]
    pub release: ReleaseNumber,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Arc<Pins>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_successes: Vec<JobSuccess>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_wide_aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub shared_with: BTreeSet<Name>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// The definition to which a rollout goes back if it fails.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastStable {
    pub spec: Workload,
    pub generation: u32,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub uses_port_address: bool,
    #[serde(default, skip_serializing_if = "ReleaseNumber::is_first")]
    pub release: ReleaseNumber,
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Arc<Pins>,
}

/// A definition with which a job has succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSuccess {
    /// The digest of its task and its volumes.
    pub digest: String,
    /// The ids of its images.
    pub images: BTreeMap<Image, Arc<str>>,
}

#[derive(Serialize, Deserialize)]
pub struct FailedRollout {
    pub rejected: Workload,
    pub at: Timestamp,
    pub reason: ReasonText,
    pub run: Option<RunId>,
}

/// The user has stopped a workload. It stays stopped until it is applied or restarted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRequest {
    /// The workload is forgotten once it has stopped.
    pub remove: bool,
    /// The runs that depend on the workload and are stopping too. It keeps running until they have exited.
    pub after: Vec<RunId>,
    /// The workload is a CSI driver that keeps running until its volumes are off the host.
    #[serde(default)]
    pub after_volumes: bool,
}

/// Where a stack was last applied from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackRecord {
    pub name: Name,
    /// Only a file in this folder may apply the stack without stating its name.
    pub folder: Option<String>,
    /// The stack's file in the stacks directory, as it was when it was last applied.
    pub in_directory: Option<FileVersion>,
    /// The notes about the stack's fields that the user has been shown, so that each is shown once.
    pub notes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub path: PathBuf,
    pub digest: String,
}

impl Record for StackRecord {
    const KIND: &str = "stack";
}

/// A CSI volume as the user last asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRecord {
    pub name: Name,
    /// A volume that `volume attach` has defined belongs to no stack.
    pub stack: Option<Name>,
    pub spec: Arc<CsiVolume>,
    /// `volume attach` has asked for the volume to stay staged while no task uses it.
    pub is_pinned: bool,
    /// How long to wait for the volume's device to appear, if the user has said.
    #[serde(rename = "device_patience", with = "humantime_serde")]
    pub device_timeout: Option<Duration>,
    pub snapshots: BTreeSet<Name>,
    pub is_being_removed: bool,
    /// The removal under way deletes nothing at the driver.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_being_forgotten: bool,
    /// The snapshots to drop from the record and leave at the driver.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forgotten_snapshots: BTreeSet<Name>,
    /// The volume was made for this one-off, and is deleted once that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_after: Option<TaskId>,
}

impl Record for VolumeRecord {
    const KIND: &str = "volume";
}

impl VolumeRecord {
    pub fn new(name: Name, stack: Option<Name>, spec: CsiVolume) -> VolumeRecord {
        VolumeRecord {
            name,
            stack,
            spec: Arc::new(spec),
            is_pinned: false,
            device_timeout: None,
            snapshots: BTreeSet::new(),
            is_being_removed: false,
            is_being_forgotten: false,
            forgotten_snapshots: BTreeSet::new(),
            deleted_after: None,
        }
    }
}

/// What the engine has decided about one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    #[serde(rename = "order")]
    pub assignment: Assignment,
    /// The run's place among all runs. Which of two runs is older follows from this, and never from a clock.
    pub seq: u64,
    pub replica: u32,
    /// The daemons that the run names. A task that names none needs every required daemon.
    #[serde(rename = "needs")]
    pub needed_daemons: Vec<Name>,
    /// The services and jobs that the run names.
    #[serde(default, rename = "peers", skip_serializing_if = "Vec::is_empty")]
    pub needed_workloads: Vec<Name>,
    /// The stack whose names a one-off finds first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Name>,
    /// The client's idempotency token, for a one-off.
    pub token: Option<String>,
    #[serde(default, rename = "provenance", skip_serializing_if = "Option::is_none")]
    pub ecs_metadata: Option<Arc<EcsTaskMetadata>>,
    /// The run has been given its resources, and may start.
    pub admitted: bool,
    pub created_at: Timestamp,
    /// When the run's desired state last changed.
    pub since: Moment,
    /// When the run's back-off ends.
    pub not_before: Moment,
    #[serde(rename = "past")]
    pub history: RestartHistory,
    /// The way that the run ended does not count for its slot, because an apply or a reboot came after it.
    #[serde(rename = "forgiven")]
    pub is_outcome_ignored: bool,
    /// The run is to be removed as soon as it has ended.
    pub discard: bool,
    /// The run's place in the names and ports of its workload. While it has one, a stop does not reach its task actor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Arc<Endpoint>>,
    /// Until then, the run is neither scaled away nor replaced by a new definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protected_until: Option<Moment>,
}

impl Record for RunRecord {
    const KIND: &str = "run";
}

impl RunRecord {
    pub fn new(now: Now, assignment: Assignment, seq: u64) -> RunRecord {
        RunRecord {
            assignment,
            seq,
            replica: 0,
            needed_daemons: Vec::new(),
            needed_workloads: Vec::new(),
            stack: None,
            token: None,
            ecs_metadata: None,
            admitted: false,
            created_at: now.wall,
            since: now.at,
            not_before: now.at,
            history: RestartHistory::default(),
            is_outcome_ignored: false,
            discard: false,
            endpoint: None,
            protected_until: None,
        }
    }
}

/// What happened in a run's slot before that run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartHistory {
    pub restarts: u32,
    /// How many runs in a row have failed.
    pub failures: u32,
    pub last_failure: Option<StopReason>,
}

impl RestartHistory {
    /// The same count of restarts, with the streak of failures cleared.
    pub fn without_failures(&self) -> RestartHistory {
        RestartHistory { restarts: self.restarts, ..RestartHistory::default() }
    }
}
