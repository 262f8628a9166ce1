//! The agent's configuration. Every setting is optional.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::{AcmeConfig, Cpu, IngressConfig, Memory, Name, PullPolicy, RolesConfig, Size};

/// The agent's settings, after the file, the environment and the flags have been read over the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The CPU that tasks may reserve. The default is all that the host has.
    pub cpu: Option<Cpu>,
    /// The memory that tasks may reserve. The default is all that the host has.
    pub memory: Option<Memory>,
    pub secrets: SecretsConfig,
    pub images: ImagesConfig,
    /// Whether containers use Docker's own `awslogs` driver. Otherwise they get local logs in its place.
    pub passes_awslogs: bool,
    pub log_max_age: Option<Duration>,
    pub log_max_size: Option<Size>,
    /// A program that is told of failures, with its arguments.
    pub notify_command: Vec<String>,
    pub notify_timeout: Option<Duration>,
    pub capabilities: BTreeMap<Capability, Mode>,
    pub cni: CniConfig,
    /// The ids of the GPUs that tasks may use. If the list is empty, the agent discovers them.
    pub gpus: Vec<String>,
    pub api: ApiConfig,
    pub ecs: EcsConfig,
    pub metadata: MetadataConfig,
    pub roles: RolesConfig,
    /// The program that cuts a lost host off from power or from storage, with its first arguments.
    pub fence_command: Vec<String>,
    pub ingress: IngressConfig,
    pub acme: AcmeConfig,
    pub metrics_listen: Option<SocketAddr>,
    pub port_address: Option<IpAddr>,
    pub shutdown_budget: Option<Duration>,
    /// The folder of stacks that the agent applies when it starts and on `reload`.
    pub stacks_dir: Option<PathBuf>,
}

impl Config {
    /// Returns whether the capability is switched on, switched off or left to detection.
    pub fn mode(&self, capability: Capability) -> Mode {
        self.capabilities.get(&capability).copied().unwrap_or_default()
    }

    /// Turns off the TCP listeners, for a temporary agent that may run beside the host's own.
    pub fn without_listeners(mut self) -> Config {
        self.api.listen = None;
        self.ecs.listen = None;
        self.metadata.introspection = None;
        self.metrics_listen = None;
        self
    }

    /// Returns the address on which a port is published when Docker picks its number.
    pub fn port_address(&self) -> IpAddr {
        self.port_address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// Returns how long the output of a removed container is kept.
    pub fn log_max_age(&self) -> Duration {
        self.log_max_age.unwrap_or(Duration::from_secs(7 * 24 * 3600))
    }

    /// Returns how much space the output of all removed containers may take.
    pub fn log_max_size(&self) -> Size {
        self.log_max_size.unwrap_or(Size(1 << 30))
    }

    /// Returns how long one run of the notify command may take.
    pub fn notify_timeout(&self) -> Duration {
        self.notify_timeout.unwrap_or(Duration::from_secs(30))
    }

    /// Returns how long a shutdown of the host waits for its drain. systemd cuts the power after 30 minutes, and the
    /// default leaves five of those to the rest of the shutdown.
    pub fn shutdown_budget(&self) -> Duration {
        self.shutdown_budget.unwrap_or(Duration::from_secs(25 * 60))
    }
}

/// The `[api]` section: the listener for remote clients and the dashboard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiConfig {
    pub listen: Option<SocketAddr>,
    /// The PEM file with the listener's certificate chain. Without one, the agent signs its own.
    pub certificate: Option<PathBuf>,
    /// The PEM file with that certificate's key.
    pub private_key: Option<PathBuf>,
}

/// The `[ecs]` section: the ECS-compatible API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EcsConfig {
    pub listen: Option<SocketAddr>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    /// More keys, by their ids.
    pub keys: BTreeMap<String, EcsKey>,
    /// The PEM file with the listener's certificate chain.
    pub certificate: Option<PathBuf>,
    /// The PEM file with that certificate's key.
    pub private_key: Option<PathBuf>,
    /// The CSI plugin that makes the volumes of `volumeConfigurations`, if the host has several.
    pub volume_driver: Option<Name>,
    pub is_behind_tls: bool,
    pub cluster: Cluster,
    /// Whether the user set `cluster.region`.
    pub is_region_stated: bool,
}

