//! The agent's configuration. Every setting is optional.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::{Cpu, Memory, Name, Problem, PullPolicy, Size};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config {
    /// The CPU that tasks may reserve. The default is all that the host has.
    pub cpu: Option<Cpu>,
    /// The memory that tasks may reserve. The default is all that the host has.
    pub memory: Option<Memory>,
    pub secrets: SecretsConfig,
    pub images: ImagesConfig,
    /// Docker's own `awslogs` driver is used, rather than local logs in its place.
    pub passes_awslogs: bool,
    pub capabilities: BTreeMap<Capability, Mode>,
    pub cni: CniConfig,
    /// The ids of the GPUs that tasks may have. With none, they are discovered.
    pub gpus: Vec<String>,
    pub ecs: EcsConfig,
    pub metadata: MetadataConfig,
    pub metrics_listen: Option<SocketAddr>,
    pub port_address: Option<IpAddr>,
    pub shutdown_budget: Option<Duration>,
    /// The stacks that are applied at the start and by `reload`.
    pub stacks_dir: Option<PathBuf>,
}

impl Config {
    pub fn mode(&self, capability: Capability) -> Mode {
        self.capabilities.get(&capability).copied().unwrap_or_default()
    }

    /// For an agent that stands in for a moment, perhaps beside the host's own.
    pub fn without_listeners(self) -> Config {
        let (ecs, metadata) =
            (EcsConfig { listen: None, ..self.ecs }, MetadataConfig { introspection: None, ..self.metadata });
        Config { ecs, metadata, metrics_listen: None, ..self }
    }

    /// What can be judged only once all the layers are read.
    pub fn check(&self) -> Option<Problem> {
        let EcsConfig { listen, access_key_id, secret_access_key, is_behind_tls, .. } = &self.ecs;
        let message = match listen.as_ref()? {
            _ if access_key_id.is_none() || secret_access_key.is_none() => {
                "the ECS API grants root on this host; set access_key_id and secret_access_key too"
            }
            address if !address.ip().is_loopback() && !is_behind_tls => {
                "the ECS API has no TLS; use a loopback address, or put a proxy with TLS in front and set behind_tls = true"
            }
            _ => return None,
        };
        Some(Problem::new("ecs.listen", message))
    }

    /// Where a host port that Docker picks is published.
    pub fn port_address(&self) -> IpAddr {
        self.port_address.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// How long a shutdown of the host waits for its drain.
    /// The default leaves the rest of a shutdown five of the 30 minutes after which systemd cuts the power.
    pub fn shutdown_budget(&self) -> Duration {
        self.shutdown_budget.unwrap_or(Duration::from_secs(25 * 60))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EcsConfig {
    pub listen: Option<SocketAddr>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
    pub is_behind_tls: bool,
    pub cluster: Cluster,
    pub is_region_stated: bool,
}

impl EcsConfig {
    /// The default region only fills ARNs, and no container may take it for a real one.
    pub fn stated_region(&self) -> Option<&Name> {
        self.is_region_stated.then_some(&self.cluster.region)
    }
}

/// What ECS's clients and readers are told that this host is part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub name: Name,
    pub region: Name,
}

impl Default for Cluster {
    fn default() -> Cluster {
        let [name, region] = ["default", "us-east-1"].map(|name| name.parse().expect("a valid name"));
        Cluster { name, region }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MetadataConfig {
    pub is_off: bool,
    /// The default is the address of Docker's bridge, and a port that is chosen once.
    pub listen: Option<SocketAddr>,
    pub introspection: Option<SocketAddr>,
}

/// What the agent can do only on some hosts.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Capability {
    Cgroups,
    /// Those of CSI drivers, which have to reach Docker.
    Mounts,
    Cni,
    Interfaces,
    Gpus,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// Off, with a warning, if the host lacks it.
    #[default]
    Auto,
    /// The agent does not start if the host lacks it.
    On,
    Off,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CniConfig {
    /// The network configuration list.
    pub list: Option<PathBuf>,
    pub plugin_dirs: Vec<PathBuf>,
    /// For one call of one plugin.
    pub timeout: Duration,
}

impl Default for CniConfig {
    fn default() -> CniConfig {
        let plugin_dirs = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"].map(PathBuf::from).into();
        CniConfig { list: None, plugin_dirs, timeout: Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretsConfig {
    /// Where secrets are, a file each. The default is `secrets` in the state directory.
    pub dir: Option<PathBuf>,
    /// A program and its first arguments. It takes the place of AWS.
    pub command: Vec<String>,
    /// AWS credentials may come from an EC2 instance's metadata service.
    pub uses_instance_role: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImagesConfig {
    pub pull: PullPolicy,
    /// Where the tarballs are. The default is `images` in the state directory.
    pub dir: Option<PathBuf>,
    pub pulls_at_once: u32,
    /// A pull may take any time at all, so long as its download moves on this often.
    pub stall_timeout: Duration,
    /// How long an image that we pulled is kept once nobody needs it.
    pub keep_unused: Duration,
    /// A folder on the disk that holds the images. The default follows from what Docker says.
    pub disk: Option<PathBuf>,
    /// With less than this free there, such images go at once.
    pub min_free: Size,
    pub collect_every: Duration,
}

impl Default for ImagesConfig {
    fn default() -> ImagesConfig {
        ImagesConfig {
            pull: PullPolicy::Missing,
            dir: None,
            // Pulls share one disk and one link, so more at once only delay the first task.
            pulls_at_once: 3,
            stall_timeout: Duration::from_secs(120),
            keep_unused: Duration::from_secs(7 * 24 * 3600),
            disk: None,
            min_free: Size(2 << 30),
            collect_every: Duration::from_secs(600),
        }
    }
}
