//! The room that a task takes on the host: CPU, memory, fixed ports, GPUs and interfaces.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Cpu, Gpus, Mac, Memory, Port, TaskDefinition};

/// What something takes, or what several take together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpu: Cpu,
    pub memory: Memory,
    pub ports: BTreeSet<Port>,
    /// A count, or [`Resources::ALL_GPUS`].
    #[serde(default)]
    pub gpus: u32,
    #[serde(default)]
    pub interfaces: BTreeSet<Mac>,
}

impl Resources {
    pub const ALL_GPUS: u32 = u32::MAX;

    /// Counted as ECS does: the task's own figure, else the sum over its containers.
    pub fn of(task: &TaskDefinition) -> Resources {
        let mut room = Resources {
            ports: task.fixed_ports().into_iter().collect(),
            interfaces: task.interfaces.iter().map(|it| it.mac).collect(),
            ..Resources::default()
        };
        for container in &task.containers {
            room.add(&Resources {
                cpu: container.cpu.unwrap_or_default(),
                memory: container.memory_reservation.or(container.memory).unwrap_or_default(),

                gpus: container
                    .linux
                    .gpus
                    .map_or(0, |wanted| if let Gpus::Count(count) = wanted { count } else { Resources::ALL_GPUS }),
                ..Resources::default()
            });
        }
        Resources { cpu: task.cpu.unwrap_or(room.cpu), memory: task.memory.unwrap_or(room.memory), ..room }
    }

    pub fn exclusives(&self) -> impl Iterator<Item = Exclusive> {
        self.ports.iter().copied().map(Exclusive::Port).chain(self.interfaces.iter().copied().map(Exclusive::Interface))
    }

    /// Grows to hold `other` as well.
    pub fn add(&mut self, other: &Resources) {
        self.cpu.0 = self.cpu.0.saturating_add(other.cpu.0);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
        self.gpus = self.gpus.saturating_add(other.gpus);
        self.interfaces.extend(&other.interfaces);
        self.ports.extend(&other.ports);
    }

    /// What so many of it take.
    pub fn times(self, count: u32) -> Resources {
        let (cpu, memory) = (Cpu(self.cpu.0.saturating_mul(count)), Memory(self.memory.0.saturating_mul(count)));
        Resources { cpu, memory, gpus: self.gpus.saturating_mul(count), ..self }
    }

    /// Grows to hold `other` instead: room for either, one at a time.
    pub fn cover(&mut self, other: &Resources) {
        self.cpu = self.cpu.max(other.cpu);
        self.memory = self.memory.max(other.memory);
        self.gpus = self.gpus.max(other.gpus);
        self.interfaces.extend(&other.interfaces);
        self.ports.extend(&other.ports);
    }
}

/// What only one task can hold at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusive {
    Port(Port),
    Interface(Mac),
}

impl Exclusive {
    /// Whoever holds this, or something that clashes with it.
    pub fn holder_in<T>(self, holders: &BTreeMap<Exclusive, T>) -> Option<&T> {
        let Exclusive::Port(port) = self else { return holders.get(&self) };
        let (first, last) = port.rivals().into_inner();
        let mut rivals = holders.range(Exclusive::Port(first)..=Exclusive::Port(last));
        rivals.find(|(held, _)| matches!(held, Exclusive::Port(held) if port.clashes(*held))).map(|(_, holder)| holder)
    }
}

impl fmt::Display for Exclusive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exclusive::Port(port) => write!(f, "host port {port}"),
            Exclusive::Interface(mac) => write!(f, "interface {mac}"),
        }
    }
}
