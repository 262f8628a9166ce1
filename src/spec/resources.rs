//! The resources that a task reserves on the host: CPU, memory, fixed ports, GPUs and interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cpu, Gpus, Mac, Memory, Port, TaskDefinition};

/// The resources that one task reserves, or that several reserve together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    pub cpu: Cpu,
    pub memory: Memory,
    pub ports: BTreeSet<Port>,
    /// A number of GPUs, or [`Resources::ALL_GPUS`].
    #[serde(default)]
    pub gpus: u32,
    #[serde(default)]
    pub interfaces: BTreeSet<Mac>,
}

impl Resources {
    pub const ALL_GPUS: u32 = u32::MAX;

    /// Returns what one task reserves. As in ECS, CPU and memory are the task's own figures if it has them, and
    /// otherwise the sums over its containers.
    pub fn of(task: &TaskDefinition) -> Resources {
        let mut total = Resources {
            ports: task.fixed_ports().into_iter().collect(),
            interfaces: task.interfaces.iter().map(|interface| interface.mac).collect(),
            ..Resources::default()
        };
        for container in &task.containers {
            let limit = container.memory.filter(|_| container.docker.is_none());
            total.add(&Resources {
                cpu: container.cpu.unwrap_or_default(),
                memory: container.memory_reservation.or(limit).unwrap_or_default(),
                gpus: match container.linux.gpus {
                    None => 0,
                    Some(Gpus::Count(count)) => count,
                    Some(Gpus::All) => Resources::ALL_GPUS,
                },
                ..Resources::default()
            });
        }
        Resources { cpu: task.cpu.unwrap_or(total.cpu), memory: task.memory.unwrap_or(total.memory), ..total }
    }

    /// Returns the ports and interfaces, which no two tasks can share.
    pub fn exclusive_resources(&self) -> impl Iterator<Item = ExclusiveResource> {
        self.ports
            .iter()
            .copied()
            .map(ExclusiveResource::Port)
            .chain(self.interfaces.iter().copied().map(ExclusiveResource::Interface))
    }

    /// Adds `other`, which gives enough to run both at once.
    pub fn add(&mut self, other: &Resources) {
        self.cpu.0 = self.cpu.0.saturating_add(other.cpu.0);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.interfaces.extend(&other.interfaces);
        self.ports.extend(&other.ports);
    }

    /// Returns what `count` replicas reserve. Ports and interfaces stay as they are.
    pub fn times(self, count: u32) -> Resources {
        Resources {
            cpu: Cpu(self.cpu.0.saturating_mul(count)),
            memory: Memory(self.memory.0.saturating_mul(count)),
            gpus: self.gpus.saturating_mul(count),
            ..self
        }
    }

    /// Raises each amount to that of `other` where it is less, which gives enough to run either one at a time.
    pub fn raise_to(&mut self, other: &Resources) {
        self.cpu = self.cpu.max(other.cpu);
        self.memory = self.memory.max(other.memory);
        self.gpus = self.gpus.max(other.gpus);
        self.interfaces.extend(&other.interfaces);
        self.ports.extend(&other.ports);
    }
}

/// A resource that only one task can hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExclusiveResource {
    Port(Port),
    Interface(Mac),
}

impl ExclusiveResource {
    /// Returns the holder of this resource, or of a port that clashes with it.
    pub fn holder_in<T>(self, holders: &BTreeMap<ExclusiveResource, T>) -> Option<&T> {
        let ExclusiveResource::Port(port) = self else { return holders.get(&self) };
        let (first, last) = port.on_any_address().into_inner();
        let mut candidates = holders.range(ExclusiveResource::Port(first)..=ExclusiveResource::Port(last));
        candidates
            .find(|(held, _)| matches!(held, ExclusiveResource::Port(held) if port.clashes(*held)))
            .map(|(_, holder)| holder)
    }
}

impl fmt::Display for ExclusiveResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ExclusiveResource::Port(port) => write!(f, "host port {port}"),
            ExclusiveResource::Interface(mac) => write!(f, "interface {mac}"),
        }
    }
}
