//! A task definition, whichever input format it was read from.
//!
//! A field that the user left out stays unset here, and the agent applies its default where it uses the field. So two
//! definitions differ only if their files do, even after a release changes a default.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::{
    ContainerDefinition, Cpu, DockerOptions, EnvironmentFile, Interface, Memory, Name, Publication, SecretRef,
    is_default,
};

/// A group of containers that run together, with their volumes and shared settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TaskDefinition {
    pub family: Name,
    /// This is 0 unless the definition was registered through the ECS API.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    /// The IAM role whose credentials the containers get, if the agent has a source of them.
    #[serde(default, rename = "taskRoleArn", skip_serializing_if = "is_default")]
    pub role: Option<String>,
    pub cpu: Option<Cpu>,
    pub memory: Option<Memory>,
    #[serde(default)]
    pub network_mode: NetworkMode,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid_mode: Option<PidMode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipc_mode: Option<IpcMode>,
    /// How long a one-off task or a job may run.
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub max_runtime: Option<Duration>,
    /// The ports that the stack or `run` publishes on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub publish: Vec<Publication>,
    /// The host's interfaces that the stack or `run` gives to the task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interfaces: Vec<Interface>,
    /// The other host names that the stack gives to a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aliases: Vec<String>,
    #[serde(rename = "containerDefinitions")]
    pub containers: Vec<ContainerDefinition>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
}

impl TaskDefinition {
    /// Returns a definition of these containers with nothing else set.
    pub fn new(family: Name, containers: Vec<ContainerDefinition>) -> TaskDefinition {
        TaskDefinition {
            family,
            revision: 0,
            role: None,
            cpu: None,
            memory: None,
            network_mode: NetworkMode::default(),
            pid_mode: None,
            ipc_mode: None,
            max_runtime: None,
            publish: Vec::new(),
            interfaces: Vec::new(),
            aliases: Vec::new(),
            containers,
            volumes: Vec::new(),
        }
    }

    /// Returns every secret that the containers use.
    pub fn secret_references(&self) -> impl Iterator<Item = &SecretRef> {
        self.containers.iter().flat_map(|container| {
            let secrets = &container.secrets;
            let of_logs = container.log_configuration.iter().flat_map(|logs| logs.secret_options.values());
            let of_environments = secrets.environment_files.iter().filter_map(EnvironmentFile::reference);
            secrets
                .variables
                .values()
                .chain(secrets.files.values())
                .chain(&secrets.registry_login)
                .chain(of_logs)
                .chain(of_environments)
                .chain(container.fetched_router_file())
        })
    }

    /// Whether the agent must fetch or read any value before it can create the task's containers.
    pub fn has_secrets(&self) -> bool {
        self.containers.iter().any(ContainerDefinition::has_secrets)
    }

    /// Whether the agent writes files on the host for each run: secret or inline files, or the log router's
    /// configuration.
    pub fn has_files(&self) -> bool {
        self.containers.iter().any(|container| container.firelens.is_some() || !container.secrets.files.is_empty())
            || self.docker_options().is_some_and(|options| !options.files.is_empty())
    }

    /// Returns the options of the task's container. Only a task of one container can have any.
    pub fn docker_options(&self) -> Option<&DockerOptions> {
        self.containers.first()?.docker.as_deref()
    }

    /// Names what only one task of this definition can have at a time, apart from ports and interfaces.
    pub fn fixed_identity(&self) -> Option<String> {
        self.docker_options()?.fixed_identity()
    }

    /// Returns the container that is the task's FireLens log router.
    pub fn router(&self) -> Option<&ContainerDefinition> {
        self.containers.iter().find(|container| container.firelens.is_some())
    }

    /// Lists the secret log options of the containers whose logs are routed. Each entry has the container, the option's
    /// key, the environment variable in which the router gets the value, and the secret. The variables keep the values
    /// out of the router's configuration file.
    pub fn router_secrets(&self) -> Vec<(&ContainerDefinition, &String, String, &SecretRef)> {
        let mut secrets = Vec::new();
        for container in &self.containers {
            let Some(logs) = container.routed_logs() else { continue };
            for (key, secret) in &logs.secret_options {
                let variable = format!("FIRELENS_{}", secrets.len());
                secrets.push((container, key, variable, secret));
            }
        }
        secrets
    }

    /// Whether every container that mounts this volume mounts it read-only.
    pub fn only_reads(&self, volume: &Name) -> bool {
        let mounts = self.containers.iter().flat_map(|container| &container.mount_points);
        mounts.filter(|mount| mount.source_volume == *volume).all(|mount| mount.read_only)
    }

    /// Returns the Docker volumes that outlast the task, with their names.
    pub fn shared_volumes(&self) -> impl Iterator<Item = (&Name, &DockerVolume)> {
        self.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Shared { docker, .. } => Some((&volume.name, docker)),
            _ => None,
        })
    }

    /// Returns the host's paths that are sources of volumes.
    pub fn host_paths(&self) -> impl Iterator<Item = &String> {
        self.volumes.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => Some(path),
            _ => None,
        })
    }
}

/// ECS's `networkMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Bridge,
    Host,
    /// All the task's containers share one network namespace.
    Awsvpc,
    None,
}

/// Whose PID namespace the containers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PidMode {
    Host,
    Task,
}

/// Whose IPC namespace the containers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum IpcMode {
    Host,
    Task,
    None,
}

/// An entry of a task definition's `volumes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    #[serde(deserialize_with = "Name::deserialize_volume")]
    pub name: Name,
    pub source: VolumeSource,
}

/// Where a volume's data is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", deny_unknown_fields)]
pub enum VolumeSource {
    /// A path on the host. As in ECS, Docker creates a folder there if nothing exists.
    Host { path: String },
    /// A path that was given relative to the definition's file, and must exist. If it is a file, the digest makes a
    /// change to its content a change to the definition.
    Beside { path: String, sha256: Option<String> },
    /// A Docker volume that is created for the task and removed with it.
    Task { docker: DockerVolume },
    /// A Docker volume that has the same name as this volume, and is never removed.
    Shared { docker: DockerVolume, autoprovision: bool },
    /// The volume has no source of its own, and must be bound to a CSI volume.
    AtLaunch,
}

/// The options with which Docker creates a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct DockerVolume {
    pub driver: Option<String>,
    pub driver_opts: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
}
