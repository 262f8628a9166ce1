//! Reads what Docker says about containers into the port's types.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use bollard::models::{
    ContainerInspectResponse, ContainerState, ContainerStateStatusEnum, ContainerSummary, ContainerSummaryStateEnum,
    EventMessage, HealthStatusEnum, NetworkSettings,
};

use super::error::refusal;
use super::labels;
use super::labels::Owner;
use crate::base::clock::Timestamp;
use crate::model::{Assignment, Health, PortBinding};
use crate::ports::runtime::{
    Change, Event, Inspection, ListedContainer, ListedState, RecoveredContainer, Result, RunningInfo, RuntimeError,
    Status,
};
use crate::spec::{Place, PrivateValues, Protocol};

fn incomplete() -> RuntimeError {
    RuntimeError::Unavailable("its answer about the container is incomplete".to_owned())
}

pub fn inspection(mut answer: ContainerInspectResponse, owner: &Owner) -> Result<Inspection> {
    let (id, config) = answer.id.take().zip(answer.config.take()).ok_or_else(incomplete)?;
    if !owner.owns(&config.labels.unwrap_or_default()) {
        return Err(RuntimeError::Refused(format!("container {id:.12} has our name but is not ours; remove it")));
    }
    Ok(Inspection { id: id.as_str().into(), status: status(answer)? })
}

pub fn status(answer: ContainerInspectResponse) -> Result<Status> {
    let state = answer.state.ok_or_else(incomplete)?;
    Ok(if state.running.ok_or_else(incomplete)? {
        Status::Running(running_info(state, answer.network_settings.unwrap_or_default()))
    } else if state.status == Some(ContainerStateStatusEnum::CREATED) || time(&state.started_at).is_none() {
        // A failed start leaves an exit code that no process gave.
        Status::Created { failure: state.error.filter(|error| !error.is_empty()).map(refusal) }
    } else {
        Status::Exited {
            code: state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1),
            oom: state.oom_killed == Some(true),
            at: time(&state.finished_at),
            ran_for: time(&state.finished_at)
                .zip(time(&state.started_at))
                .map(|(end, start)| end.since(start))
                .unwrap_or_default(),
        }
    })
}

/// Docker writes "never" as the year 1, and the times of health checks in its own time zone.
pub fn time(text: &Option<String>) -> Option<Timestamp> {
    let time = SystemTime::try_from(text.as_ref()?.parse::<jiff::Timestamp>().ok()?).ok()?;
    (time > UNIX_EPOCH).then_some(Timestamp(time))
}

/// The run that a container is part of, without its private values, and its place among the members.
pub fn owner(answer: &ContainerInspectResponse) -> Option<(Assignment, usize)> {
    let labels = answer.config.as_ref()?.labels.as_ref()?;
    let assignment = labels::assignment(labels)?;
    let index = assignment.task.position(&labels::identity("", labels)?.container)?;
    Some((assignment, index))
}

pub fn variables(answer: &ContainerInspectResponse) -> impl Iterator<Item = (&str, &str)> {
    answer.config.iter().flat_map(|config| config.env.iter().flatten()).filter_map(|variable| variable.split_once('='))
}

pub fn log_options(answer: &ContainerInspectResponse) -> impl Iterator<Item = (&String, &String)> {
    answer.host_config.iter().filter_map(|host| host.log_config.as_ref()?.config.as_ref()).flatten()
}

