//! What a worker knows of a run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ContainerStatus, Health, RunId, StopReason, Waiting};
use crate::base::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunReport {
    pub run: RunId,
    pub stage: Stage,
    /// A container may be running and cannot be seen, so `stage` is only what was last known.
    pub status_unknown: bool,
    pub ready: bool,
    /// It is a CSI driver that is ready, and says that its plugin has a controller.
    pub has_controller: bool,
    /// The worst among the essential containers that have a health check.
    pub health: Option<Health>,
    /// What the failing health check said.
    pub health_error: Option<String>,
    pub waiting: Option<Waiting>,
    pub stop_reason: Option<StopReason>,
    /// The code of the first essential container to exit by itself.
    pub exit_code: Option<i32>,
    /// When its first container may have started.
    pub started_at: Option<Timestamp>,
    /// When it was decided that it ends.
    pub stopping_at: Option<Timestamp>,
    /// When its last exit became known. In a drain, that can be before the runtime has freed what it held.
    pub stopped_at: Option<Timestamp>,
    pub ending: Option<Ending>,
    /// It has ended, and something that it had of the host could not be given back.
    pub has_unreleased_sandbox: bool,
    pub containers: Vec<ContainerStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Pending,
    /// Its images are on the host.
    Prepared,
    Starting,
    Running,
    Stopping,
    /// The exit of every container is confirmed, so whatever the run held is free.
    Stopped,
    /// Nothing is left of it in the runtime.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Timestamp,
    /// How long it served, which tells a crash loop from a rare crash.
    #[serde(with = "humantime_serde")]
    pub ready_for: Duration,
}
