//! What the engine wants of a run.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{RunId, StopReason};
use crate::spec::{Name, Ready, Restart, TaskDefinition};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub run: RunId,
    pub kind: Kind,
    /// The daemon's or service's name, or a one-off task's family.
    pub name: Name,
    pub task: Arc<TaskDefinition>,
    pub readiness: Readiness,
    /// A one-off has none.
    pub origin: Option<Origin>,
    pub want: Want,
}

impl Order {
    pub fn without_private_values(&self) -> Order {
        let mut order = self.clone();
        Arc::make_mut(&mut order.task).take_private_values();
        order
    }
}

/// The daemon or service behind a run, as it was when the run was issued. A lost store is rebuilt from this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub stack: Name,
    pub replica: u32,
    pub needs: Vec<Name>,
    pub required: bool,
    pub restart: Restart,
    pub ready: Ready,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Daemon,
    Service,
    /// A one-off.
    Task,
}

/// What makes a run ready, once all its containers have started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Readiness {
    Running,
    /// The health checks of its essential containers pass.
    Healthy,
    /// Its mapped TCP ports accept a connection.
    Listening,
}

/// How far a run may go. It only moves down this list, except that a reboot sends an unstarted run back to the top.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Want {
    /// Do nothing yet.
    Wait,
    /// Fetch the images.
    Prepare,
    Run,
    /// Stop the containers in reverse order, each with its grace.
    Stop(StopReason),
    /// Stop them in the same order, without grace.
    Kill(StopReason),
    /// It has ended: remove what is left of it.
    Remove,
}

impl Want {
    /// Whether the run is to end, or has.
    pub fn is_leaving(&self) -> bool {
        matches!(self, Want::Stop(_) | Want::Kill(_) | Want::Remove)
    }
}
