//! What users write, parsed once into validated types: task definitions, stacks and the agent's configuration.
//!
//! [`read`] turns files into the model. The model's own rules are apart from it, in `check` functions, so that the
//! agent holds a request from any client to the same rules as a file.

mod config;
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

pub use config::Config;
pub use graph::{longest_chain, reachable};
pub use name::{Image, Name};
pub use private::{Place, PrivateValues};
pub use problem::{Problem, Problems, listed, suggestion};
pub use room::{Port, Room};
pub use stack::{Daemon, Ready, Restart, RestartPolicy, Service, Stack, Workload};
pub use stack_rules::Surroundings;
pub use task::{
    Condition, ContainerDefinition, Dependency, DockerVolume, HealthCheck, LogConfiguration, MountPoint, NetworkMode,
    PortMapping, Protocol, TaskDefinition, Volume, VolumeSource,
};
pub use units::{Cpu, Memory, duration};
