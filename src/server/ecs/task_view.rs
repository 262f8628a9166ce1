//! A run as ECS describes a task.

use serde_json::{Value, json};

use super::{Ecs, epoch};
use crate::model::{
    ContainerStatus, EventKind, Health, Kind, RunId, RunView, State, StopCode, StopReason, Subject, TaskStatus,
};
use crate::spec::ContainerDefinition;

pub const LAUNCH_TYPE: &str = "EC2";

/// ECS has no word for what cannot be seen, so that stays as it was last known.
pub fn last_status(task: &TaskStatus) -> &'static str {
    match task.state {
        State::Stopped => "STOPPED",
        _ if task.stop_reason.is_some() => "STOPPING",
        State::Stopping => "STOPPING",
        State::Running => "RUNNING",
        State::Unknown if task.started_at.is_some() => "RUNNING",
        State::Pending | State::Starting | State::Unknown => "PENDING",
    }
}

pub fn desired_status(task: &TaskStatus) -> &'static str {
    if task.stop_reason.is_some() { "STOPPED" } else { "RUNNING" }
}

pub fn container_status(container: &ContainerStatus) -> &'static str {
    match container.state {
        State::Pending | State::Starting => "PENDING",
        State::Running | State::Stopping | State::Unknown => "RUNNING",
        State::Stopped => "STOPPED",
    }
}

pub fn health_status(health: Option<Health>) -> String {
    health.unwrap_or(Health::Unknown).to_string().to_uppercase()
}

pub fn started_by(run: &RunView) -> Option<String> {
    match run.assignment.kind {
        Kind::Daemon | Kind::Service => Some(format!("ecs-svc/{}", run.assignment.name)),
        Kind::Job | Kind::Task => run.ecs_metadata.as_ref()?.started_by.clone(),
    }
}

fn group(kind: Subject) -> &'static str {
    match kind {
        Subject::Daemon | Subject::Service => "service",
        Subject::Job => "job",
        _ => "family",
    }
}

fn stop_code(reason: &StopReason, kind: Kind) -> &'static str {
    use StopCode::*;
    match reason.code {
        Exited | OutOfMemory | Vanished | NamespaceLost => "EssentialContainerExited",
        SecretFailed | NetworkFailed | PullFailed | StartFailed | DependencyFailed | StartTimeout | VolumeFailed => {
            "TaskFailedToStart"
        }
        Requested | MaxRuntime => "UserInitiated",
        Rebooted => "TerminationNotice",
        Drained if kind == Kind::Task => "UserInitiated",
        Unhealthy | Replaced | ScaledDown | Drained => "ServiceSchedulerInitiated",
    }
}

impl Ecs {
    pub(super) fn task(&self, run: &RunView) -> Value {
        let (RunView { status, assignment, ecs_metadata, .. }, task) = (run, &run.assignment.task);
        let own_group = ecs_metadata.as_ref().and_then(|it| it.group.clone());
        let containers = status.containers.iter().zip(&task.containers);
        let has_started = status.state != State::Starting && status.state != State::Pending;
        json!({
            "taskArn": self.cluster.task(&assignment.run),
            "taskDefinitionArn": self.cluster.definition(&task.family, task.revision),
            "clusterArn": self.cluster.arn(),
            "containerInstanceArn": self.instance_arn(),
            "lastStatus": last_status(status),
            "desiredStatus": desired_status(status),
            "healthStatus": health_status(status.health),
            "group": own_group.unwrap_or_else(|| format!("{}:{}", group(assignment.kind.into()), assignment.name)),
            "startedBy": started_by(run),
            "launchType": LAUNCH_TYPE,
            "cpu": task.cpu.map(|cpu| cpu.0.to_string()),
            "memory": task.memory.map(|memory| memory.0.to_string()),
            "overrides": ecs_metadata.as_ref().map_or(&json!({}), |it| &it.overrides),
            "tags": ecs_metadata.as_ref().map_or(&[][..], |it| &it.tags),
            "version": 1 + [status.started_at, status.stopping_at, status.stopped_at].iter().flatten().count(),
            "createdAt": epoch(status.created_at),
            "startedAt": status.started_at.filter(|_| has_started).map(epoch),
            "stoppingAt": status.stopping_at.map(epoch),
            "stoppedAt": status.stopped_at.map(epoch),
            "stopCode": status.stop_reason.as_ref().map(|reason| stop_code(reason, assignment.kind)),
            "stoppedReason": status.stop_reason.as_ref().map(|reason| &reason.message),
            "attachments": [],
            "containers": containers.map(|(it, definition)| self.container(&assignment.run, it, definition)).collect::<Vec<_>>(),
        })
    }

    fn container(&self, run: &RunId, status: &ContainerStatus, definition: &ContainerDefinition) -> Value {
        let bindings = status.ports.iter().map(|port| {
            json!({"bindIP": port.host_address, "containerPort": port.container_port, "hostPort": port.host_port, "protocol": port.protocol})
        });
        let out_of_memory = status.oom_killed.then_some("OutOfMemoryError: Container killed due to memory usage");
        json!({
            "containerArn": self.cluster.container(run, &status.name),
            "taskArn": self.cluster.task(run),
            "name": status.name,
            "image": status.image,
            "imageDigest": status.image.as_str().split_once('@').map(|(_, digest)| digest),
            "runtimeId": status.runtime_id,
            "lastStatus": container_status(status),
            "exitCode": status.exit_code,
            "reason": out_of_memory.or(status.reason.as_deref()),
            "healthStatus": health_status(status.health),
            "networkBindings": bindings.collect::<Vec<_>>(),
            "networkInterfaces": Vec::from_iter(status.address.map(|address| json!({"privateIpv4Address": address}))),
            "cpu": definition.cpu.unwrap_or_default().0.to_string(),
            "memory": definition.memory.map(|memory| memory.0.to_string()),
            "memoryReservation": definition.memory_reservation.map(|memory| memory.0.to_string()),
        })
    }

    /// What the history has of one that is no longer on record. A waiter would poll for a missing one for ten minutes.
    pub(super) async fn forgotten_task(&self, run: &RunId) -> Option<Value> {
        let history = self.engine.history().await;
        let history = history.borrow();
        let mut own =
            history.events.iter().filter(|it| it.task.as_ref() == Some(&run.task) && it.attempt == Some(run.attempt));
        let at = |what| own.clone().find(|event| event.event == what).map(|event| epoch(event.at));
        let (started_at, stopping_at, stopped_at) =
            (at(EventKind::Started), at(EventKind::Stopping), at(EventKind::Stopped));
        let last = own.next_back()?;
        Some(json!({
            "taskArn": self.cluster.task(run),
            "clusterArn": self.cluster.arn(),
            "containerInstanceArn": self.instance_arn(),
            "lastStatus": "STOPPED",
            "desiredStatus": "STOPPED",
            "group": last.name.as_ref().map(|name| format!("{}:{name}", group(last.kind))),
            "startedAt": started_at,
            "stoppingAt": stopping_at,
            "stoppedAt": stopped_at,
            "stoppedReason": stopped_at.map(|_| &last.message),
            "containers": [],
        }))
    }
}
