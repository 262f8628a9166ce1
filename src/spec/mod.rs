//! What users write, parsed once into validated types: task definitions, stacks and the agent's configuration.
//!
//! [`read`] turns files into the model. The model's own rules are apart from it, in `check` functions, so that the
//! agent holds a request from any client to the same rules as a file.

mod config;
mod csi;
mod graph;
mod name;
mod private;
mod problem;
pub mod read;
mod room;
mod stack;
mod stack_rules;
mod task;
mod task_rules;
mod units;
mod volume_rules;

pub use config::Config;
pub use csi::{Access, CsiVolume, Device, Driver, Form, Role, Size};
pub use graph::{longest_chain, reachable};
pub use name::{Image, Name};
pub use private::{Place, PrivateValues};
pub use problem::{Problem, Problems, listed, suggestion};
pub use room::{Port, Room};
pub use stack::{Daemon, Ready, Restart, RestartPolicy, Service, Stack, Update, Workload};
pub use stack_rules::Surroundings;
pub use task::{
    Condition, ContainerDefinition, Dependency, DeviceMapping, DockerVolume, HealthCheck, LogConfiguration, MountPoint,
    NetworkMode, PortMapping, Protocol, TaskDefinition, Volume, VolumeSource,
};
pub use units::{Cpu, Memory, duration};
pub use volume_rules::{Bindings, serving};
