//! What a host tells the leader. It sends this whenever something in it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Digest, Orders, Profile, Version};
use crate::model::{Capacity, ScheduleStatus, StopReason, WorkloadState};
use crate::spec::{Name, Resources};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostReport {
    /// Differs from one report to the next.
    pub number: u64,
    pub profile: Profile,
    /// The latest orders that the host has stored.
    pub stored: Version,
    /// The latest orders that its engine has taken.
    pub obeyed: Version,
    /// The revision that the engine has taken of each workload.
    pub revisions: BTreeMap<Name, Digest>,
    /// The orders that the engine has refused, each with its revision and the reason.
    pub refusals: BTreeMap<Name, (Digest, String)>,
    pub facts: HostFacts,
    /// The stored orders, if the leader has asked for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub orders: Option<Arc<Orders>>,
}

/// The part of a report that comes from the engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostFacts {
    pub capacity: Capacity,
    /// What the tasks that are not the fleet's have reserved.
    pub reserved_locally: Resources,
    /// The host has been drained by itself, or is shutting down.
    pub is_drained: bool,
    pub workloads: BTreeMap<Name, WorkloadFacts>,
    /// The volumes that may be attached, staged or published.
    pub volumes: BTreeSet<Name>,
    /// The node to which a driver's controller may have attached each of those.
    #[serde(default)]
    pub nodes: BTreeMap<Name, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadFacts {
    pub state: WorkloadState,
    pub count: u32,
    pub ready: u32,
    pub serving: u32,
    /// How many tasks have not ended, whichever definition they have.
    pub unended: u32,
    pub is_settling: bool,
    pub failures: u32,
    pub last_failure: Option<StopReason>,
    /// Why the rollout of the definition in force has failed on this host, if it has.
    pub rollout_failure: Option<String>,
    pub schedule: Option<ScheduleStatus>,
}
