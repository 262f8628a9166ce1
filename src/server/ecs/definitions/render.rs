//! Writes a definition that came from a file in ECS's format. What ECS has no field for, such as `publish`, is left
//! out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::spec::{
    ContainerDefinition, DockerVolume, EnvironmentFile, Firelens, Gpus, LogConfiguration, PortMapping, RouterFile,
    TaskDefinition, Volume, VolumeSource,
};

pub fn definition(task: &TaskDefinition) -> Value {
    json!({
        "family": task.family,
        "taskRoleArn": task.role,
        "networkMode": task.network_mode,
        "pidMode": task.pid_mode,
        "ipcMode": task.ipc_mode,
        "cpu": task.cpu.map(|cpu| cpu.0.to_string()),
        "memory": task.memory.map(|memory| memory.0.to_string()),
        "containerDefinitions": list(&task.containers, container),
        "volumes": list(&task.volumes, volume),
    })
}

/// Gives null for an empty list, so that it is left out.
fn list<T, U: Serialize>(items: impl IntoIterator<Item = T>, render: impl Fn(T) -> U) -> Value {
    let items: Vec<_> = items.into_iter().map(render).collect();
    if items.is_empty() { Value::Null } else { json!(items) }
}

fn pairs(map: &BTreeMap<String, impl Serialize>, [key_field, value_field]: [&str; 2]) -> Value {
    list(map, |(key, value)| json!({key_field: key, value_field: value}))
}

fn seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

fn container(container: &ContainerDefinition) -> Value {
    let ContainerDefinition { secrets, network, linux, .. } = container;
    let environment_files = secrets.environment_files.iter().filter_map(EnvironmentFile::reference);
    let gpus = |gpus| match gpus {
        Gpus::Count(count) => count.to_string(),
        Gpus::All => "ALL".to_owned(),
    };
    let health_check = container.health_check.as_ref().map(|check| {
        let [interval, timeout, start] = [check.interval, check.timeout, check.start_period].map(seconds);
        json!({
            "command": check.command,
            "interval": interval,
            "timeout": timeout,
            "retries": check.retries,
            "startPeriod": start,
        })
    });
    let restart_policy = container.restart_policy.as_ref().map(|policy| {
        json!({
            "enabled": true,
            "ignoredExitCodes": policy.ignored_exit_codes,
            "restartAttemptPeriod": seconds(policy.attempt_period),
        })
    });
    let fields = [
        ("name", json!(container.name)),
        ("image", json!(container.image)),
        ("essential", json!(container.essential)),
        ("entryPoint", list(&container.entry_point, Clone::clone)),
        ("command", list(&container.command, Clone::clone)),
        ("workingDirectory", json!(container.working_directory)),
        ("user", json!(container.user)),
        ("environment", pairs(&container.environment, ["name", "value"])),
        ("environmentFiles", list(environment_files, |file| json!({"type": "s3", "value": file}))),
        ("secrets", pairs(&secrets.variables, ["name", "valueFrom"])),
        (
            "repositoryCredentials",
            json!(secrets.registry_login.as_ref().map(|login| json!({"credentialsParameter": login}))),
        ),
        ("dockerLabels", json!(Some(&container.docker_labels).filter(|labels| !labels.is_empty()))),
        ("cpu", json!(container.cpu.map(|cpu| cpu.0))),
        ("memory", json!(container.memory.map(|memory| memory.0))),
        ("memoryReservation", json!(container.memory_reservation.map(|memory| memory.0))),
        ("portMappings", list(&container.port_mappings, port_mapping)),
        ("disableNetworking", json!(network.is_disabled.then_some(true))),
        ("hostname", json!(network.hostname)),
        ("extraHosts", list(&network.extra_hosts, |(name, address)| json!({"hostname": name, "ipAddress": address}))),
        ("dnsServers", list(&network.dns_servers, Clone::clone)),
        ("dnsSearchDomains", list(&network.dns_search_domains, Clone::clone)),
        ("links", list(&network.links, |link| format!("{}:{}", link.container, link.alias))),
        ("mountPoints", json!(container.mount_points)),
        ("volumesFrom", json!(container.volumes_from)),
        ("dependsOn", list(&container.depends_on, Clone::clone)),
        ("healthCheck", json!(health_check)),
        ("restartPolicy", json!(restart_policy)),
        ("startTimeout", json!(container.start_timeout.map(seconds))),
        ("stopTimeout", json!(container.stop_timeout.map(seconds))),
        ("logConfiguration", json!(container.log_configuration.as_ref().and_then(logs))),
        ("firelensConfiguration", json!(container.firelens.as_ref().map(firelens))),
        ("privileged", json!(container.privileged.then_some(true))),
        ("readonlyRootFilesystem", json!(linux.has_read_only_root.then_some(true))),
        ("interactive", json!(linux.has_stdin.then_some(true))),
        ("pseudoTerminal", json!(linux.has_terminal.then_some(true))),
        ("dockerSecurityOptions", list(&linux.security_options, |option| option.replacen('=', ":", 1))),
        ("ulimits", list(&linux.ulimits, Clone::clone)),
        ("systemControls", pairs(&linux.sysctls, ["namespace", "value"])),
        ("resourceRequirements", list(linux.gpus, |count| json!({"type": "GPU", "value": gpus(count)}))),
        ("linuxParameters", linux_parameters(container)),
    ];
    fields.into_iter().collect()
}

