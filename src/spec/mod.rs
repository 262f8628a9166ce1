//! The types for what users ask for: task definitions, stacks and the agent's configuration.
//!
//! [`crate::input`] reads files into these types. [`rules`] validates them, and is apart from the readers so that the
//! agent holds a request from any client to the same rules as a file.
//!
//! Task definitions and stacks are stored, written into container labels and sent over the API. Their JSON must
//! therefore stay the same, and a new field must be left out of it unless the user sets that field.

mod build;
mod config;
mod container;
mod csi;
mod diff;
mod docker_options;
mod graph;
mod host_ports;
mod image;
mod ingress;
mod interface;
mod limit;
mod linux;
mod logs;
mod members;
mod name;
mod need;
mod overrides;
mod pins;
mod placement;
mod port;
mod private;
mod problem;
mod resources;
mod roles;
mod rollout;
mod rules;
mod schedule;
mod secret;
mod source;
mod stack;
mod task;
mod units;
mod workload;
mod workload_diff;
mod writable_mounts;

pub use self::build::Build;
pub use self::config::{
    ApiConfig, Capability, Cluster, CniConfig, Config, EcsConfig, EcsKey, ImagesConfig, MetadataConfig, Mode,
    SecretsConfig,
};
pub use self::container::{
    Condition, ContainerDefinition, ContainerRestartPolicy, Dependency, HealthCheck, Link, MountPoint, Networking,
    PullPolicy, VolumesFrom,
};
pub use self::csi::{Access, Bindings, CsiVolume, Device, Driver, Role, VolumeMode};
pub use self::diff::{Difference, HIDDEN, PRIVATE_FIELDS, differences};
pub use self::docker_options::{ApiFields, DockerOptions, InlineFile, MountOptions, NetworkAttachment, Peer, Shared};
pub use self::graph::{Graph, reachable};
pub use self::image::Image;
pub use self::ingress::{AcmeConfig, AppProtocol, IngressConfig, Route, ServicePort, TargetGroup, Tls};
pub use self::interface::{Interface, Mac};
pub use self::limit::Limit;
pub use self::linux::{DeviceMapping, Gpus, Linux, Tmpfs, Ulimit};
pub use self::logs::{Firelens, LogConfiguration, Router, RouterFile};
pub use self::name::Name;
pub use self::need::{Need, NeedOptions, RestartWith};
pub use self::overrides::{ImageChoice, Override};
pub use self::pins::{PinnedImage, Pins, StoredFile, short_image_id};
pub use self::placement::{OnHostLost, Placement};
pub use self::port::{Port, PortMapping, Protocol, Publication};
pub use self::private::{Place, PrivateValues};
pub use self::problem::{Problem, Problems};
pub use self::resources::Resources;
pub use self::roles::{RoleSource, RolesConfig};
pub use self::rollout::{DeploymentLimits, Rollout};
pub use self::rules::{DURATION_MAX, ValidationContext};
pub use self::schedule::{Expression, Missed, Overlap, Parsed, Schedule, Timetable};
pub use self::secret::{AwsService, EnvironmentFile, Locator, SecretRef, SecretRefs};
pub use self::source::Source;
pub use self::stack::{Stack, digest_of};
pub use self::task::{DockerVolume, IpcMode, NetworkMode, PidMode, TaskDefinition, Volume, VolumeSource};
pub use self::units::{Cpu, Memory, Size, duration};
pub use self::workload::{Daemon, Job, Ready, Restart, RestartPolicy, Service, Update, Workload, serving};
pub use self::workload_diff::workload_differences;
pub use self::writable_mounts::{DataLocation, WritableMounts, second_writer_message};

/// Lets serde leave out a field that is not set. Most definitions use few fields, and every container carries its
/// task's definition in a label.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
