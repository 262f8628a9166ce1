//! A container's limits, rights and shared namespaces.

use bollard::models::{DeviceRequest, HostConfig, ResourcesUlimits};

use super::{Setting, unless_empty};
use crate::model::GpuId;
use crate::ports::runtime::Container;
use crate::spec::{Cpu, DeviceMapping, IpcMode, Memory, PidMode, Tmpfs, Ulimit};

const CPU_PERIOD_US: i64 = 100_000;

pub fn config(container: &Container, Setting { owner, defaults, .. }: &Setting<'_>) -> HostConfig {
    let (task, definition) = (&container.assignment.task, container.definition());
    if task.pause() == Some(container.index) {
        return HostConfig {
            ipc_mode: (task.ipc_mode == Some(IpcMode::Task)).then(|| "shareable".to_owned()),
            cap_drop: unless_empty(["ALL"]),
            readonly_rootfs: Some(true),
            ..Default::default()
        };
    }
    let (linux, memory) = (&definition.linux, definition.memory.or(task.memory).map(Memory::bytes));
    // Docker's default is as much swap again, which would get past the task's cap.
    let swap = linux.max_swap.or(task.memory.and(Some(Memory(0))));
    let pause = task.pause().map(|pause| format!("container:{}", owner.member_name(&container.assignment, pause)));
    let open_files = defaults.open_files.iter().filter(|ours| linux.ulimits.iter().all(|it| it.name != ours.name));
    HostConfig {
        // A container's CPU is a weight, within the kernel's bounds. The task's is a cap, which is
        // also its own: programs size themselves by the limits that they see, and there may be no cgroup for the task.
        cpu_shares: Some(shares(container).clamp(2, 262_144)),
        cpu_period: task.cpu.map(|_| CPU_PERIOD_US),
        cpu_quota: task.cpu.map(|cpu| (i64::from(cpu.0) * CPU_PERIOD_US / i64::from(Cpu::CORE.0)).max(1_000)),
        memory,
        memory_reservation: definition.memory_reservation.map(Memory::bytes),
        memory_swap: memory.zip(swap).map(|(memory, swap)| memory + swap.bytes()),
        memory_swappiness: linux.swappiness.map(i64::from),
        shm_size: linux.shared_memory.map(Memory::bytes),
        ulimits: Some(linux.ulimits.iter().chain(open_files).map(ulimit).collect()),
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
        pid_mode: task
            .pid_mode
            .and_then(|mode| if mode == PidMode::Task { pause.clone() } else { Some(mode.to_string()) }),
        ipc_mode: task.ipc_mode.and_then(|mode| if mode == IpcMode::Task { pause } else { Some(mode.to_string()) }),
        ..Default::default()
    }
}

/// In a task's cgroup, a container is weighed only against its siblings. Without one it is weighed against the whole
/// host, so the containers divide the task's `cpu`: those that state none share what the others leave.
fn shares(container: &Container) -> i64 {
    let (task, units) = (&container.assignment.task, |cpu: Option<Cpu>| i64::from(cpu.unwrap_or_default().0));
    let (own, whole) = (units(container.definition().cpu), units(task.cpu));
    let all = task.containers.iter().map(|any| units(any.cpu));
    let (stated, unstated) = (all.clone().sum::<i64>(), all.map(|any| i64::from(any == 0)).sum::<i64>());
    match (own, unstated) {
        _ if (container.cgroup.is_some() && task.containers.len() > 1) || whole <= stated => own,
        (_, 0) => own.saturating_mul(whole) / stated,
        (0, _) => (whole - stated) / unstated,
        _ => own,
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
    (container_path.clone(), [&[format!("size={}m", size.0)], &mount_options[..]].concat().join(","))
}

fn device(device: &DeviceMapping) -> bollard::models::DeviceMapping {
    let DeviceMapping { host_path, container_path, permissions } = device.clone();
    let (path_on_host, path_in_container) = (Some(host_path), Some(container_path));
    bollard::models::DeviceMapping { path_on_host, path_in_container, cgroup_permissions: Some(permissions) }
}

fn gpus(ids: &[GpuId]) -> DeviceRequest {
    DeviceRequest {
        device_ids: unless_empty(ids),
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..Default::default()
    }
}
