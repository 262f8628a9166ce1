//! Describes a run as an ECS task.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::{Assignment, ContainerStatus, EventKind, Kind, RunId, RunView, RuntimeId, State, Subject};
use crate::ports::store::Store;
use crate::server::ecs::Ecs;
use crate::server::ecs::backend::{Machine, Topic};
use crate::server::ecs::cluster::instance_arn;
use crate::server::ecs::definitions::RegisteredDefinition;
use crate::server::ecs::error::Result;
use crate::server::ecs::shapes::{
    DaemonSettings, Launch, LaunchType, PropagateTags, ServiceRecord, ServiceSettings, Tag, Time,
};
use crate::server::ecs::task_status::{container_status, desired_status, health_status, last_status, stop_code};
use crate::spec::{ContainerDefinition, Name, NetworkMode, Protocol};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    task_arn: String,
    task_definition_arn: Option<String>,
    cluster_arn: String,
    container_instance_arn: Option<String>,
    availability_zone: String,
    last_status: &'static str,
    desired_status: &'static str,
    health_status: Option<String>,
    group: Option<String>,
    started_by: Option<String>,
    launch_type: Option<LaunchType>,
    capacity_provider_name: Option<String>,
    platform_version: Option<String>,
    platform_family: Option<&'static str>,
    enable_execute_command: bool,
    cpu: Option<String>,
    memory: Option<String>,
    overrides: Value,
    tags: Vec<Tag>,
    version: Option<usize>,
    created_at: Option<Time>,
    started_at: Option<Time>,
    stopping_at: Option<Time>,
    stopped_at: Option<Time>,
    stop_code: Option<&'static str>,
    stopped_reason: Option<String>,
    attachments: Vec<Attachment>,
    containers: Vec<Container>,
}

#[derive(Serialize)]
struct Attachment {
    id: String,
    r#type: &'static str,
    status: &'static str,
    details: Vec<Detail>,
}

#[derive(Serialize)]
struct Detail {
    name: &'static str,
    value: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    container_arn: String,
    task_arn: String,
    name: Name,
    image: String,
    image_digest: Option<String>,
    runtime_id: Option<RuntimeId>,
    last_status: &'static str,
    exit_code: Option<i32>,
    reason: Option<String>,
    health_status: String,
    network_bindings: Vec<NetworkBinding>,
    network_interfaces: Vec<NetworkInterface>,
    cpu: String,
    memory: Option<String>,
    memory_reservation: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NetworkBinding {
    #[serde(rename = "bindIP")]
    bind_ip: IpAddr,
    container_port: u16,
    host_port: u16,
    protocol: Protocol,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NetworkInterface {
    attachment_id: Option<String>,
    private_ipv4_address: IpAddr,
}

/// The settings that the run's service, or its `RunTask`, has been given.
pub fn launch_of(run: &RunView) -> Launch {
    match (ServiceSettings::read(run.workload_ecs.as_ref()), &run.ecs_metadata) {
        (Some(settings), _) => settings.launch,
        (None, Some(metadata)) => Launch::deserialize(&metadata.launch).unwrap_or_default(),
        (None, None) => Launch::default(),
    }
}

/// The tags that the task was given, or else those that its service, daemon or definition passes on.
pub async fn tags_of_run(store: &dyn Store, run: &RunView) -> Result<Vec<Value>> {
    if let Some(metadata) = &run.ecs_metadata {
        return Ok(metadata.tags.clone());
    }
    let of_daemon = DaemonSettings::read(run.workload_ecs.as_ref()).and_then(|daemon| daemon.propagate_tags);
    Ok(match of_daemon.or(launch_of(run).propagate_tags) {
        Some(PropagateTags::Service | PropagateTags::Daemon) => {
            let record = ServiceRecord::in_annotation(run.workload_annotation.as_deref());
            record.map(|record| record.tags).unwrap_or_default()
        }
        Some(PropagateTags::TaskDefinition) => {
            let registered = RegisteredDefinition::of(store, &run.assignment.task).await?;
            registered.map(|registered| registered.tags()).unwrap_or_default()
        }
        Some(PropagateTags::None) | None => Vec::new(),
    })
}

/// The part before the colon in a task's default `group`.
fn group_prefix(kind: Subject) -> &'static str {
    match kind {
        Subject::Daemon | Subject::Service => "service",
        Subject::Job => "job",
        _ => "family",
    }
}

/// The id of the network interface that the containers of an `awsvpc` task share.
fn attachment_id(assignment: &Assignment) -> Option<String> {
    (assignment.task.network_mode == NetworkMode::Awsvpc).then(|| assignment.run.long())
}

fn attachment(run: &RunView, launch: &Launch) -> Option<Attachment> {
    let address = run.status.containers.iter().find_map(|container| container.address);
    let details = [("subnetId", launch.subnet().cloned()), ("privateIPv4Address", address.map(|it| it.to_string()))];
    Some(Attachment {
        id: attachment_id(&run.assignment)?,
        r#type: "ElasticNetworkInterface",
        status: match (run.status.state, address) {
            (State::Stopped, _) => "DELETED",
            (_, Some(_)) => "ATTACHED",
            (_, None) => "PRECREATED",
        },
        details: details.into_iter().filter_map(|(name, value)| Some(Detail { name, value: value? })).collect(),
    })
}

impl Ecs {
    /// The task's `startedBy`, which is the id of its deployment, or what the client of `RunTask` gave.
    pub fn started_by(&self, run: &RunView) -> Option<String> {
        match run.assignment.kind {
            Kind::Daemon | Kind::Service => Some(format!(
                "ecs-svc/{}",
                self.cluster.deployment_id(&run.assignment.name, run.status.release?, false)
            )),
            Kind::Job | Kind::Task => run.ecs_metadata.as_ref()?.started_by.clone(),
        }
    }

