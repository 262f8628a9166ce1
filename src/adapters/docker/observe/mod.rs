//! Translates Docker's inspections, container lists and events into the port's types.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bollard::models::{
    ContainerConfig, ContainerInspectResponse, ContainerState, ContainerStateStatusEnum, ContainerSummary,
    ContainerSummaryStateEnum, EventMessage, HealthConfig, HealthStatusEnum, NetworkSettings, PortMap,
};

use super::error::classify_message;
use super::labels;
use super::labels::Owner;
use crate::base::clock::Timestamp;
use crate::model::{Assignment, Health, PortBinding};
use crate::ports::runtime::{
    Change, Event, Inspection, ListedContainer, ListedState, RecoveredContainer, Result, RunningInfo, RuntimeError,
    Status,
};
use crate::spec::{ContainerDefinition, HealthCheck, PinnedImage, Place, PrivateValues, Protocol};

fn incomplete() -> RuntimeError {
    RuntimeError::Unavailable("its answer about the container is incomplete".to_owned())
}

/// Translates an inspection. It fails for a container that `owner` did not create, which must never be adopted.
pub fn inspection(mut response: ContainerInspectResponse, owner: &Owner) -> Result<Inspection> {
    let id = response.id.take().ok_or_else(incomplete)?;
    let config = response.config.as_ref().ok_or_else(incomplete)?;
    if !config.labels.as_ref().is_some_and(|labels| owner.owns(labels)) {
        return Err(RuntimeError::Refused(format!("container {id:.12} has our name but is not ours; remove it")));
    }
    let image = response.image.take().map(|id| PinnedImage { id: id.into(), digest: None });
    Ok(Inspection { id: id.as_str().into(), status: status(response)?, image })
}

/// Translates the state in an inspection.
pub fn status(response: ContainerInspectResponse) -> Result<Status> {
    let state = response.state.ok_or_else(incomplete)?;
    if state.running.ok_or_else(incomplete)? {
        let config = response.config.unwrap_or_default();
        return Ok(Status::Running(running_info(state, config, response.network_settings.unwrap_or_default())));
    }
    match time(&state.started_at) {
        Some(started_at) if state.status != Some(ContainerStateStatusEnum::CREATED) => {
            let finished_at = time(&state.finished_at);
            Ok(Status::Exited {
                code: state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1),
                oom: state.oom_killed == Some(true),
                at: finished_at,
                ran_for: finished_at.map_or(Duration::ZERO, |finished_at| finished_at.since(started_at)),
            })
        }
        // After a failed start Docker shows an exit code, although no process ran, so the code is ignored.
        _ => Ok(Status::Created { failure: state.error.filter(|error| !error.is_empty()).map(classify_message) }),
    }
}

/// Parses one of Docker's times. Docker writes "never" as the year 1, and writes the times of health checks in its own
/// time zone.
pub fn time(text: &Option<String>) -> Option<Timestamp> {
    let time = SystemTime::try_from(text.as_ref()?.parse::<jiff::Timestamp>().ok()?).ok()?;
    if time > UNIX_EPOCH { Some(Timestamp(time)) } else { None }
}

/// Reads from a container's labels the assignment of its run, without private values, and its index in the task.
pub fn membership(response: &ContainerInspectResponse) -> Option<(Assignment, usize)> {
    let labels = response.config.as_ref()?.labels.as_ref()?;
    let assignment = labels::assignment(labels)?;
    let index = assignment.task.position(&labels::identity("", labels)?.container)?;
    Some((assignment, index))
}

/// Returns the container's environment variables, as names and values.
pub fn variables(response: &ContainerInspectResponse) -> impl Iterator<Item = (&str, &str)> {
    response
        .config
        .iter()
        .flat_map(|config| config.env.iter().flatten())
        .filter_map(|variable| variable.split_once('='))
}

/// Returns the options of the container's log driver.
pub fn log_options(response: &ContainerInspectResponse) -> impl Iterator<Item = (&String, &String)> {
    response.host_config.iter().filter_map(|host| host.log_config.as_ref()?.config.as_ref()).flatten()
}

/// Reads what a container records about its run. Returns `None` if its labels cannot be read.
pub fn recovered_container(response: ContainerInspectResponse) -> Option<RecoveredContainer> {
    let (assignment, index) = membership(&response)?;
    let definition = assignment.task.member(index);
    Some(RecoveredContainer {
        values: private_values(&response, definition),
        container: definition.name.clone(),
        id: response.id?.as_str().into(),
        is_running: response.state?.running == Some(true),
        created_at: time(&response.created)?,
        assignment,
    })
}

/// Reads back the values that the labels leave out: those of environment variables, log options and volume options.
///
/// Where a secret has overridden a plain value of the same name, the plain value is lost. The secret is skipped, so
/// that it is never stored as if it were that value.
fn private_values(response: &ContainerInspectResponse, definition: &ContainerDefinition) -> PrivateValues {
    let mut values = PrivateValues::new();
    for (name, value) in variables(response) {
        if !definition.secrets.variables.contains_key(name) {
            values.insert(Place::Environment(definition.name.clone(), name.to_owned()), value.to_owned());
        }
    }
    if let Some(config) = response.config.as_ref().filter(|_| definition.docker.is_some()) {
        let place = |path| Place::Field(definition.name.clone(), path);
        let check = config.healthcheck.as_ref().and_then(|check| check.test.clone());
        for (field, words) in
            [("command", &config.cmd), ("entryPoint", &config.entrypoint), ("healthCheck.command", &check)]
        {
            let words = words.iter().flatten().cloned().enumerate();
            values.extend(words.map(|(index, word)| (place(format!("{field}.{index}")), word)));
        }
        let labels = config.labels.clone().into_iter().flatten();
        values.extend(labels.map(|(key, value)| (place(format!("dockerLabels.{key}")), value)));
    }
    // With FireLens, Docker's log options are the agent's own, and the user's are not in this container.
    if let Some(logs) = &definition.log_configuration
        && definition.routed_logs().is_none()
    {
        for (key, value) in log_options(response) {
            if !logs.secret_options.contains_key(key) {
                values.insert(Place::LogOption(definition.name.clone(), key.clone()), value.clone());
            }
        }
    }
    for mount in response.host_config.iter().flat_map(|host| host.mounts.iter().flatten()) {
        let point = definition.mount_points.iter().find(|point| mount.target.as_ref() == Some(&point.container_path));
        let options = mount.volume_options.as_ref().and_then(|volume| volume.driver_config.as_ref()?.options.as_ref());
        let (Some(point), Some(options)) = (point, options) else { continue };
        for (key, value) in options {
            values.insert(Place::VolumeOption(point.source_volume.clone(), key.clone()), value.clone());
        }
    }
    values
}

