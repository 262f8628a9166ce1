//! Turns a container's definition into Docker's request to create it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bollard::models::{
    ContainerCreateBody, EndpointSettings, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig, NetworkingConfig, PortBinding, PortMap, RestartPolicy,
    RestartPolicyNameEnum,
};

use super::labels::Owner;
use crate::protocol::Kind;
use crate::runtime::Container;
use crate::spec::{
    Cpu, DeviceMapping, DockerVolume, HealthCheck, LogConfiguration, Memory, MountPoint, NetworkMode, Volume,
    VolumeSource,
};

const CPU_PERIOD_US: i64 = 100_000;

pub fn container(container: &Container, owner: &Owner, image: String) -> ContainerCreateBody {
    let (task, definition) = (&container.order.task, container.definition());
    let bridged = task.network_mode == NetworkMode::Bridge;
    let ports = bridged.then(|| ports(container));
    let (binds, mounts) = mounts(container, owner);
    let endpoint = EndpointSettings { aliases: Some(aliases(container)), ..Default::default() };
    let unless_empty = |words: &[String]| (!words.is_empty()).then(|| words.to_vec());
    ContainerCreateBody {
        image: Some(image),
        entrypoint: unless_empty(&definition.entry_point),
        cmd: unless_empty(&definition.command),
        working_dir: definition.working_directory.clone(),
        user: definition.user.clone(),
        env: Some(definition.environment.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        labels: Some(definition.docker_labels.clone().into_iter().chain(owner.container_labels(container)).collect()),
        exposed_ports: ports.as_ref().map(|ports| ports.keys().cloned().collect()),
        healthcheck: definition.health_check.as_ref().map(health_check),
        stop_timeout: Some(whole_seconds(definition.grace()).into()),
        networking_config: bridged
            .then(|| NetworkingConfig { endpoints_config: Some(HashMap::from([(owner.network_name(), endpoint)])) }),
        host_config: Some(HostConfig {
            network_mode: Some(if bridged { owner.network_name() } else { task.network_mode.to_string() }),
            port_bindings: ports,
            privileged: Some(definition.privileged),
            devices: Some(definition.devices.iter().map(device).collect()),
            binds: Some(binds),
            mounts: Some(mounts),
            // A container's CPU is a weight, within the kernel's bounds. The task's is a cap.
            cpu_shares: Some(i64::from(definition.cpu.unwrap_or_default().0).clamp(2, 262_144)),
            cpu_period: task.cpu.map(|_| CPU_PERIOD_US),
            cpu_quota: task.cpu.map(|cpu| (i64::from(cpu.0) * CPU_PERIOD_US / i64::from(Cpu::CORE.0)).max(1_000)),
            memory: definition.memory.or(task.memory).map(Memory::bytes),
            memory_reservation: definition.memory_reservation.map(Memory::bytes),
            log_config: definition.log_configuration.as_ref().map(log_config),
            // Docker's own restarts would start things out of order at boot.
            restart_policy: Some(RestartPolicy { name: Some(RestartPolicyNameEnum::NO), maximum_retry_count: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn device(device: &DeviceMapping) -> bollard::models::DeviceMapping {
    let DeviceMapping { host_path, container_path, permissions } = device.clone();
    let (path_on_host, path_in_container) = (Some(host_path), Some(container_path));
    bollard::models::DeviceMapping { path_on_host, path_in_container, cgroup_permissions: Some(permissions) }
}

pub fn whole_seconds(span: Duration) -> i32 {
    i32::try_from(span.as_millis().div_ceil(1_000)).unwrap_or(i32::MAX)
}

/// A service's or daemon's name leads to its containers that map ports, or else to its first essential one.
/// `CONTAINER.NAME` leads to any of them.
fn aliases(container: &Container) -> Vec<String> {
    let (order, definition) = (&container.order, container.definition());
    if order.kind == Kind::Task {
        return Vec::new();
    }
    let all = &order.task.containers;
    let serves = match all.iter().any(|other| !other.port_mappings.is_empty()) {
        true => !definition.port_mappings.is_empty(),
        false => all.iter().position(|other| other.essential) == Some(container.index),
    };
    [format!("{}.{}", definition.name, order.name)].into_iter().chain(serves.then(|| order.name.to_string())).collect()
}

fn ports(container: &Container) -> PortMap {
    let mut ports = PortMap::new();
    for mapping in &container.definition().port_mappings {
        let binding = PortBinding { host_ip: None, host_port: mapping.host_port.map(|port| port.to_string()) };
        let port = format!("{}/{}", mapping.container_port, mapping.protocol);
        ports.entry(port).or_default().get_or_insert_default().push(binding);
    }
    ports
}

/// Each of the container's mount points that is not bound to a CSI volume, with its volume.
pub fn mounted(container: &Container) -> Vec<(&MountPoint, &Volume)> {
    let volume = |mount: &MountPoint| container.order.task.volumes.iter().find(|v| v.name == mount.source_volume);
    let own = container
        .definition()
        .mount_points
        .iter()
        .filter(|it| !container.order.volumes.contains_key(&it.source_volume));
    own.filter_map(|mount| Some((mount, volume(mount)?))).collect()
}

/// Docker makes the missing source of a bind and refuses that of a mount. A bind cannot hold a colon.
fn mounts(container: &Container, owner: &Owner) -> (Vec<String>, Vec<Mount>) {
    let (mut binds, mut mounts) = (Vec::new(), Vec::new());
    for (MountPoint { container_path: target, read_only, .. }, volume) in mounted(container) {
        let (kind, source, docker) = match &volume.source {
            VolumeSource::Host { path } if !path.contains(':') && !target.contains(':') => {
                binds.push(format!("{path}:{target}:{}", if *read_only { "ro" } else { "rw" }));
                continue;
            }
            VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => (MountType::BIND, path.clone(), None),
            VolumeSource::AtLaunch => continue,
            VolumeSource::Shared { docker, .. } => (MountType::VOLUME, volume.name.to_string(), Some(docker)),
            VolumeSource::Task { docker } => {
                (MountType::VOLUME, owner.volume_name(&container.order, &volume.name), Some(docker))
            }
        };
        mounts.push(Mount {
            typ: Some(kind),
            source: Some(source),
            target: Some(target.clone()),
            read_only: Some(*read_only),
            volume_options: docker.map(|docker| volume_options(docker, owner)),
            ..Default::default()
        });
    }
    (binds, mounts)
}

fn volume_options(volume: &DockerVolume, owner: &Owner) -> MountVolumeOptions {
    let driver = MountVolumeOptionsDriverConfig {
        name: volume.driver.clone(),
        options: Some(volume.driver_opts.clone().into_iter().collect()),
    };
    MountVolumeOptions {
        labels: Some(volume.labels.clone().into_iter().chain(owner.labels()).collect()),
        driver_config: Some(driver),
        ..Default::default()
    }
}

fn health_check(check: &HealthCheck) -> HealthConfig {
    // Docker takes nothing between zero and a millisecond.
    let nanos = |span: Duration| i64::try_from(span.as_nanos().next_multiple_of(1_000_000)).ok();
    HealthConfig {
        test: Some(check.command.clone()),
        interval: nanos(check.interval),
        timeout: nanos(check.timeout),
        retries: Some(check.retries.into()),
        start_period: nanos(check.start_period),
        start_interval: None,
    }
}

fn log_config(logs: &LogConfiguration) -> HostConfigLogConfig {
    let mut options = logs.options.clone();
    let or_default = |options: &mut BTreeMap<String, String>, key: &str, value: &str| {
        options.entry(key.to_owned()).or_insert_with(|| value.to_owned()).clone()
    };
    // As in ECS, a slow collector does not hold up the application unless the user asks for that.
    if or_default(&mut options, "mode", "non-blocking") == "non-blocking" {
        or_default(&mut options, "max-buffer-size", "10m");
    }
    // By default Docker retries a dead collector for ever, and cannot stop or inspect the container meanwhile. Each
    // wait is half again as long as the last, so these add up to about 17 s: time for the collector to be restarted.
    let retries = [("fluentd-retry-wait", "100ms"), ("fluentd-max-retries", "12")];
    if logs.log_driver == "fluentd" && retries.iter().all(|(key, _)| !options.contains_key(*key)) {
        options.extend(retries.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }
    HostConfigLogConfig { typ: Some(logs.log_driver.clone()), config: Some(options.into_iter().collect()) }
}
