//! What this host can give to a run, and what one run is given.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::GpuId;
use crate::spec::{Capability, Limit, Name};

/// As found when the agent started.
#[derive(Clone, Debug, Default)]
pub struct HostCapabilities {
    pub capabilities: Vec<CapabilityStatus>,
    pub gpus: Vec<GpuId>,
    /// The CNI network has a plugin that maps ports.
    pub cni_maps_ports: bool,
    pub has_cgroup_v2: bool,
    /// Docker accepts these and does not apply them, because the kernel lacks them.
    pub ignored_limits: Vec<Limit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CapabilityStatus {
    pub name: Capability,
    pub on: bool,
    /// What was found, or why it is off.
    pub detail: String,
}

impl HostCapabilities {
    /// An error says why not.
    pub fn has(&self, capability: Capability) -> Result<(), &str> {
        match self.capabilities.iter().find(|status| status.name == capability) {
            Some(status) if status.on => Ok(()),
            status => Err(status.map_or("it was not looked for", |status| &status.detail)),
        }
    }
}

/// Decided when the run is admitted, and held until it has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedResources {
    /// Its containers are in a cgroup of their own.
    pub cgroup: bool,
    /// Its address is from the CNI network, rather than from Docker.
    pub cni: bool,
    /// By container.
    pub gpus: BTreeMap<Name, Vec<GpuId>>,
}

impl AllocatedResources {
    pub fn is_empty(&self) -> bool {
        *self == AllocatedResources::default()
    }
}