/// Returns the container's address. If it has several, that is the one on the agent's network, or else the lowest, so
/// that the result is always the same.
pub fn address(network: NetworkSettings) -> Option<IpAddr> {
    let ranked = network.networks.into_iter().flatten().filter_map(|(name, endpoint)| {
        Some((!name.starts_with(labels::NETWORK_PREFIX), endpoint.ip_address?.parse().ok()?))
    });
    ranked.min().map(|(_, address)| address)
}

fn health_check(config: HealthConfig) -> HealthCheck {
    let span = |nanos: Option<i64>| Duration::from_nanos(nanos.unwrap_or_default().unsigned_abs());
    let check = HealthCheck {
        command: config.test.unwrap_or_default(),
        interval: span(config.interval),
        timeout: span(config.timeout),
        retries: config.retries.and_then(|retries| retries.try_into().ok()).unwrap_or_default(),
        start_period: span(config.start_period),
        ..HealthCheck::default()
    };
    check.with_defaults()
}

fn running_info(state: ContainerState, config: ContainerConfig, mut network: NetworkSettings) -> RunningInfo {
    let check = state.health.as_ref().map(|_| health_check(config.healthcheck.unwrap_or_default()).into());
    let health = state.health.unwrap_or_default();
    let latest_check = health.log.and_then(|mut log| log.pop()).unwrap_or_default();
    RunningInfo {
        pid: state.pid.and_then(|pid| pid.try_into().ok()),
        is_paused: state.paused == Some(true),
        health: match health.status {
            Some(HealthStatusEnum::HEALTHY) => Some(Health::Healthy),
            Some(HealthStatusEnum::UNHEALTHY) => Some(Health::Unhealthy),
            _ => None,
        },
        health_check: check,
        has_anonymous_volumes: config.labels.is_some_and(|labels| labels.contains_key(labels::ANONYMOUS_VOLUMES)),
        checked_at: time(&latest_check.end),
        health_output: latest_check.output.unwrap_or_default(),
        ports: published_ports(network.ports.take().unwrap_or_default()),
        address: address(network),
    }
}

/// Returns the published ports, sorted and without duplicates.
fn published_ports(port_map: PortMap) -> Vec<PortBinding> {
    let mut ports = BTreeSet::new();
    for (port, bindings) in port_map {
        let (number, protocol) = port.split_once('/').unwrap_or((&port, "tcp"));
        let protocol = if protocol == "udp" { Protocol::Udp } else { Protocol::Tcp };
        // Docker lists a binding to every address a second time for IPv6, and not always with the same port. Only the
        // IPv4 entry is kept.
        let mut bindings = bindings.unwrap_or_default();
        if bindings.iter().any(|binding| binding.host_ip.as_deref() == Some("0.0.0.0")) {
            bindings.retain(|binding| binding.host_ip.as_deref() != Some("::"));
        }
        ports.extend(bindings.into_iter().filter_map(|binding| {
            Some(PortBinding {
                container_port: number.parse().ok()?,
                host_address: binding.host_ip.and_then(|ip| ip.parse().ok()).unwrap_or(PortBinding::EVERY_ADDRESS),
                host_port: binding.host_port?.parse().ok()?,
                protocol,
            })
        }));
    }
    ports.into_iter().collect()
}

/// Translates an entry of Docker's container list. Returns `None` for a container that is part of no run.
pub fn listed_container(entry: ContainerSummary) -> Option<ListedContainer> {
    use ContainerSummaryStateEnum::*;
    let status = entry.status.unwrap_or_default();
    let health = if status.contains("(healthy)") {
        Some(Health::Healthy)
    } else if status.contains("(unhealthy)") {
        Some(Health::Unhealthy)
    } else {
        None
    };
    let state = match entry.state {
        Some(CREATED) => ListedState::Created,
        Some(RUNNING | RESTARTING | STOPPING) => ListedState::Running(health),
        Some(PAUSED) => ListedState::Paused,
        // `Exited` is the safe guess for an unknown state, because its only effect is that the container is inspected.
        Some(EXITED | REMOVING | DEAD | EMPTY) | None => ListedState::Exited,
    };
    Some(ListedContainer { identity: labels::identity(&entry.id?, &entry.labels?)?, seen: state })
}

/// Translates an event. Returns `None` for one about a container that is part of no run.
pub fn event(message: EventMessage) -> Option<Event> {
    let actor = message.actor?;
    let attributes = actor.attributes?;
    let change = match message.action?.as_str() {
        "kill" => Change::Signalled,
        "die" => Change::Died { code: attributes.get("exitCode").and_then(|code| code.parse().ok()) },
        _ => Change::Other,
    };
    Some(Event { identity: labels::identity(&actor.id?, &attributes)?, change })
}
