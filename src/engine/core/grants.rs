//! What a run is given of the host beside its room: a cgroup, an address from CNI, GPUs by name.

use std::collections::BTreeSet;

use super::{Core, Tracked};
use crate::base::text::listed;
use crate::model::{Abilities, Grant, RunId, WaitCode, Waiting};
use crate::spec::{Capability, Driver, Gpus, NetworkMode, Role, Room, TaskDefinition};

impl Core {
    /// Why this host cannot run the task, if it cannot.
    pub(super) fn incapable(&self, task: &TaskDefinition, driver: Option<&Driver>) -> Option<String> {
        let abilities = &self.setting.abilities;
        let needs = [
            (Capability::Gpus, task.containers.iter().any(|container| container.linux.gpus.is_some())),
            (Capability::Interfaces, !task.interfaces.is_empty()),
            (Capability::Mounts, driver.is_some_and(|driver| driver.role.serves(Role::Node))),
        ];
        let lacks = |(capability, _)| {
            Some(format!("it needs the capability {capability}, which is off: {}", abilities.has(capability).err()?))
        };
        let cni = match &task.publish[..] {
            _ if abilities.has(Capability::Cni).is_err() => None,
            [_, ..] if !abilities.cni_maps_ports => {
                Some("it publishes ports, and the CNI network maps none; add the portmap plugin to its list")
            }
            ports if ports.iter().any(|it| it.host_port.is_none()) => {
                Some("CNI cannot pick a host port; write HOST_PORT:PORT in publish")
            }
            _ => None,
        };
        needs.into_iter().filter(|(_, is_needed)| *is_needed).find_map(lacks).or(cni.map(str::to_owned))
    }

    /// A run that a reboot has sent back in line keeps what it had: its containers may have been created with that.
    pub(super) fn grant(&self, tracked: &Tracked) -> Result<Grant, Waiting> {
        let (order, abilities) = (&tracked.run.order, &self.setting.abilities);
        if let Some(why) = self.incapable(&order.task, order.driver.as_ref()) {
            return Err(WaitCode::Capability.because(why));
        } else if !order.grant.is_empty() {
            return Ok(order.grant.clone());
        }
        let task = &order.task;
        let mut grant = Grant {
            cgroup: needs_a_cgroup(task, abilities),
            cni: task.network_mode == NetworkMode::Awsvpc && abilities.has(Capability::Cni).is_ok(),
            ..Grant::default()
        };
        if tracked.room.gpus == 0 {
            return Ok(grant);
        }
        let holders = self.runs.values().filter(|other| !other.has_ended() && !other.run.order.grant.gpus.is_empty());
        let held: BTreeSet<_> =
            holders.clone().flat_map(|other| other.run.order.grant.gpus.values().flatten()).collect();
        let mut free = abilities.gpus.iter().filter(|id| !held.contains(id));
        for (name, wanted) in task.containers.iter().filter_map(|it| Some((&it.name, it.linux.gpus?))) {
            let (count, given): (_, Vec<_>) = match wanted {
                Gpus::Count(count) => (count as usize, free.by_ref().take(count as usize).cloned().collect()),
                Gpus::All => {
                    (abilities.gpus.len(), abilities.gpus.iter().filter(|id| !held.contains(id)).cloned().collect())
                }
            };
            if given.len() < count {
                return Err(WaitCode::Room
                    .because(format!("needs GPUs that are held by {}", listed(holders.map(Tracked::label)))));
            }
            grant.gpus.insert(name.clone(), given);
        }
        Ok(grant)
    }

    /// Those of `holders` that have ended or are forgotten. `None` until the store has been held against the
    /// containers, as a run that it does not know may well be running.
    pub fn done_with(&self, holders: impl FnOnce() -> BTreeSet<RunId>) -> Option<Vec<RunId>> {
        self.survey
            .is_clear()
            .then(|| holders().into_iter().filter(|run| self.runs.get(run).is_none_or(Tracked::has_ended)).collect())
    }
}

/// One container's own limits are the task's. But with cgroup v2, each version of the container runtime turns `cpu` into
/// a weight in its own way, so there every task that reserves any gets its weight from us.
fn needs_a_cgroup(task: &TaskDefinition, abilities: &Abilities) -> bool {
    let has_a_shared_cap = task.containers.len() > 1 && (task.cpu.is_some() || task.memory.is_some());
    let has_a_weight = abilities.has_cgroup_v2 && Room::of(task).cpu.0 > 0;
    (has_a_shared_cap || has_a_weight) && abilities.has(Capability::Cgroups).is_ok()
}
