//! The model of one container of a task.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{
    Cpu, DeviceMapping, Firelens, Image, Linux, LogConfiguration, Memory, Name, PortMapping, SecretRefs, is_default,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerDefinition {
    pub name: Name,
    pub image: Image,
    /// Without one, the agent's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pull_policy: Option<PullPolicy>,
    pub essential: bool,
    #[serde(default)]
    pub entry_point: Vec<String>,
    #[serde(default)]
    pub command: Vec<String>,
    pub working_directory: Option<String>,
    pub user: Option<String>,
    #[serde(default)]
    pub environment: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets: SecretRefs,
    #[serde(default)]
    pub docker_labels: BTreeMap<String, String>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    pub memory_reservation: Option<Memory>,
    #[serde(default)]
    pub port_mappings: Vec<PortMapping>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Networking,
    #[serde(default)]
    pub mount_points: Vec<MountPoint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes_from: Vec<VolumesFrom>,
    #[serde(default)]
    pub depends_on: Vec<Dependency>,
    pub health_check: Option<HealthCheck>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub restart_policy: Option<ContainerRestartPolicy>,
    #[serde(default, with = "humantime_serde")]
    pub start_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    pub stop_timeout: Option<Duration>,
    pub log_configuration: Option<LogConfiguration>,
    /// It is the task's log router.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firelens: Option<Firelens>,
    #[serde(default)]
    pub privileged: bool,
    #[serde(default)]
    pub devices: Vec<DeviceMapping>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub linux: Linux,
}

impl ContainerDefinition {
    pub fn new(name: Name, image: Image) -> ContainerDefinition {
        ContainerDefinition {
            name,
            image,
            pull_policy: None,
            essential: true,
            entry_point: Vec::new(),
            command: Vec::new(),
            working_directory: None,
            user: None,
            environment: BTreeMap::new(),
            secrets: SecretRefs::default(),
            docker_labels: BTreeMap::new(),
            cpu: None,
            memory: None,
            memory_reservation: None,
            port_mappings: Vec::new(),
            network: Networking::default(),
            mount_points: Vec::new(),
            volumes_from: Vec::new(),
            depends_on: Vec::new(),
            health_check: None,
            restart_policy: None,
            start_timeout: None,
            stop_timeout: None,
            log_configuration: None,
            firelens: None,
            privileged: false,
            devices: Vec::new(),
            linux: Linux::default(),
        }
    }

    /// The time between the stop signal and the kill.
    pub fn grace(&self) -> Duration {
        self.stop_timeout.unwrap_or(Duration::from_secs(30))
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    VariantArray,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum PullPolicy {
    #[default]
    Missing,
    /// At every start. If that fails, the image on the host serves.
    Always,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Networking {
    pub is_disabled: bool,
    pub hostname: Option<String>,
    pub extra_hosts: Vec<(String, IpAddr)>,
    pub dns_servers: Vec<IpAddr>,
    pub dns_search_domains: Vec<String>,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Link {
    pub container: Name,
    pub alias: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumesFrom {
    pub source_container: Name,
    pub read_only: bool,
}

/// When a container that has exited is started again, in the same run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerRestartPolicy {
    pub ignored_exit_codes: BTreeSet<i32>,
    /// A quicker exit is final.
    #[serde(with = "humantime_serde")]
    pub attempt_period: Duration,
}

impl ContainerRestartPolicy {
    pub fn follows(&self, code: i32, ran_for: Duration) -> bool {
        !self.ignored_exit_codes.contains(&code) && ran_for >= self.attempt_period
    }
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