pub fn recovered(answer: ContainerInspectResponse) -> Option<RecoveredContainer> {
    let (assignment, index) = owner(&answer)?;
    let (definition, mut values) = (assignment.task.member(index), PrivateValues::new());
    let container = definition.name.clone();
    // Where a secret has taken the place of a plain value, that value is lost. It must not be taken for it.
    for (name, value) in variables(&answer).filter(|(name, _)| !definition.secrets.variables.contains_key(*name)) {
        values.insert(Place::Environment(container.clone(), name.to_owned()), value.to_owned());
    }
    let logs = definition.log_configuration.as_ref().filter(|_| definition.routed_logs().is_none());
    for (key, value) in
        log_options(&answer).filter(|(key, _)| logs.is_some_and(|logs| !logs.secret_options.contains_key(*key)))
    {
        values.insert(Place::LogOption(container.clone(), key.clone()), value.clone());
    }
    let (id, host, mount_points) =
        (answer.id?.as_str().into(), answer.host_config.unwrap_or_default(), &definition.mount_points);
    for mount in host.mounts.unwrap_or_default() {
        let Some(point) = mount_points.iter().find(|point| mount.target.as_ref() == Some(&point.container_path)) else {
            continue;
        };
        let options = mount.volume_options.and_then(|volume| volume.driver_config?.options).unwrap_or_default();
        values.extend(
            options.into_iter().map(|(key, value)| (Place::VolumeOption(point.source_volume.clone(), key), value)),
        );
    }
    let (is_running, created_at) = (answer.state?.running == Some(true), time(&answer.created)?);
    Some(RecoveredContainer { assignment, values, container, id, is_running, created_at })
}

pub fn address(network: NetworkSettings) -> Option<IpAddr> {
    network.networks.into_iter().flatten().filter_map(|(_, end)| end.ip_address?.parse().ok()).min()
}

fn running_info(state: ContainerState, mut network: NetworkSettings) -> RunningInfo {
    let (is_checked, health) = (state.health.is_some(), state.health.unwrap_or_default());
    let latest = health.log.and_then(|mut log| log.pop()).unwrap_or_default();
    let mut ports = BTreeSet::new();
    for (port, bindings) in network.ports.take().unwrap_or_default() {
        let (number, protocol) = port.split_once('/').unwrap_or((&port, "tcp"));
        let protocol = if protocol == "udp" { Protocol::Udp } else { Protocol::Tcp };
        // A binding to every address is listed again for IPv6, and not always with the same port.
        let mut bindings = bindings.unwrap_or_default();
        if bindings.iter().any(|binding| binding.host_ip.as_deref() == Some("0.0.0.0")) {
            bindings.retain(|binding| binding.host_ip.as_deref() != Some("::"));
        }
        ports.extend(bindings.into_iter().filter_map(|binding| {
            Some(PortBinding {
                container_port: number.parse().ok()?,
                host_address: binding.host_ip.and_then(|it| it.parse().ok()).unwrap_or(PortBinding::EVERY_ADDRESS),
                host_port: binding.host_port?.parse().ok()?,
                protocol,
            })
        }));
    }
    RunningInfo {
        pid: state.pid.and_then(|pid| pid.try_into().ok()),
        is_paused: state.paused == Some(true),
        health: match health.status {
            Some(HealthStatusEnum::HEALTHY) => Some(Health::Healthy),
            Some(HealthStatusEnum::UNHEALTHY) => Some(Health::Unhealthy),
            _ => None,
        },
        is_checked,
        checked_at: time(&latest.end),
        health_output: latest.output.unwrap_or_default(),
        address: address(network),
        ports: ports.into_iter().collect(),
    }
}

pub fn listed_container(entry: ContainerSummary) -> Option<ListedContainer> {
    use ContainerSummaryStateEnum::*;
    let health = match entry.status.unwrap_or_default() {
        status if status.contains("(healthy)") => Some(Health::Healthy),
        status if status.contains("(unhealthy)") => Some(Health::Unhealthy),
        _ => None,
    };
    let seen = match entry.state {
        Some(CREATED) => ListedState::Created,
        Some(RUNNING | RESTARTING | STOPPING) => ListedState::Running(health),
        Some(PAUSED) => ListedState::Paused,
        // For a state that we do not know this is the safe guess: it leads to an inspection, and to nothing else.
        Some(EXITED | REMOVING | DEAD | EMPTY) | None => ListedState::Exited,
    };
    Some(ListedContainer { identity: labels::identity(&entry.id?, &entry.labels?)?, seen })
}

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
