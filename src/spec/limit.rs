//! The resource limits of a task definition that work only if the host's kernel supports them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ContainerDefinition, TaskDefinition};

/// A kind of resource limit. `Display` gives the field's name, for messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Limit {
    Memory,
    MaxSwap,
    Swappiness,
    #[strum(to_string = "a container's cpu")]
    ContainerCpu,
    #[strum(to_string = "a task's cpu")]
    TaskCpu,
}

impl Limit {
    /// Whether the task or one of its containers sets this limit.
    pub fn is_set_in(self, task: &TaskDefinition) -> bool {
        let any = |is_set: fn(&ContainerDefinition) -> bool| task.containers.iter().any(is_set);
        match self {
            Limit::Memory => task.memory.is_some() || any(|container| container.memory.is_some()),
            Limit::MaxSwap => any(|container| container.linux.max_swap.is_some()),
            Limit::Swappiness => any(|container| container.linux.swappiness.is_some()),
            Limit::ContainerCpu => any(|container| container.cpu.is_some_and(|cpu| cpu.0 > 0)),
            Limit::TaskCpu => task.cpu.is_some(),
        }
    }
}
