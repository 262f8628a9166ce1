//! The answers to the engine's queries, beyond its published status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Assignment, EcsTaskMetadata, Event, HostId, ReleaseNumber, RolloutOutcome, RuntimeId, TaskId, TaskStatus,
    VolumeStatus, WorkloadStatus,
};
use crate::base::clock::Timestamp;
use crate::spec::{Name, TaskDefinition, Workload};

#[derive(Clone, Debug)]
pub struct Explanation {
    /// The subject, and each thing that it waits for in turn, down to the root cause.
    pub chain: Vec<String>,
    pub message: String,
    /// The end of the output of the container at the root, if it has a part in it.
    pub last_lines: Vec<String>,
    /// That container, whose lines are for the API to read.
    pub suspect_container: Option<RuntimeId>,
    /// The daemons, services and jobs that the chain passes through.
    pub workloads: Vec<Name>,
}

/// The graph of what the daemons, services and jobs wait for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Needs {
    /// What each one needs directly: what it names, the required daemons, and the drivers of its volumes.
    pub needs: BTreeMap<Name, BTreeSet<Name>>,
    /// For each thing that `why` explains, the workloads along its chain. The last is the root cause.
    pub chains: Vec<Vec<Name>>,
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
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub task: TaskId,
    pub container: Name,
    pub at: Timestamp,
    pub output: String,
}

/// A run with its assignment.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunView {
    pub host: HostId,
    pub status: TaskStatus,
    pub assignment: Assignment,
    pub ecs_metadata: Option<Arc<EcsTaskMetadata>>,
    /// The run is of the definition that is in force for its workload.
    pub is_current: bool,
    /// The run serves, and has done so for its `rollout.settle`.
    pub is_settled: bool,
    pub protected_until: Option<Timestamp>,
    /// The [`Workload::ecs`] of the run's workload.
    pub workload_ecs: Option<Arc<serde_json::Value>>,
    /// The annotation of the run's workload.
    pub workload_annotation: Option<Arc<serde_json::Value>>,
}

/// A daemon, a service or a job, with its definition.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkloadView {
    pub status: WorkloadStatus,
    pub spec: Workload,
    /// The rollouts that the kept releases have brought, oldest first.
    pub rollouts: Vec<RolloutView>,
    pub is_stopped: bool,
    pub annotation: Option<Arc<serde_json::Value>>,
    /// The runs that have not ended.
    pub runs: Vec<RunView>,
}

/// One version of a workload's tasks, and how its rollout has fared.
#[derive(Clone, Serialize, Deserialize)]
pub struct RolloutView {
    /// The release that brought it.
    pub release: ReleaseNumber,
    pub at: Timestamp,
    /// The definition as the last release with these tasks had it.
    pub spec: Workload,
    /// This is absent while the rollout is under way, and if another has taken its place meanwhile.
    pub outcome: Option<RolloutOutcome>,
}

/// A task definition that is in a release or that a run has, with where it comes from.
pub struct DefinitionView {
    /// The name of its workload, or else the id of its one-off.
    pub owner: String,
    pub revision: u32,
    pub at: Timestamp,
    pub task: Arc<TaskDefinition>,
    /// Its workload starts new tasks from it.
    pub is_in_force: bool,
}
