//! The fields of an ECS container definition.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::{Field, Object};
use super::{linux, logs, network, secrets};
use crate::spec::{
    ContainerDefinition, ContainerRestartPolicy, Cpu, Dependency, HealthCheck, Memory, MountPoint, VolumesFrom,
};

pub fn container(field: &Field<'_>) -> Option<ContainerDefinition> {
    field.object(|container| fields(container).inspect(|_| container.honour_the_rest()))
}

fn fields(container: &mut Object<'_, '_>) -> Option<ContainerDefinition> {
    container.only_in_aws(&["versionConsistency", "credentialSpecs"]);
    let (name, image) = (container.get("name").required().parse(), container.get("image").required().image());
    let (linux, devices) = linux::linux(container);
    Some(ContainerDefinition {
        pull_policy: container.get("pullPolicy").choice(),
        essential: container.get("essential").flag().unwrap_or(true),
        entry_point: container.get("entryPoint").list(Field::text),
        command: container.get("command").list(Field::text),
        working_directory: container.get("workingDirectory").word(),
        user: container.get("user").word(),
        environment: variables(&container.get("environment")),
        secrets: secrets::references(container),
        docker_labels: container.get("dockerLabels").texts(),
        cpu: container.get("cpu").parse().filter(|cpu| *cpu != Cpu(0)),
        memory: memory(&container.get("memory")),
        memory_reservation: memory(&container.get("memoryReservation")),
        port_mappings: container.get("portMappings").objects(network::port_mapping),
        network: network::networking(container),
        mount_points: container.get("mountPoints").objects(mount_point),
        volumes_from: container.get("volumesFrom").objects(volumes_from),
        depends_on: container.get("dependsOn").objects(dependency),
        health_check: container.get("healthCheck").object(health_check),
        restart_policy: container.get("restartPolicy").object(restart_policy),
        start_timeout: span(&container.get("startTimeout")),
        stop_timeout: span(&container.get("stopTimeout")),
        log_configuration: logs::log_configuration(&container.get("logConfiguration")),
        firelens: container.get("firelensConfiguration").object(logs::firelens),
        privileged: container.get("privileged").is_set(),
        devices,
        linux,
        name: name?,
        image: image?,
    })
}

/// In ECS, 0 means that it is not set.
pub fn memory(field: &Field<'_>) -> Option<Memory> {
    field.parse().filter(|memory| *memory != Memory(0))
}

/// In ECS, 0 means that it is not set.
fn span(field: &Field<'_>) -> Option<Duration> {
    field.duration().filter(|span| !span.is_zero())
}

/// A list of objects that ECS keeps as a map, by the field `key`.
pub fn by_name<T>(
    field: &Field<'_>,
    key: &'static str,
    read: impl Fn(&mut Object<'_, '_>) -> Option<T>,
) -> BTreeMap<String, T> {
    let mut map = BTreeMap::new();
    for (name, value) in field.objects(|item| item.get(key).required().word().zip(read(item))) {
        if map.insert(name.clone(), value).is_some() {
            field.warn(format!("{name:?} is set twice, and the last value counts"));
        }
    }
    map
}

pub fn variables(field: &Field<'_>) -> BTreeMap<String, String> {
    by_name(field, "name", |it| Some(it.get("value").text().unwrap_or_default()))
}

fn mount_point(mount: &mut Object<'_, '_>) -> Option<MountPoint> {
    let volume = mount.get("sourceVolume").required().parse();
    let path = mount.get("containerPath").required().word();
    Some(MountPoint { read_only: mount.get("readOnly").is_set(), source_volume: volume?, container_path: path? })
}

fn volumes_from(from: &mut Object<'_, '_>) -> Option<VolumesFrom> {
    Some(VolumesFrom {
        read_only: from.get("readOnly").is_set(),
        source_container: from.get("sourceContainer").required().parse()?,
    })
}

fn dependency(dependency: &mut Object<'_, '_>) -> Option<Dependency> {
    let name = dependency.get("containerName").required().parse();
    let condition = dependency.get("condition").required().choice();
    Some(Dependency { container_name: name?, condition: condition? })
}

fn health_check(check: &mut Object<'_, '_>) -> Option<HealthCheck> {
    Some(HealthCheck {
        interval: span(&check.get("interval")).unwrap_or(Duration::from_secs(30)),
        timeout: span(&check.get("timeout")).unwrap_or(Duration::from_secs(5)),
        retries: check.get("retries").number(0..=1_000_000).filter(|retries| *retries != 0).unwrap_or(3),
        start_period: span(&check.get("startPeriod")).unwrap_or_default(),
        command: health_command(&check.get("command").required())?,
    })
}

fn health_command(field: &Field<'_>) -> Option<Vec<String>> {
    let mut command = field.list(Field::text);
    let Some(first) = command.first_mut() else { return Some(command) };
    let (upper, has_spaces) = (first.trim().to_ascii_uppercase(), first.contains(' '));
    if upper == "NONE" {
        return None;
    } else if upper.starts_with("CMD") {
        *first = upper;
    } else {
        let kind = if has_spaces && command.len() == 1 { "CMD-SHELL" } else { "CMD" };
        field.warn(format!("the health command starts with neither CMD nor CMD-SHELL, and is run as {kind}"));
        command.insert(0, kind.to_owned());
    }
    Some(command)
}

fn restart_policy(policy: &mut Object<'_, '_>) -> Option<ContainerRestartPolicy> {
    let rerun = ContainerRestartPolicy {
        ignored_exit_codes: policy.get("ignoredExitCodes").list(|code| code.number(0..=255)).into_iter().collect(),
        attempt_period: span(&policy.get("restartAttemptPeriod")).unwrap_or(Duration::from_secs(300)),
    };
    policy.get("enabled").required().is_set().then_some(rerun)
}
