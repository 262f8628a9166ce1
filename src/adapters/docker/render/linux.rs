//! Renders a container's resource limits, privileges, devices and shared namespaces.

use bollard::models::{DeviceRequest, HostConfig, ResourcesUlimits};

use super::{RenderContext, unless_empty};
use crate::model::GpuId;
use crate::ports::runtime::Container;
use crate::spec::{Cpu, DeviceMapping, IpcMode, Memory, PidMode, Tmpfs, Ulimit};

const CPU_PERIOD_US: i64 = 100_000;
// The kernel accepts no quota or shares outside these bounds.
const CPU_QUOTA_MIN_US: i64 = 1_000;
const CPU_SHARES_MIN: i64 = 2;
const CPU_SHARES_MAX: i64 = 262_144;

/// Builds the container's `HostConfig`, without its network, mounts and log driver.
pub fn host_config(container: &Container, RenderContext { owner, defaults, .. }: &RenderContext<'_>) -> HostConfig {
    let task = &container.assignment.task;
    if task.pause() == Some(container.index) {
        return HostConfig {
            ipc_mode: if task.ipc_mode == Some(IpcMode::Task) { Some("shareable".to_owned()) } else { None },
            cap_drop: unless_empty(["ALL"]),
            readonly_rootfs: Some(true),
            ..Default::default()
        };
    }
    let definition = container.definition();
    let linux = &definition.linux;
    let memory = definition.memory.or(task.memory).map(Memory::bytes);
    // By default Docker allows as much swap as memory, with which a container could exceed its task's memory limit.
    let default_swap = if task.memory.is_some() { Some(Memory(0)) } else { None };
    let swap = linux.max_swap.or(default_swap);
    let pause = task.pause().map(|pause| format!("container:{}", owner.member_name(&container.assignment, pause)));
    let default_ulimits =
        defaults.open_files.iter().filter(|default| linux.ulimits.iter().all(|stated| stated.name != default.name));
    HostConfig {
        // A container's `cpu` is a weight. The task's `cpu` is a limit, and is set on each container as well, because
        // programs size themselves by the limits that they can see, and because the task may have no cgroup.
        cpu_shares: definition.docker.is_none().then(|| cpu_shares(container).clamp(CPU_SHARES_MIN, CPU_SHARES_MAX)),
        cpu_period: task.cpu.map(|_| CPU_PERIOD_US),
        cpu_quota: task
            .cpu
            .map(|cpu| (i64::from(cpu.0) * CPU_PERIOD_US / i64::from(Cpu::CORE.0)).max(CPU_QUOTA_MIN_US)),
        memory,
        memory_reservation: definition.memory_reservation.map(Memory::bytes),
        memory_swap: memory.zip(swap).map(|(memory, swap)| memory + swap.bytes()),
        memory_swappiness: linux.swappiness.map(i64::from),
        shm_size: linux.shared_memory.map(Memory::bytes),
        ulimits: Some(linux.ulimits.iter().chain(default_ulimits).map(ulimit).collect()),
        sysctls: Some(linux.sysctls.clone().into_iter().collect()),
        privileged: Some(definition.privileged),
        cap_add: unless_empty(&linux.add_capabilities),
        cap_drop: unless_empty(&linux.drop_capabilities),
        security_opt: unless_empty(&linux.security_options),
        readonly_rootfs: Some(linux.has_read_only_root),
        init: linux.has_init.then_some(true),
        tmpfs: Some(linux.tmpfs.iter().map(tmpfs).collect()),
        devices: Some(definition.devices.iter().map(device).collect()),
        device_requests: container.assignment.allocated.gpus.get(&definition.name).map(|ids| vec![gpus(ids)]),
        cgroup_parent: container.cgroup.clone(),
        pid_mode: match task.pid_mode {
            Some(PidMode::Task) => pause.clone(),
            mode => mode.map(|mode| mode.to_string()),
        },
        ipc_mode: match task.ipc_mode {
            Some(IpcMode::Task) => pause,
            mode => mode.map(|mode| mode.to_string()),
        },
        ..Default::default()
    }
}

/// Returns the container's CPU weight.
///
/// Inside its task's cgroup, a container competes only with its siblings, so its own `cpu` is its weight. Without that
/// cgroup it competes with the whole host, so the weights of a task's containers must add up to the task's `cpu`.
/// Containers that state no `cpu` share what the others leave. If all state one, they are scaled up in proportion.
fn cpu_shares(container: &Container) -> i64 {
    let task = &container.assignment.task;
    let units = |cpu: Option<Cpu>| i64::from(cpu.unwrap_or_default().0);
    let own = units(container.definition().cpu);
    let task_total = units(task.cpu);
    let stated_total: i64 = task.containers.iter().map(|definition| units(definition.cpu)).sum();
    let unstated_count = task.containers.iter().filter(|definition| units(definition.cpu) == 0).count() as i64;

    let competes_only_with_siblings = container.cgroup.is_some() && task.containers.len() > 1;
    if competes_only_with_siblings || task_total <= stated_total {
        own
    } else if unstated_count == 0 {
        own.saturating_mul(task_total) / stated_total
    } else if own == 0 {
        (task_total - stated_total) / unstated_count
    } else {
        own
    }
}

fn ulimit(ulimit: &Ulimit) -> ResourcesUlimits {
    ResourcesUlimits {
        name: Some(ulimit.name.to_string()),
        soft: Some(ulimit.soft_limit),
        hard: Some(ulimit.hard_limit),
    }
}

fn tmpfs(Tmpfs { container_path, size, mount_options }: &Tmpfs) -> (String, String) {
    let mut options = vec![format!("size={}m", size.0)];
    options.extend_from_slice(mount_options);
    (container_path.clone(), options.join(","))
}

fn device(device: &DeviceMapping) -> bollard::models::DeviceMapping {
    bollard::models::DeviceMapping {
        path_on_host: Some(device.host_path.clone()),
        path_in_container: Some(device.container_path.clone()),
        cgroup_permissions: Some(device.permissions.clone()),
    }
}

fn gpus(ids: &[GpuId]) -> DeviceRequest {
    DeviceRequest {
        device_ids: unless_empty(ids),
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..Default::default()
    }
}