    fn bare_task(&self, run: &RunId, machine: Option<Machine>) -> Task {
        let availability_zone = self.cluster.zone(machine.as_ref().map(|machine| &machine.labels));
        Task {
            task_arn: self.cluster.task(run),
            cluster_arn: self.cluster.arn(),
            container_instance_arn: machine.map(|machine| instance_arn(&self.cluster, &machine.id)),
            availability_zone,
            last_status: "STOPPED",
            desired_status: "STOPPED",
            ..Task::default()
        }
    }

    pub async fn task_response(&self, run: &RunView) -> Result<Task> {
        let RunView { status, assignment, ecs_metadata, .. } = run;
        let task = &assignment.task;
        let prefix = if DaemonSettings::read(run.workload_ecs.as_ref()).is_some() {
            "daemon"
        } else {
            group_prefix(assignment.kind.into())
        };
        let group = ecs_metadata.as_ref().and_then(|metadata| metadata.group.clone());
        let overrides = ecs_metadata.as_ref().map(|metadata| metadata.overrides.clone()).filter(Value::is_object);
        let launch = launch_of(run);
        let placement = launch.placement();
        let machine = self.backend.machines().await?.into_iter().find(|machine| machine.id == run.host);
        let containers = status.containers.iter().zip(&task.containers);
        Ok(Task {
            task_definition_arn: Some(self.cluster.definition_of_run(assignment)),
            last_status: last_status(status),
            desired_status: desired_status(status),
            health_status: Some(health_status(status.health)),
            group: group.or_else(|| Some(format!("{prefix}:{}", assignment.name))),
            started_by: self.started_by(run),
            launch_type: Some(launch.launch_type()),
            capacity_provider_name: launch.capacity_provider().map(str::to_owned),
            platform_version: placement.platform_version,
            platform_family: placement.platform_family,
            enable_execute_command: launch.enable_execute_command.unwrap_or_default(),
            cpu: task.cpu.map(|cpu| cpu.0.to_string()),
            memory: task.memory.map(|memory| memory.0.to_string()),
            overrides: overrides.unwrap_or(json!({})),
            tags: Tag::all_in(&tags_of_run(self.backend.store(), run).await?),
            version: Some(1 + [status.started_at, status.stopping_at, status.stopped_at].iter().flatten().count()),
            created_at: Some(Time(status.created_at)),
            started_at: status
                .started_at
                .filter(|_| !matches!(status.state, State::Pending | State::Starting))
                .map(Time),
            stopping_at: status.stopping_at.map(Time),
            stopped_at: status.stopped_at.map(Time),
            stop_code: status.stop_reason.as_ref().map(|reason| stop_code(reason, assignment.kind)),
            stopped_reason: status.stop_reason.as_ref().map(|reason| reason.message.to_string()),
            attachments: Vec::from_iter(attachment(run, &launch)),
            containers: containers.map(|(status, definition)| self.container(assignment, status, definition)).collect(),
            ..self.bare_task(&assignment.run, machine)
        })
    }

    fn container(
        &self,
        assignment: &Assignment,
        status: &ContainerStatus,
        definition: &ContainerDefinition,
    ) -> Container {
        let bindings = status.ports.iter().map(|port| NetworkBinding {
            bind_ip: port.host_address,
            container_port: port.container_port,
            host_port: port.host_port,
            protocol: port.protocol,
        });
        let interface =
            |address| NetworkInterface { attachment_id: attachment_id(assignment), private_ipv4_address: address };
        let out_of_memory =
            status.oom_killed.then(|| "OutOfMemoryError: Container killed due to memory usage".to_owned());
        Container {
            container_arn: self.cluster.container(&assignment.run, &status.name),
            task_arn: self.cluster.task(&assignment.run),
            name: status.name.clone(),
            image: status.image.to_string(),
            image_digest: status.image.as_str().split_once('@').map(|(_, digest)| digest.to_owned()),
            runtime_id: status.runtime_id.clone(),
            last_status: container_status(status),
            exit_code: status.exit_code,
            reason: out_of_memory.or(status.reason.as_ref().map(ToString::to_string)),
            health_status: health_status(status.health),
            network_bindings: bindings.collect(),
            network_interfaces: Vec::from_iter(status.address.map(interface)),
            cpu: definition.cpu.unwrap_or_default().0.to_string(),
            memory: definition.memory.map(|memory| memory.0.to_string()),
            memory_reservation: definition.memory_reservation.map(|memory| memory.0.to_string()),
        }
    }

    /// Describes a run whose record has been removed, from its events. If the run were reported as missing, the waiter
    /// `tasks-stopped` would poll for it for ten minutes.
    pub async fn removed_task_response(&self, run: &RunId) -> Result<Option<Task>> {
        let events = self.backend.events(Topic::Run(run.clone())).await?;
        let time_of = |kind| events.iter().rfind(|event| event.event == kind).map(|event| Time(event.at));
        let stopped_at = time_of(EventKind::Stopped);
        let Some(last) = events.first() else { return Ok(None) };
        let machine = self.backend.machines().await?.into_iter().find(|machine| machine.name == last.host);
        Ok(Some(Task {
            group: last.name.as_ref().map(|name| format!("{}:{name}", group_prefix(last.kind))),
            started_at: time_of(EventKind::Started),
            stopping_at: time_of(EventKind::Stopping),
            stopped_at,
            stopped_reason: stopped_at.map(|_| last.message.clone()),
            ..self.bare_task(run, machine)
        }))
    }
}