/// An entry of `ecs.keys`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EcsKey {
    pub secret: String,
    /// The key changes nothing, and sees no value of an environment or an option.
    pub is_read_only: bool,
}

impl EcsConfig {
    /// Returns every key that clients may sign with, by its id.
    pub fn all_keys(&self) -> BTreeMap<String, EcsKey> {
        let main = self.access_key_id.clone().zip(self.secret_access_key.clone());
        self.keys
            .clone()
            .into_iter()
            .chain(main.map(|(id, secret)| (id, EcsKey { secret, is_read_only: false })))
            .collect()
    }

    /// Returns the region if the user set one. The default region only fills in ARNs, and no container may take it for
    /// a real one.
    pub fn stated_region(&self) -> Option<&Name> {
        if self.is_region_stated { Some(&self.cluster.region) } else { None }
    }
}

/// The cluster that the ECS API and the task metadata report this host to be part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub name: Name,
    pub region: Name,
}

impl Default for Cluster {
    fn default() -> Cluster {
        Cluster { name: "default".parse().expect("a valid name"), region: "us-east-1".parse().expect("a valid name") }
    }
}

/// The `[metadata]` section: the task metadata and introspection endpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MetadataConfig {
    pub is_off: bool,
    /// The default is the address of Docker's bridge, and a port that is chosen once.
    pub listen: Option<SocketAddr>,
    pub introspection: Option<SocketAddr>,
}

/// A feature that works only on some hosts.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Capability {
    Cgroups,
    /// Mounts that CSI drivers make, which have to propagate to Docker.
    Mounts,
    Cni,
    Interfaces,
    Gpus,
    /// The system daemons, which give names that lead only to ready tasks, `ports` and `routes`.
    Ingress,
}

/// Whether the agent uses a [`Capability`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// The capability is on if the host has it. Otherwise it is off, with a warning.
    #[default]
    Auto,
    /// The agent does not start if the host lacks the capability.
    On,
    Off,
}

/// The `[cni]` section.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CniConfig {
    /// The file that holds the network configuration list.
    pub list: Option<PathBuf>,
    pub plugin_dirs: Vec<PathBuf>,
    /// The time limit for one call of one plugin.
    pub timeout: Duration,
}

impl Default for CniConfig {
    fn default() -> CniConfig {
        let plugin_dirs = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(PathBuf::from).into();
        CniConfig { list: None, plugin_dirs, timeout: Duration::from_secs(30) }
    }
}

/// The `[secrets]` section: where the values of secrets come from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretsConfig {
    /// The folder that holds one file for each secret. The default is `secrets` in the state directory.
    pub dir: Option<PathBuf>,
    /// A program that prints a secret, with its first arguments. If it is set, the agent runs it and does not call AWS.
    pub command: Vec<String>,
    /// Whether AWS credentials may come from an EC2 instance's metadata service.
    pub uses_instance_role: bool,
}

/// The `[images]` section: pulls and garbage collection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImagesConfig {
    pub pull: PullPolicy,
    /// The folder of image tarballs. The default is `images` in the state directory.
    pub dir: Option<PathBuf>,
    pub pulls_at_once: u32,
    /// A pull fails if its download makes no progress for this long. There is no limit on its total time.
    pub stall_timeout: Duration,
    /// How long an image that the agent pulled is kept after its last use.
    pub keep_unused: Duration,
    /// A folder on the disk that holds the images. The default follows from what Docker reports.
    pub disk: Option<PathBuf>,
    /// When that disk has less free space than this, unused images are removed without waiting for `keep_unused`.
    pub min_free: Size,
    pub collect_every: Duration,
}

impl Default for ImagesConfig {
    fn default() -> ImagesConfig {
        ImagesConfig {
            pull: PullPolicy::Missing,
            dir: None,
            // Pulls share one disk and one network link, so more of them at once only delay the first task.
            pulls_at_once: 3,
            stall_timeout: Duration::from_secs(120),
            keep_unused: Duration::from_secs(7 * 24 * 3600),
            disk: None,
            min_free: Size(2 << 30),
            collect_every: Duration::from_secs(600),
        }
    }
}
