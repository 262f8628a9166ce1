//! Why something waits and why it stopped: a code for programs and a sentence for people.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ReasonText;
use crate::base::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    pub code: WaitCode,
    pub message: String,
    /// When the wait ends at the latest, if that is known.
    pub until: Option<Timestamp>,
    /// How far a pull has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Transfer>,
}

/// How far a pull has come, in bytes. The total grows as Docker begins each layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transfer {
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WaitCode {
    /// The delay before a restart.
    Backoff,
    Secret,
    Image,
    /// A daemon that the run needs is not ready.
    Daemon,
    /// A service that the run needs is not ready.
    Service,
    /// A job that the run needs has not succeeded.
    Job,
    /// The host has too little CPU or memory, or too few GPUs.
    Room,
    Port,
    /// An interface that the run claims is held by another, or has not appeared.
    Interface,
    /// A CNI plugin is at work.
    Network,
    /// The host no longer has a capability that the run needs.
    Capability,
    /// A CSI volume is not published yet, or is held by another task.
    Volume,
    /// A CSI driver has not answered its probe.
    Probe,
    /// The run that this one replaces has not exited.
    Predecessor,
    /// A `dependsOn` condition is not met yet.
    Dependency,
    Health,
    Listening,
    LogDriver,
    /// `run` has not attached to a container.
    Client,
    /// A container has been told to stop and has not exited.
    Exit,
    /// A daemon or a service is to stop, and something still depends on it.
    Users,
    Docker,
    Store,
    /// One of Longshore's own daemons is not ready, or the task has not passed the proxy's check.
    Ingress,
    /// A task is to stop, and still has requests to finish.
    Requests,
    /// A task is to stop, and is protected from scale-in.
    Protection,
    /// The host has booted, and has yet to hear from its fleet's leader.
    Fleet,
    /// A route has no certificate yet.
    Certificate,
}

impl WaitCode {
    pub fn because(self, message: impl Into<String>) -> Waiting {
        Waiting { code: self, message: message.into(), until: None, progress: None }
    }
}

impl Waiting {
    pub fn until(self, deadline: impl Into<Option<Timestamp>>) -> Waiting {
        Waiting { until: deadline.into(), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StopReason {
    pub code: StopCode,
    pub message: ReasonText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum StopCode {
    /// An essential container exited by itself.
    Exited,
    OutOfMemory,
    /// An essential container no longer exists, and the agent has no record of removing it.
    Vanished,
    /// The pause container has died, and with it the namespaces that the others shared.
    NamespaceLost,
    /// The run has reached its `maxRuntime`.
    MaxRuntime,
    SecretFailed,
    /// A CNI plugin failed, or an interface did not appear.
    NetworkFailed,
    PullFailed,
    StartFailed,
    /// A `dependsOn` condition can never be met.
    DependencyFailed,
    StartTimeout,
    Unhealthy,
    /// A CSI volume was refused, or its mount was lost.
    VolumeFailed,
    Rebooted,
    /// The user has run `stop`, `remove` or `restart`.
    Requested,
    Replaced,
    ScaledDown,
    Drained,
}

impl StopCode {
    pub fn because(self, message: impl Into<ReasonText>) -> StopReason {
        StopReason { code: self, message: message.into() }
    }

    /// Whether the run ended without being asked to, so that its restart policy decides what follows.
    pub fn is_failure(self) -> bool {
        use StopCode::*;
        match self {
            Exited | OutOfMemory | Vanished | PullFailed | StartFailed | DependencyFailed | StartTimeout
            | Unhealthy | VolumeFailed | NamespaceLost | MaxRuntime | SecretFailed | NetworkFailed => true,
            Rebooted | Requested | Replaced | ScaledDown | Drained => false,
        }
    }
}
