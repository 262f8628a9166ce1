//! The states of tasks and containers in ECS's words.

use crate::model::{ContainerStatus, Health, Kind, State, StopCode, StopReason, TaskStatus};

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

pub fn stop_code(reason: &StopReason, kind: Kind) -> &'static str {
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
