//! Reads the fields of a container definition.

use std::time::Duration;

use super::{linux, logs, network, secrets, values};
use crate::input::field::{Field, Object};
use crate::spec::{ContainerDefinition, ContainerRestartPolicy, Dependency, HealthCheck, MountPoint, VolumesFrom};

pub fn read(field: &Field<'_>) -> Option<ContainerDefinition> {
    field.object(|container| {
        let definition = fields(container)?;
        container.record_honoured();
        Some(definition)
    })
}

fn fields(container: &mut Object<'_, '_>) -> Option<ContainerDefinition> {
    container.accept_aws_only(&["versionConsistency", "credentialSpecs"]);
    let name = container.get("name").required().parse();
    let image = container.get("image").required().image();
    let (linux, devices) = linux::linux(container);
    Some(ContainerDefinition {
        pull_policy: container.get("pullPolicy").keyword(),
        essential: container.get("essential").boolean().unwrap_or(true),
        entry_point: container.get("entryPoint").list(Field::text),
        command: container.get("command").list(Field::text),
        working_directory: container.get("workingDirectory").trimmed_text(),
        user: container.get("user").trimmed_text(),
        environment: values::variable_list(&container.get("environment")),
        secrets: secrets::references(container),
        docker_labels: container.get("dockerLabels").text_map(),
        cpu: values::cpu(&container.get("cpu")),
        memory: values::memory(&container.get("memory")),
        memory_reservation: values::memory(&container.get("memoryReservation")),
        port_mappings: container.get("portMappings").objects(|mapping| network::port_mapping(name.as_ref(), mapping)),
        network: network::networking(container),
        mount_points: container.get("mountPoints").objects(mount_point),
        volumes_from: container.get("volumesFrom").objects(volumes_from),
        depends_on: container.get("dependsOn").objects(dependency),
        health_check: container.get("healthCheck").object(health_check),
        docker: None,
        restart_policy: container.get("restartPolicy").object(restart_policy),
        start_timeout: values::duration(&container.get("startTimeout")),
        stop_timeout: values::duration(&container.get("stopTimeout")),
        log_configuration: logs::log_configuration(&container.get("logConfiguration")),
        firelens: container.get("firelensConfiguration").object(logs::firelens),
        privileged: container.get("privileged").is_true(),
        devices,
        linux,
        // These come last, so that every other field is read and checked even if they are missing.
        name: name?,
        image: image?,
    })
}

fn mount_point(mount: &mut Object<'_, '_>) -> Option<MountPoint> {
    let volume = mount.get("sourceVolume").required().parse();
    let path = mount.get("containerPath").required().trimmed_text();
    Some(MountPoint { read_only: mount.get("readOnly").is_true(), source_volume: volume?, container_path: path? })
}

fn volumes_from(from: &mut Object<'_, '_>) -> Option<VolumesFrom> {
    Some(VolumesFrom {
        read_only: from.get("readOnly").is_true(),
        source_container: from.get("sourceContainer").required().parse()?,
    })
}

fn dependency(dependency: &mut Object<'_, '_>) -> Option<Dependency> {
    let name = dependency.get("containerName").required().parse();
    let condition = dependency.get("condition").required().keyword();
    Some(Dependency { container_name: name?, condition: condition? })
}

/// Reads a health check, with ECS's defaults.
fn health_check(check: &mut Object<'_, '_>) -> Option<HealthCheck> {
    Some(HealthCheck {
        start_interval: None,
        extends_image: false,
        interval: values::duration(&check.get("interval")).unwrap_or(Duration::from_secs(30)),
        timeout: values::duration(&check.get("timeout")).unwrap_or(Duration::from_secs(5)),
        retries: check.get("retries").number(0..=1_000_000).filter(|retries| *retries != 0).unwrap_or(3),
        start_period: values::duration(&check.get("startPeriod")).unwrap_or_default(),
        command: health_command(&check.get("command").required())?,
    })
}

/// Reads the command of a health check, and makes it start with `CMD` or `CMD-SHELL`. `NONE` turns the check off.
fn health_command(field: &Field<'_>) -> Option<Vec<String>> {
    let mut command = field.list(Field::text);
    let Some(first) = command.first() else { return Some(command) };
    let keyword = first.trim().to_ascii_uppercase();
    if keyword == "NONE" {
        return None;
    }
    if keyword.starts_with("CMD") {
        command[0] = keyword;
    } else {
        let kind = if command.len() == 1 && first.contains(' ') { "CMD-SHELL" } else { "CMD" };
        field.warn(format!("the health command starts with neither CMD nor CMD-SHELL, and is run as {kind}"));
        command.insert(0, kind.to_owned());
    }
    Some(command)
}

fn restart_policy(policy: &mut Object<'_, '_>) -> Option<ContainerRestartPolicy> {
    let restart = ContainerRestartPolicy {
        ignored_exit_codes: policy.get("ignoredExitCodes").list(|code| code.number(0..=255)).into_iter().collect(),
        attempt_period: values::duration(&policy.get("restartAttemptPeriod")).unwrap_or(Duration::from_secs(300)),
    };
    if policy.get("enabled").required().is_true() { Some(restart) } else { None }
}
