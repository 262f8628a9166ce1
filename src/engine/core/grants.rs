//! What a run is given of the host beside its room: a cgroup, an address from CNI, GPUs by name.

use std::collections::BTreeSet;

use super::{Core, TrackedRun};
use crate::base::text::listed;
use crate::model::{AllocatedResources, HostCapabilities, RunId, WaitCode, Waiting};
use crate::spec::{Capability, Driver, Gpus, NetworkMode, Resources, Role, TaskDefinition};

impl Core {
    /// Why this host cannot run the task, if it cannot.
    pub(super) fn incapable(&self, task: &TaskDefinition, driver: Option<&Driver>) -> Option<String> {
        let capabilities = &self.setting.capabilities;
        let needs = [
            (Capability::Gpus, task.containers.iter().any(|container| container.linux.gpus.is_some())),
            (Capability::Interfaces, !task.interfaces.is_empty()),
            (Capability::Mounts, driver.is_some_and(|driver| driver.role.serves(Role::Node))),
        ];
        let lacks = |(capability, _)| {
            Some(format!("it needs the capability {capability}, which is off: {}", capabilities.has(capability).err()?))
        };
        let cni = match &task.publish[..] {
            _ if capabilities.has(Capability::Cni).is_err() => None,
            [_, ..] if !capabilities.cni_maps_ports => {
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
    pub(super) fn allocated(&self, tracked: &TrackedRun) -> Result<AllocatedResources, Waiting> {
        let (assignment, capabilities) = (&tracked.run.assignment, &self.setting.capabilities);
        if let Some(why) = self.incapable(&assignment.task, assignment.driver.as_ref()) {
            return Err(WaitCode::Capability.because(why));
        } else if !assignment.allocated.is_empty() {
            return Ok(assignment.allocated.clone());
        }
        let task = &assignment.task;
        let mut allocated = AllocatedResources {
            cgroup: needs_a_cgroup(task, capabilities),
            cni: task.network_mode == NetworkMode::Awsvpc && capabilities.has(Capability::Cni).is_ok(),
            ..AllocatedResources::default()
        };
        if tracked.room.gpus == 0 {
            return Ok(allocated);
        }
        let holders =
            self.runs.values().filter(|other| !other.has_ended() && !other.run.assignment.allocated.gpus.is_empty());
        let held: BTreeSet<_> =
            holders.clone().flat_map(|other| other.run.assignment.allocated.gpus.values().flatten()).collect();
        let mut free = capabilities.gpus.iter().filter(|id| !held.contains(id));
        for (name, wanted) in task.containers.iter().filter_map(|it| Some((&it.name, it.linux.gpus?))) {
            let (count, given): (_, Vec<_>) = match wanted {
                Gpus::Count(count) => (count as usize, free.by_ref().take(count as usize).cloned().collect()),
                Gpus::All => (
                    capabilities.gpus.len(),
                    capabilities.gpus.iter().filter(|id| !held.contains(id)).cloned().collect(),
                ),
            };
            if given.len() < count {
                return Err(WaitCode::Room
                    .because(format!("needs GPUs that are held by {}", listed(holders.map(TrackedRun::label)))));
            }
            allocated.gpus.insert(name.clone(), given);
        }
        Ok(allocated)
    }

    /// Those of `holders` that have ended or are forgotten. `None` until the store has been held against the
    /// containers, as a run that it does not know may well be running.
    pub fn done_with(&self, holders: impl FnOnce() -> BTreeSet<RunId>) -> Option<Vec<RunId>> {
        self.survey
            .is_clear()
            .then(|| holders().into_iter().filter(|run| self.runs.get(run).is_none_or(TrackedRun::has_ended)).collect())
    }
}

/// One container's own limits are the task's. But with cgroup v2, each version of the container runtime turns `cpu` into
/// a weight in its own way, so there every task that reserves any gets its weight from us.
fn needs_a_cgroup(task: &TaskDefinition, capabilities: &HostCapabilities) -> bool {
    let has_a_shared_cap = task.containers.len() > 1 && (task.cpu.is_some() || task.memory.is_some());
    let has_a_weight = capabilities.has_cgroup_v2 && Resources::of(task).cpu.0 > 0;
    (has_a_shared_cap || has_a_weight) && capabilities.has(Capability::Cgroups).is_ok()
}
