//! What users write, parsed once into validated types: task definitions, stacks and the agent's configuration.
//!
//! [`read`] turns files into the model. The model's own rules are apart from it, in `check` functions, so that the
//! agent holds a request from any client to the same rules as a file.

mod config;
mod container;
mod csi;
mod diff;
mod graph;
mod group;
mod interface;
mod limit;
mod linux;
mod logs;
mod name;
mod overrides;
mod port;
mod private;
mod problem;
mod resources;
mod rollout;
mod secret;
mod source;
mod stack;
mod stack_rules;
mod task;
mod task_rules;
mod units;
mod volume_rules;
mod writes;

pub use config::{
    Capability, Cluster, CniConfig, Config, EcsConfig, ImagesConfig, MetadataConfig, Mode, SecretsConfig,
};
pub use container::{
    Condition, ContainerDefinition, ContainerRestartPolicy, Dependency, HealthCheck, Link, MountPoint, Networking,
    PullPolicy, VolumesFrom,
};
pub use csi::{Access, CsiVolume, Device, Driver, Role, Size, VolumeMode};
pub use diff::{Difference, differences};
pub use graph::{Graph, reachable};
pub use interface::{Interface, Mac};
pub use limit::Limit;
pub use linux::{DeviceMapping, Gpus, Linux, Tmpfs, Ulimit};
pub use logs::{Firelens, LogConfiguration, Router, RouterFile};
pub use name::{Image, Name};
pub use overrides::{ImageChoice, Override};
pub use port::{Port, PortMapping, Protocol, Publication};
pub use private::{Place, PrivateValues};
pub use problem::{Problem, Problems};
pub use resources::Resources;
pub use rollout::{DeploymentLimits, Rollout};
pub use secret::{AwsService, EnvironmentFile, Locator, SecretRef, SecretRefs};
pub use source::Source;
pub use stack::{Daemon, Job, Ready, Restart, RestartPolicy, Service, Stack, Update, Workload};
pub use stack_rules::ValidationContext;
pub use task::{DockerVolume, IpcMode, NetworkMode, PidMode, TaskDefinition, Volume, VolumeSource};
pub use units::{Cpu, Memory, duration};
pub use volume_rules::{Bindings, serving};
pub use writes::{Data, Writes, second_writer};

/// Most definitions use few fields, and every container carries its task's in a label.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
