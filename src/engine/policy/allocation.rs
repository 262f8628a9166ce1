//! What a run is given when it is admitted, beside CPU and memory: a cgroup, an address from CNI, and GPUs by id.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::state::{State, TrackedRun, Unsupported, Wait};
use crate::model::{AllocatedResources, GpuId, HostCapabilities};
use crate::spec::{Capability, Driver, Gpus, Name, NetworkMode, Resources, Role, TaskDefinition};

/// Checks that this host has every capability that the task needs.
pub fn check_capabilities(state: &State, task: &TaskDefinition, driver: Option<&Driver>) -> Result<(), Unsupported> {
    let host = &state.host_info().capabilities;
    let needs = [
        (Capability::Gpus, task.containers.iter().any(|container| container.linux.gpus.is_some())),
        (Capability::Interfaces, !task.interfaces.is_empty()),
        (Capability::Mounts, driver.is_some_and(|driver| driver.role.serves(Role::Node))),
    ];
    for (capability, is_needed) in needs {
        if is_needed && let Err(why) = host.has(capability) {
            return Err(Unsupported::CapabilityOff { capability, why: why.to_owned() });
        }
    }
    if task.network_mode == NetworkMode::Awsvpc && !task.publish.is_empty() && host.has(Capability::Cni).is_ok() {
        if !host.cni_maps_ports {
            return Err(Unsupported::CniMapsNoPorts);
        }
        if task.publish.iter().any(|publication| publication.host_port.is_none()) {
            return Err(Unsupported::CniPicksNoPort);
        }
    }
    Ok(())
}

/// Chooses what to give a run that is about to be admitted, or says what it must wait for.
pub fn allocate(state: &State, run: &TrackedRun) -> Result<AllocatedResources, Wait> {
    let assignment = run.assignment();
    let task = &assignment.task;
    check_capabilities(state, task, assignment.driver.as_ref()).map_err(Wait::Unsupported)?;
    // A run that a reboot has made pending again keeps what it had, since its containers may have been created with it.
    if !assignment.allocated.is_empty() {
        return Ok(assignment.allocated.clone());
    }
    let host = &state.host_info().capabilities;
    Ok(AllocatedResources {
        cgroup: needs_a_cgroup(task, host),
        cni: task.network_mode == NetworkMode::Awsvpc && host.has(Capability::Cni).is_ok(),
        gpus: if run.resources.gpus == 0 { BTreeMap::new() } else { allocate_gpus(state, task)? },
    })
}

/// Picks free GPUs for each container that asks for some.
fn allocate_gpus(state: &State, task: &TaskDefinition) -> Result<BTreeMap<Name, Vec<GpuId>>, Wait> {
    let all = &state.host_info().capabilities.gpus;
    let holders = state.runs().all().filter(|run| !run.has_ended() && !run.assignment().allocated.gpus.is_empty());
    let held: BTreeSet<_> =
        holders.clone().flat_map(|run| run.assignment().allocated.gpus.values().flatten()).collect();
    let free: Vec<_> = all.iter().filter(|id| !held.contains(id)).cloned().collect();

    let mut unassigned = free.iter().cloned();
    let mut by_container = BTreeMap::new();
    for container in &task.containers {
        let (wanted, given) = match container.linux.gpus {
            None => continue,
            Some(Gpus::Count(count)) => (count as usize, unassigned.by_ref().take(count as usize).collect()),
            Some(Gpus::All) => (all.len(), free.clone()),
        };
        if given.len() < wanted {
            return Err(Wait::Gpus { holders: holders.map(TrackedRun::label).collect() });
        }
        by_container.insert(container.name.clone(), given);
    }
    Ok(by_container)
}

/// A task needs a cgroup of its own to cap several containers together; one container's limits are already the task's.
/// With cgroup v2 it also needs one if it reserves any CPU, because each version of the container runtime turns `cpu`
/// into a weight in its own way.
fn needs_a_cgroup(task: &TaskDefinition, host: &HostCapabilities) -> bool {
    let has_a_shared_cap = task.containers.len() > 1 && (task.cpu.is_some() || task.memory.is_some());
    let has_a_weight = host.has_cgroup_v2 && Resources::of(task).cpu.0 > 0;
    (has_a_shared_cap || has_a_weight) && host.has(Capability::Cgroups).is_ok()
}
