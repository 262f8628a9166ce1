//! The model of a task definition. ECS JSON is one reader in front of it.
//!
//! It holds what the user said, and leaves unsaid what they did not: two definitions differ only if their files
//! do, whatever a later release makes of them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{ContainerDefinition, Cpu, Interface, Memory, Name, Publication, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskDefinition {
    pub family: Name,
    /// Only one that was registered through the ECS API has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    #[serde(default)]
    pub network_mode: NetworkMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid_mode: Option<PidMode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipc_mode: Option<IpcMode>,
    /// How long a one-off may run.
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    pub max_runtime: Option<Duration>,
    /// The ports that its stack or `run` has given to the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub publish: Vec<Publication>,
    /// Likewise, the interfaces that they have given to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interfaces: Vec<Interface>,
    #[serde(rename = "containerDefinitions")]
    pub containers: Vec<ContainerDefinition>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
}

impl TaskDefinition {
    pub fn new(family: Name, containers: Vec<ContainerDefinition>) -> TaskDefinition {
        let (cpu, memory, network_mode, pid_mode, ipc_mode, max_runtime, publish, interfaces, volumes) =
            Default::default();
        TaskDefinition {
            family,
            revision: 0,
            cpu,
            memory,
            network_mode,
            pid_mode,
            ipc_mode,
            max_runtime,
            publish,
            interfaces,
            containers,
            volumes,
        }
    }

    pub fn shared_volumes(&self) -> impl Iterator<Item = (&Name, &DockerVolume)> {
        self.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Shared { docker, .. } => Some((&volume.name, docker)),
            _ => None,
        })
    }

    pub fn host_paths(&self) -> impl Iterator<Item = &String> {
        self.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => Some(path),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Bridge,
    Host,
    /// One namespace for the whole task.
    Awsvpc,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PidMode {
    Host,
    Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum IpcMode {
    Host,
    Task,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    pub name: Name,
    pub source: VolumeSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", deny_unknown_fields)]
pub enum VolumeSource {
    /// A path on the host. As in ECS, Docker makes a folder there if there is nothing.
    Host { path: String },
    /// A path beside the definition, which must exist. A file's digest makes its content part of the definition.
    Beside { path: String, sha256: Option<String> },
    /// A Docker volume that is made for the task and removed with it.
    Task { docker: DockerVolume },
    /// The Docker volume of this very name, which is never removed.
    Shared { docker: DockerVolume, autoprovision: bool },
    /// It has no source of its own, and must be bound to a CSI volume.
    AtLaunch,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DockerVolume {
    pub driver: Option<String>,
    pub driver_opts: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}
