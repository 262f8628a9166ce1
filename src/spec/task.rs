//! The model of a task definition. ECS JSON is one reader in front of it.
//!
//! It holds what the user said, and leaves unsaid what they did not: two definitions differ only if their files
//! do, whatever a later release makes of them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::graph::{Graph, longest_chain};
use super::{Cpu, Image, Memory, Name, Port};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskDefinition {
    pub family: Name,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    #[serde(default)]
    pub network_mode: NetworkMode,
    #[serde(rename = "containerDefinitions")]
    pub containers: Vec<ContainerDefinition>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
}

impl TaskDefinition {
    pub fn position(&self, container: &Name) -> Option<usize> {
        self.containers.iter().position(|definition| definition.name == *container)
    }

    /// Each container, with those that it depends on.
    pub fn dependencies(&self) -> Graph<'_> {
        self.containers.iter().map(|c| (&c.name, c.depends_on.iter().map(|d| &d.container_name).collect())).collect()
    }

    /// The longest that an orderly stop can take: stop timeouts add up along a chain of dependencies.
    pub fn longest_stop(&self) -> Duration {
        longest_chain(&self.dependencies(), |name| {
            self.position(name).map(|index| self.containers[index].grace()).unwrap_or_default()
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
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerDefinition {
    pub name: Name,
    pub image: Image,
    pub essential: bool,
    #[serde(default)]
    pub entry_point: Vec<String>,
    #[serde(default)]
    pub command: Vec<String>,
    pub working_directory: Option<String>,
    pub user: Option<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    #[serde(default)]
    pub docker_labels: BTreeMap<String, String>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub memory_reservation: Option<Memory>,
    #[serde(default)]
    pub port_mappings: Vec<PortMapping>,
    #[serde(default)]
    pub mount_points: Vec<MountPoint>,
    #[serde(default)]
    pub depends_on: Vec<Dependency>,
    pub health_check: Option<HealthCheck>,
    #[serde(default, with = "humantime_serde")]
    pub start_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub stop_timeout: Option<Duration>,
    pub log_configuration: Option<LogConfiguration>,
    #[serde(default)]
    pub privileged: bool,
    #[serde(default)]
    pub devices: Vec<DeviceMapping>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceMapping {
    pub host_path: String,
    pub container_path: String,
    /// Some of `r`, `w` and `m`.
    pub permissions: String,
}

impl ContainerDefinition {
    /// The time between the stop signal and the kill.
    pub fn grace(&self) -> Duration {
        self.stop_timeout.unwrap_or(Duration::from_secs(30))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortMapping {
    pub container_port: u16,
    /// Docker picks one if this is absent.
    pub host_port: Option<u16>,
    #[serde(default)]
    pub protocol: Protocol,
}

impl PortMapping {
    /// The host's port, if it is known before the start and so must be reserved.
    pub fn fixed(self, mode: NetworkMode) -> Option<Port> {
        let number = if mode == NetworkMode::Host { self.container_port } else { self.host_port? };
        Some(Port { number, protocol: self.protocol })
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MountPoint {
    pub source_volume: Name,
    pub container_path: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dependency {
    pub container_name: Name,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Condition {
    Start,
    Complete,
    Success,
    Healthy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HealthCheck {
    /// Starts with `CMD` or `CMD-SHELL`.
    pub command: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    pub retries: u32,
    #[serde(with = "humantime_serde")]
    pub start_period: Duration,
}

impl HealthCheck {
    /// The program and arguments that Docker runs for this check.
    pub fn argv(&self) -> Vec<String> {
        let shell = self.command.first().is_some_and(|kind| kind == "CMD-SHELL");
        let prefix: &[&str] = if shell { &["/bin/sh", "-c"] } else { &[] };
        prefix.iter().map(|word| (*word).to_owned()).chain(self.command.iter().skip(1).cloned()).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogConfiguration {
    pub log_driver: String,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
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
