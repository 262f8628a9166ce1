//! The fields of an ECS container definition.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::{Field, Object};
use crate::spec::{
    ContainerDefinition, Cpu, Dependency, DeviceMapping, HealthCheck, LogConfiguration, Memory, MountPoint, PortMapping,
};

pub fn container(field: &Field<'_>) -> Option<ContainerDefinition> {
    field.object(|container| {
        container.not_yet(&[
            "repositoryCredentials",
            "environmentFiles",
            "secrets",
            "links",
            "volumesFrom",
            "restartPolicy",
            "hostname",
            "extraHosts",
            "dnsServers",
            "dnsSearchDomains",
            "disableNetworking",
            "readonlyRootFilesystem",
            "interactive",
            "pseudoTerminal",
            "dockerSecurityOptions",
            "ulimits",
            "systemControls",
            "firelensConfiguration",
            "resourceRequirements",
            "credentialSpecs",
        ]);
        container.only_in_aws(&["versionConsistency"]);
        let name = container.get("name").required().parse();
        let image = container.get("image").required().parse();
        Some(ContainerDefinition {
            essential: container.get("essential").flag().unwrap_or(true),
            entry_point: container.get("entryPoint").list(Field::text),
            command: container.get("command").list(Field::text),
            working_directory: container.get("workingDirectory").word(),
            user: container.get("user").word(),
            environment: environment(&container.get("environment")),
            docker_labels: container.get("dockerLabels").texts(),
            cpu: container.get("cpu").parse().filter(|cpu| *cpu != Cpu(0)),
            memory: memory(&container.get("memory")),
            memory_reservation: memory(&container.get("memoryReservation")),
            port_mappings: container.get("portMappings").list(|item| item.object(port_mapping)),
            mount_points: container.get("mountPoints").list(|item| item.object(mount_point)),
            depends_on: container.get("dependsOn").list(|item| item.object(dependency)),
            health_check: container.get("healthCheck").object(health_check),
            start_timeout: span(&container.get("startTimeout")),
            stop_timeout: span(&container.get("stopTimeout")),
            log_configuration: container.get("logConfiguration").object(log_configuration),
            privileged: container.get("privileged").flag().unwrap_or(false),
            devices: container.get("linuxParameters").object(devices).unwrap_or_default(),
            name: name?,
            image: image?,
        })
    })
}

/// In ECS, 0 means that it is not set.
fn memory(field: &Field<'_>) -> Option<Memory> {
    field.parse().filter(|memory| *memory != Memory(0))
}

/// In ECS, 0 means that it is not set.
fn span(field: &Field<'_>) -> Option<Duration> {
    field.duration().filter(|span| !span.is_zero())
}

fn environment(field: &Field<'_>) -> BTreeMap<String, String> {
    let variables = field.list(|item| {
        item.object(|variable| {
            let value = variable.get("value").text().unwrap_or_default();
            Some((variable.get("name").required().text()?, value))
        })
    });
    let mut environment = BTreeMap::new();
    for (name, value) in variables {
        if environment.insert(name.clone(), value).is_some() {
            field.note(format!("{name:?} is set twice, and the last value counts"));
        }
    }
    environment
}

fn port_mapping(mapping: &mut Object<'_, '_>) -> Option<PortMapping> {
    let port = |field: Field<'_>| field.number(u16::MAX.into()).and_then(|number| u16::try_from(number).ok());
    mapping.only_in_aws(&["name", "appProtocol"]);
    let (range, container_port) = (mapping.get("containerPortRange"), mapping.get("containerPort"));
    let container_port = if range.says_something() {
        range.refuse("this field is not supported yet; map each port by itself")
    } else {
        port(container_port.required())
    };
    Some(PortMapping {
        host_port: port(mapping.get("hostPort")).filter(|port| *port != 0),
        protocol: mapping.get("protocol").choice().unwrap_or_default(),
        container_port: container_port?,
    })
}

fn mount_point(mount: &mut Object<'_, '_>) -> Option<MountPoint> {
    let volume = mount.get("sourceVolume").required().parse();
    let path = mount.get("containerPath").required().text();
    Some(MountPoint {
        read_only: mount.get("readOnly").flag().unwrap_or(false),
        source_volume: volume?,
        container_path: path?,
    })
}

fn devices(linux: &mut Object<'_, '_>) -> Option<Vec<DeviceMapping>> {
    linux.not_yet(&["capabilities", "initProcessEnabled", "sharedMemorySize", "tmpfs", "maxSwap", "swappiness"]);
    let permission = |field: &Field<'_>| field.choice::<Permission>()?.to_string().chars().next();
    Some(linux.get("devices").list(|item| {
        item.object(|device| {
            let permissions: String = device.get("permissions").list(permission).into_iter().collect();
            let (container_path, host_path) =
                (device.get("containerPath").word(), device.get("hostPath").required().text()?);
            let permissions = if permissions.is_empty() { "rwm".to_owned() } else { permissions };
            Some(DeviceMapping { container_path: container_path.unwrap_or(host_path.clone()), host_path, permissions })
        })
    }))
}

#[derive(Clone, Copy, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
enum Permission {
    Read,
    Write,
    Mknod,
}

fn dependency(dependency: &mut Object<'_, '_>) -> Option<Dependency> {
    let name = dependency.get("containerName").required().parse();
    let condition = dependency.get("condition").required().choice();
    Some(Dependency { container_name: name?, condition: condition? })
}

fn health_check(check: &mut Object<'_, '_>) -> Option<HealthCheck> {
    let mut command = check.get("command").required().list(Field::text);
    if let Some(kind) = command.first_mut() {
        kind.make_ascii_uppercase();
    }
    Some(HealthCheck {
        command,
        interval: span(&check.get("interval")).unwrap_or(Duration::from_secs(30)),
        timeout: span(&check.get("timeout")).unwrap_or(Duration::from_secs(5)),
        retries: check.get("retries").number(1_000_000).filter(|retries| *retries != 0).unwrap_or(3),
        start_period: span(&check.get("startPeriod")).unwrap_or_default(),
    })
}

fn log_configuration(logs: &mut Object<'_, '_>) -> Option<LogConfiguration> {
    logs.not_yet(&["secretOptions"]);
    let mut options = logs.get("options").texts();
    if let Some(mode) = options.get_mut("mode") {
        mode.make_ascii_lowercase();
    }
    // A plug-in's name is an image reference, so it is in lower case like the built-in drivers'.
    let log_driver = logs.get("logDriver").required().text()?.trim().to_lowercase();
    Some(LogConfiguration { log_driver, options })
}
