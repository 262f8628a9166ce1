//! Describes a run in the JSON of an ECS task.

use serde_json::{Value, json};

use super::{Ecs, epoch_seconds};
use crate::model::{
    ContainerStatus, EventKind, Health, Kind, RunId, RunView, State, StopCode, StopReason, Subject, TaskStatus,
};
use crate::spec::ContainerDefinition;

pub const LAUNCH_TYPE: &str = "EC2";

/// The task's `lastStatus`. ECS has no status for a task whose state is unknown, so such a task keeps its last one.
pub fn last_status(task: &TaskStatus) -> &'static str {
    if task.state != State::Stopped && task.stop_reason.is_some() {
        return "STOPPING";
    }
    match task.state {
        State::Stopped => "STOPPED",
        State::Stopping => "STOPPING",
        State::Running => "RUNNING",
        State::Unknown if task.started_at.is_some() => "RUNNING",
        State::Pending | State::Starting | State::Unknown => "PENDING",
    }
}

/// The task's `desiredStatus`.
pub fn desired_status(task: &TaskStatus) -> &'static str {
    if task.stop_reason.is_some() { "STOPPED" } else { "RUNNING" }
}

/// The container's `lastStatus`.
pub fn container_status(container: &ContainerStatus) -> &'static str {
    match container.state {
        State::Pending | State::Starting => "PENDING",
        State::Running | State::Stopping | State::Unknown => "RUNNING",
        State::Stopped => "STOPPED",
    }
}

/// The `healthStatus` of a task or a container.
pub fn health_status(health: Option<Health>) -> String {
    health.unwrap_or(Health::Unknown).to_string().to_uppercase()
}

/// The task's `startedBy`, which names its service or is what the client of `RunTask` gave.
pub fn started_by(run: &RunView) -> Option<String> {
    match run.assignment.kind {
        Kind::Daemon | Kind::Service => Some(format!("ecs-svc/{}", run.assignment.name)),
        Kind::Job | Kind::Task => run.ecs_metadata.as_ref()?.started_by.clone(),
    }
}

/// The part before the colon in a task's default `group`.
fn group_prefix(kind: Subject) -> &'static str {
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
    pub(super) fn task_response(&self, run: &RunView) -> Value {
        let RunView { status, assignment, ecs_metadata, .. } = run;
        let task = &assignment.task;
        let group = match ecs_metadata.as_ref().and_then(|metadata| metadata.group.clone()) {
            Some(group) => group,
            None => format!("{}:{}", group_prefix(assignment.kind.into()), assignment.name),
        };
        let containers: Vec<_> = status
            .containers
            .iter()
            .zip(&task.containers)
            .map(|(container, definition)| self.container_response(&assignment.run, container, definition))
            .collect();
        let started_at =
            if matches!(status.state, State::Pending | State::Starting) { None } else { status.started_at };
        json!({
            "taskArn": self.cluster.task(&assignment.run),
            "taskDefinitionArn": self.cluster.definition(&task.family, task.revision),
            "clusterArn": self.cluster.arn(),
            "containerInstanceArn": self.instance_arn(),
            "lastStatus": last_status(status),
            "desiredStatus": desired_status(status),
            "healthStatus": health_status(status.health),
            "group": group,
            "startedBy": started_by(run),
            "launchType": LAUNCH_TYPE,
            "cpu": task.cpu.map(|cpu| cpu.0.to_string()),
            "memory": task.memory.map(|memory| memory.0.to_string()),
            "overrides": ecs_metadata.as_ref().map_or(&json!({}), |metadata| &metadata.overrides),
            "tags": ecs_metadata.as_ref().map_or(&[][..], |metadata| &metadata.tags),
            "version": 1 + [status.started_at, status.stopping_at, status.stopped_at].iter().flatten().count(),
            "createdAt": epoch_seconds(status.created_at),
            "startedAt": started_at.map(epoch_seconds),
            "stoppingAt": status.stopping_at.map(epoch_seconds),
            "stoppedAt": status.stopped_at.map(epoch_seconds),
            "stopCode": status.stop_reason.as_ref().map(|reason| stop_code(reason, assignment.kind)),
            "stoppedReason": status.stop_reason.as_ref().map(|reason| &reason.message),
            "attachments": [],
            "containers": containers,
        })
    }

    fn container_response(&self, run: &RunId, status: &ContainerStatus, definition: &ContainerDefinition) -> Value {
        let bindings = status.ports.iter().map(|port| {
            json!({
                "bindIP": port.host_address,
                "containerPort": port.container_port,
                "hostPort": port.host_port,
                "protocol": port.protocol,
            })
        });
        let reason = if status.oom_killed {
            Some("OutOfMemoryError: Container killed due to memory usage".to_owned())
        } else {
            status.reason.as_ref().map(ToString::to_string)
        };
        json!({
            "containerArn": self.cluster.container(run, &status.name),
            "taskArn": self.cluster.task(run),
            "name": status.name,
            "image": status.image,
            "imageDigest": status.image.as_str().split_once('@').map(|(_, digest)| digest),
            "runtimeId": status.runtime_id,
            "lastStatus": container_status(status),
            "exitCode": status.exit_code,
            "reason": reason,
            "healthStatus": health_status(status.health),
            "networkBindings": bindings.collect::<Vec<_>>(),
            "networkInterfaces": Vec::from_iter(status.address.map(|address| json!({"privateIpv4Address": address}))),
            "cpu": definition.cpu.unwrap_or_default().0.to_string(),
            "memory": definition.memory.map(|memory| memory.0.to_string()),
            "memoryReservation": definition.memory_reservation.map(|memory| memory.0.to_string()),
        })
    }

    /// Describes a run whose record has been removed, from its events. If the run were reported as missing, the waiter
    /// `tasks-stopped` would poll for it for ten minutes.
    pub(super) async fn removed_task_response(&self, run: &RunId) -> Option<Value> {
        let history = self.engine.history().await;
        let history = history.borrow();
        let events: Vec<_> = history
            .events
            .iter()
            .filter(|event| event.task.as_ref() == Some(&run.task) && event.attempt == Some(run.attempt))
            .collect();
        let time_of = |kind| events.iter().find(|event| event.event == kind).map(|event| epoch_seconds(event.at));
        let stopped_at = time_of(EventKind::Stopped);
        let last = events.last()?;
        Some(json!({
            "taskArn": self.cluster.task(run),
            "clusterArn": self.cluster.arn(),
            "containerInstanceArn": self.instance_arn(),
            "lastStatus": "STOPPED",
            "desiredStatus": "STOPPED",
            "group": last.name.as_ref().map(|name| format!("{}:{name}", group_prefix(last.kind))),
            "startedAt": time_of(EventKind::Started),
            "stoppingAt": time_of(EventKind::Stopping),
            "stoppedAt": stopped_at,
            "stoppedReason": stopped_at.map(|_| &last.message),
            "containers": [],
        }))
    }
}
