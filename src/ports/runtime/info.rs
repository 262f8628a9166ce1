//! The port through which the servers read what only the runtime knows about a container.

use std::collections::BTreeMap;
use std::net::IpAddr;

use async_trait::async_trait;

use super::Result;
use crate::base::clock::Timestamp;
use crate::model::RuntimeId;

/// Reads a container's resource usage and details. The runtime measures a container only when it is asked to.
#[async_trait]
pub trait ContainerInfo: Send + Sync {
    /// Measures the container's CPU and memory. Gives `None` if the runtime has no figures for it.
    async fn usage(&self, id: &RuntimeId) -> Result<Option<ResourceUsage>>;

    /// Takes one sample in the JSON format of Docker's stats, which task metadata passes on.
    async fn stats(&self, id: &RuntimeId) -> Result<Option<serde_json::Value>>;

    /// Reads the details that task metadata shows. Gives `None` if the container does not exist or the runtime does not
    /// answer.
    async fn details(&self, id: &RuntimeId) -> Option<ContainerDetails>;
}

/// What a container uses.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    /// The CPU time since the container started.
    pub cpu_nanos: u64,
    /// The memory in use without the inactive file cache, as `docker stats` counts it.
    pub memory_bytes: u64,
}

/// The part of a container's task metadata that the engine does not know.
#[derive(Default)]
pub struct ContainerDetails {
    /// The runtime's name for the container.
    pub name: String,
    pub image_id: String,
    pub labels: BTreeMap<String, String>,
    pub created_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub log_driver: Option<String>,
    /// Only the options of `awslogs`, because those of any other driver can hold a secret.
    pub log_options: BTreeMap<String, String>,
    pub address: Option<IpAddr>,
    pub mounts: Vec<MountDetails>,
}

/// A volume or a host path that is mounted in a container.
pub struct MountDetails {
    /// The volume's name. A host path has none.
    pub name: Option<String>,
    pub source: Option<String>,
    pub destination: Option<String>,
}
