//! The room that a task takes on the host: CPU, memory and fixed ports.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Cpu, Memory, Port, TaskDefinition};

/// What something takes, or what several take together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    pub cpu: Cpu,
    pub memory: Memory,
    pub ports: BTreeSet<Port>,
}

impl Room {
    /// Counted as ECS does: the task's own figure, else the sum over its containers.
    pub fn of(task: &TaskDefinition) -> Room {
        let mut room = Room { ports: task.publish.iter().filter_map(|it| it.fixed()).collect(), ..Room::default() };
        for container in &task.containers {
            room.add(&Room {
                cpu: container.cpu.unwrap_or_default(),
                memory: container.memory_reservation.or(container.memory).unwrap_or_default(),
                ports: container.port_mappings.iter().flat_map(|mapping| mapping.fixed(task.network_mode)).collect(),
            });
        }
        Room { cpu: task.cpu.unwrap_or(room.cpu), memory: task.memory.unwrap_or(room.memory), ..room }
    }

    /// Grows to hold `other` as well.
    pub fn add(&mut self, other: &Room) {
        self.cpu.0 = self.cpu.0.saturating_add(other.cpu.0);
        self.memory.0 = self.memory.0.saturating_add(other.memory.0);
        self.ports.extend(&other.ports);
    }

    /// Grows to hold `other` instead: room for either, one at a time.
    pub fn cover(&mut self, other: &Room) {
        self.cpu = self.cpu.max(other.cpu);
        self.memory = self.memory.max(other.memory);
        self.ports.extend(&other.ports);
    }
}
