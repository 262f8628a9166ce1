//! What a task actor reports to the engine about a run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ContainerStatus, Health, ReasonText, RunId, StopReason, Waiting};
use crate::base::clock::{Moment, Timestamp};
use crate::base::keyed_hash::KeyedHashes;
use crate::spec::{Image, PinnedImage, SecretRef};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunReport {
    pub run: RunId,
    pub stage: Stage,
    /// Docker cannot be asked about a container that may be running, so `stage` is only what was last known.
    pub status_unknown: bool,
    pub ready: bool,
    /// The time of the engine's last request for an inspection that has been carried out.
    pub inspected_at: Option<Moment>,
    /// The run is a CSI driver that is ready, and it says that its plugin has a controller.
    pub has_controller: bool,
    /// The worst health among the essential containers that have a health check.
    pub health: Option<Health>,
    /// Which container is unhealthy, and what its health check printed.
    pub health_error: Option<ReasonText>,
    pub waiting: Option<Waiting>,
    pub stop_reason: Option<StopReason>,
    /// The code of the first essential container to exit by itself.
    pub exit_code: Option<i32>,
    /// The earliest that the run's first container may have started.
    pub started_at: Option<Timestamp>,
    /// When it was decided that the run ends.
    pub stopping_at: Option<Timestamp>,
    /// When the run's last exit became known. In a drain, that can be before the runtime has freed what it held.
    pub stopped_at: Option<Timestamp>,
    pub ending: Option<Ending>,
    /// The run has ended, and its cgroup or its network attachment could not be released.
    pub has_unreleased_sandbox: bool,
    /// The hashes of the secrets that the containers have, or that have been read for them. No API shows these.
    pub secrets: KeyedHashes<SecretRef>,
    pub containers: Vec<ContainerStatus>,
    /// What the run has found its images to be, for those that its assignment does not pin.
    pub unpinned_images: Vec<(Image, PinnedImage)>,
    /// An image could not be pulled, and the one on the host is used. This says which and why.
    pub pull_failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Pending,
    /// The images are on the host, and the secrets have been read.
    Prepared,
    Starting,
    Running,
    Stopping,
    /// The exit of every container is confirmed, so whatever the run held is free.
    Stopped,
    /// Nothing is left of the run in Docker.
    Removed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub at: Timestamp,
    /// How long the run was ready, which tells a crash loop from a rare crash.
    #[serde(with = "humantime_serde")]
    pub ready_for: Duration,
}