fn port_mapping(mapping: &PortMapping) -> Value {
    match mapping.last_port {
        Some(last) => {
            json!({"containerPortRange": format!("{}-{last}", mapping.container_port), "protocol": mapping.protocol})
        }
        None => {
            json!({
                "containerPort": mapping.container_port,
                "hostPort": mapping.host_port,
                "protocol": mapping.protocol,
            })
        }
    }
}

/// ECS's model has a closed list of drivers, so the settings of any other are left out.
fn logs(logs: &LogConfiguration) -> Option<Value> {
    const DRIVERS: [&str; 8] =
        ["json-file", "syslog", "journald", "gelf", "fluentd", "awslogs", "splunk", "awsfirelens"];
    let secrets = pairs(&logs.secret_options, ["name", "valueFrom"]);
    DRIVERS
        .contains(&logs.log_driver.as_str())
        .then(|| json!({"logDriver": logs.log_driver, "options": logs.options, "secretOptions": secrets}))
}

fn firelens(firelens: &Firelens) -> Value {
    let (kind, file) = match &firelens.include {
        Some(RouterFile::Inside(path)) => (Some("file"), Some(path.clone())),
        Some(RouterFile::Fetched(reference)) => (Some("s3"), Some(reference.to_string())),
        None => (None, None),
    };
    let metadata = firelens.adds_metadata.to_string();
    let options = json!({"enable-ecs-log-metadata": metadata, "config-file-type": kind, "config-file-value": file});
    json!({"type": firelens.router, "options": options})
}

fn linux_parameters(ContainerDefinition { linux, devices, .. }: &ContainerDefinition) -> Value {
    let has_capabilities = !linux.add_capabilities.is_empty() || !linux.drop_capabilities.is_empty();
    let devices = list(devices, |device| {
        let permissions = ["read", "write", "mknod"].into_iter().filter(|word| device.permissions.contains(&word[..1]));
        json!({
            "hostPath": device.host_path,
            "containerPath": device.container_path,
            "permissions": Vec::from_iter(permissions),
        })
    });
    let parameters = json!({
        "capabilities": has_capabilities.then(|| json!({
            "add": linux.add_capabilities,
            "drop": linux.drop_capabilities,
        })),
        "devices": devices,
        "initProcessEnabled": linux.has_init.then_some(true),
        "sharedMemorySize": linux.shared_memory.map(|memory| memory.0),
        "tmpfs": list(&linux.tmpfs, Clone::clone),
        "maxSwap": linux.max_swap.map(|memory| memory.0),
        "swappiness": linux.swappiness,
    });
    if parameters.as_object().into_iter().flatten().all(|(_, value)| value.is_null()) {
        Value::Null
    } else {
        parameters
    }
}

fn volume(Volume { name, source }: &Volume) -> Value {
    let docker = |scope, DockerVolume { driver, driver_opts, labels }: &DockerVolume, autoprovision: Option<bool>| {
        let settings = json!({
            "scope": scope,
            "autoprovision": autoprovision,
            "driver": driver,
            "driverOpts": driver_opts,
            "labels": labels,
        });
        json!({"name": name, "dockerVolumeConfiguration": settings})
    };
    match source {
        VolumeSource::Host { path } | VolumeSource::Beside { path, .. } => {
            json!({"name": name, "host": {"sourcePath": path}})
        }
        VolumeSource::Task { docker } if *docker == DockerVolume::default() => json!({"name": name, "host": {}}),
        VolumeSource::Task { docker: settings } => docker("task", settings, None),
        VolumeSource::Shared { docker: settings, autoprovision } => docker("shared", settings, Some(*autoprovision)),
        VolumeSource::AtLaunch => json!({"name": name, "configuredAtLaunch": true}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input;
    use crate::server::ecs::without_nulls;

    #[test]
    fn what_is_written_reads_back_as_the_same_definition() {
        let file = serde_json::from_str(include_str!("../../../../tests/fixtures/every-field.json")).unwrap();
        let mut task = input::task_from(&file).unwrap().value;
        // ECS has no fields for these.
        task.max_runtime = None;
        for container in &mut task.containers {
            container.pull_policy = None;
            container.secrets.files.clear();
        }
        assert_eq!(input::task_from(&without_nulls(definition(&task))).unwrap().value, task);
    }
}
