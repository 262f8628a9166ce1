//! The answers to the engine's queries, beyond its published status.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Assignment, EcsTaskMetadata, Event, RuntimeId, TaskId, TaskStatus, VolumeStatus, WorkloadStatus};
use crate::base::clock::Timestamp;
use crate::spec::{Name, Workload};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// The subject, and each thing that it waits for in turn, down to the root cause.
    pub chain: Vec<String>,
    pub message: String,
    /// The end of the output of the container at the root, if it has a part in it.
    pub last_lines: Vec<String>,
    /// That container, whose lines are for the API to read.
    pub suspect_container: Option<RuntimeId>,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub workloads: Vec<WorkloadStatus>,
    /// Every run that is on record, oldest first.
    pub tasks: Vec<TaskStatus>,
    pub volumes: Vec<VolumeStatus>,
    pub why: Vec<Explanation>,
    pub health_checks: Vec<CheckResult>,
    pub events: Vec<Event>,
    /// The running containers that have a health check, for the API to inspect.
    pub checked: Vec<(Assignment, usize)>,
}

/// The latest run of a container's health check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub task: TaskId,
    pub container: Name,
    pub at: Timestamp,
    pub output: String,
}

/// A run with its assignment.
pub struct RunView {
    pub status: TaskStatus,
    pub assignment: Assignment,
    pub ecs_metadata: Option<Arc<EcsTaskMetadata>>,
    /// The run is of the definition that is in force for its workload.
    pub is_current: bool,
}

/// A daemon, a service or a job, with its definition.
pub struct WorkloadView {
    pub status: WorkloadStatus,
    pub spec: Workload,
    /// What a rollout under way may go back to.
    pub last_stable: Option<Workload>,
    pub revision: u32,
    pub is_stopped: bool,
    pub annotation: Option<Arc<serde_json::Value>>,
    /// The runs that have not ended.
    pub runs: Vec<RunView>,
}
