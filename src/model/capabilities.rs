//! What this host can give to a run, and what one run is given.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::GpuId;
use crate::spec::{Capability, Limit, Name};

/// What the host can do, as the agent found when it started.
#[derive(Clone, Debug, Default)]
pub struct HostCapabilities {
    pub capabilities: Vec<CapabilityStatus>,
    pub gpus: Vec<GpuId>,
    /// The CNI network has a plugin that maps ports.
    pub cni_maps_ports: bool,
    pub has_cgroup_v2: bool,
    /// The limits that Docker accepts and does not apply, because the kernel lacks them.
    pub ignored_limits: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CapabilityStatus {
    pub name: Capability,
    pub on: bool,
    /// What was found, or why it is off.
    pub detail: String,
}

impl HostCapabilities {
    /// Checks that the capability is on. The error says why it is off.
    pub fn has(&self, capability: Capability) -> Result<(), &str> {
        match self.capabilities.iter().find(|status| status.name == capability) {
            Some(status) if status.on => Ok(()),
            status => Err(status.map_or("it was not looked for", |status| &status.detail)),
        }
    }
}

/// What a run is given when it is admitted. It holds this until it has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedResources {
    /// The run's containers are in a cgroup of their own.
    pub cgroup: bool,
    /// The run's address is from the CNI network, rather than from Docker.
    pub cni: bool,
    /// The GPUs of each container.
    pub gpus: BTreeMap<Name, Vec<GpuId>>,
}

impl AllocatedResources {
    pub fn is_empty(&self) -> bool {
        *self == AllocatedResources::default()
    }
}
