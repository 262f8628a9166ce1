//! The definition of one container of a task.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{
    Cpu, DeviceMapping, DockerOptions, Firelens, Image, Linux, LogConfiguration, Memory, Name, PortMapping, RouterFile,
    SecretRef, SecretRefs, is_default,
};

/// One entry of a task definition's `containerDefinitions`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerDefinition {
    pub name: Name,
    pub image: Image,
    /// If this is absent, the agent's configured policy applies.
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
    #[schemars(with = "Option<String>")]
    pub start_timeout: Option<Duration>,
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub stop_timeout: Option<Duration>,
    pub log_configuration: Option<LogConfiguration>,
    /// This is set on the container that is the task's log router.
    #[serde(default, skip_serializing_if = "is_default")]
    pub firelens: Option<Firelens>,
    #[serde(default)]
    pub privileged: bool,
    #[serde(default)]
    pub devices: Vec<DeviceMapping>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub linux: Linux,
    #[serde(default, skip_serializing_if = "is_default")]
    pub docker: Option<Box<DockerOptions>>,
}

impl ContainerDefinition {
    /// The platform that a Compose service asks for, as in `linux/arm64`.
    pub fn platform(&self) -> Option<&str> {
        self.docker.as_ref()?.platform.as_deref()
    }

    /// Returns an essential container with nothing else set.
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
            docker: None,
        }
    }

    /// Returns the time between the stop signal and the kill.
    pub fn grace(&self) -> Duration {
        self.stop_timeout.unwrap_or(Duration::from_secs(30))
    }

    /// Returns the log configuration if it sends this container's output to the task's log router.
    pub fn routed_logs(&self) -> Option<&LogConfiguration> {
        self.log_configuration.as_ref().filter(|logs| logs.log_driver == LogConfiguration::FIRELENS)
    }

    /// Whether the agent must fetch or read any value before it can create this container.
    pub fn has_secrets(&self) -> bool {
        let has_secret_log_options =
            self.log_configuration.as_ref().is_some_and(|logs| !logs.secret_options.is_empty());
        self.secrets != SecretRefs::default() || has_secret_log_options || self.fetched_router_file().is_some()
    }

    /// The log router's configuration, if the agent fetches that as it does a secret.
    pub(super) fn fetched_router_file(&self) -> Option<&SecretRef> {
        match self.firelens.as_ref()?.include.as_ref()? {
            RouterFile::Fetched(reference) => Some(reference),
            RouterFile::Inside(_) => None,
        }
    }
}

/// When an image is pulled.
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
    JsonSchema,
    Display,
    VariantArray,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum PullPolicy {
    /// The image is pulled if the host does not have it.
    #[default]
    Missing,
    /// The image is pulled at every start. If the pull fails, the image on the host is used.
    Always,
    Never,
}

/// A container's host names, name servers and links.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Networking {
    pub is_disabled: bool,
    pub hostname: Option<String>,
    pub extra_hosts: Vec<(String, IpAddr)>,
    pub dns_servers: Vec<IpAddr>,
    pub dns_search_domains: Vec<String>,
    pub links: Vec<Link>,
}

/// An entry of `links`: another container of the task, and the host name under which this one reaches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Link {
    pub container: Name,
    pub alias: String,
}

/// Another container of the task, whose volumes this one mounts too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumesFrom {
    pub source_container: Name,
    pub read_only: bool,
}

/// Says when a container that has exited is restarted within the same run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ContainerRestartPolicy {
    pub ignored_exit_codes: BTreeSet<i32>,
    /// A container that exits sooner than this after its start is not restarted.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub attempt_period: Duration,
}

impl ContainerRestartPolicy {
    /// Whether a container that exited with `code` after running for `ran_for` is restarted.
    pub fn restarts_after(&self, code: i32, ran_for: Duration) -> bool {
        !self.ignored_exit_codes.contains(&code) && ran_for >= self.attempt_period
    }
}

/// Mounts one of the task's volumes in a container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MountPoint {
    #[serde(deserialize_with = "Name::deserialize_volume")]
    pub source_volume: Name,
    pub container_path: String,
    #[serde(default)]
    pub read_only: bool,
}

/// An entry of `dependsOn`: the container starts when the named one meets the condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dependency {
    pub container_name: Name,
    pub condition: Condition,
}

/// The state that a [`Dependency`] waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Condition {
    Start,
    Complete,
    Success,
    Healthy,
}

/// A command that Docker runs in the container at intervals.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HealthCheck {
    /// The first word is `CMD` or `CMD-SHELL`.
    pub command: Vec<String>,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub interval: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    pub retries: u32,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub start_period: Duration,
    /// The interval during the start period.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub start_interval: Option<Duration>,
    /// What is empty or zero here comes from the image's check. The container has no check if neither has a command,
    /// or if this command is `NONE`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extends_image: bool,
}

impl HealthCheck {
    /// Puts Docker's defaults in the place of each zero.
    pub fn with_defaults(self) -> HealthCheck {
        let or_default = |span: Duration| if span.is_zero() { Duration::from_secs(30) } else { span };
        let retries = if self.retries == 0 { 3 } else { self.retries };
        HealthCheck { interval: or_default(self.interval), timeout: or_default(self.timeout), retries, ..self }
    }

    /// Returns the program and arguments that Docker runs for this check.
    pub fn argv(&self) -> Vec<String> {
        let mut argv = Vec::new();
        if self.command.first().is_some_and(|kind| kind == "CMD-SHELL") {
            argv.extend(["/bin/sh".to_owned(), "-c".to_owned()]);
        }
        argv.extend(self.command.iter().skip(1).cloned());
        argv
    }
}
