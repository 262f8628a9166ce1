//! The status that the engine publishes. It is the JSON of `ps` and `status`, so add fields and change none.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{
    CapabilityStatus, GpuId, HostId, Kind, ReleaseNumber, RuntimeId, ScheduleStatus, StopReason, TaskId, VolumeStatus,
    Waiting,
};
use crate::base::clock::Timestamp;
use crate::spec::{Cpu, Image, Limit, Memory, Name, Protocol, Resources};

/// The whole host at one instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub host: HostStatus,
    /// The daemons, services, jobs and one-offs, in that order. Successive snapshots share the rows that have not
    /// changed.
    pub tasks: Vec<Arc<TaskStatus>>,
}

impl Snapshot {
    pub fn task(&self, id: &TaskId) -> Option<&TaskStatus> {
        self.tasks.iter().find(|task| task.id == *id).map(Arc::as_ref)
    }

    pub fn workload(&self, name: &Name) -> Option<&WorkloadStatus> {
        self.host.all_workloads().find(|workload| workload.name == *name)
    }

    pub fn volume(&self, name: &Name) -> Option<&VolumeStatus> {
        self.host.volumes.iter().find(|volume| volume.name == *name)
    }

    /// A snapshot of one task alone, without the workloads and the volumes.
    pub fn about(&self, task: &TaskId) -> Snapshot {
        let host = HostStatus {
            workloads: Vec::new(),
            volumes: Vec::new(),
            system: SystemStatus::default(),
            ..self.host.clone()
        };
        Snapshot { host, tasks: self.tasks.iter().filter(|each| each.id == *task).cloned().collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostStatus {
    pub host_id: HostId,
    pub version: String,
    /// Why Docker cannot be reached, if it cannot.
    pub docker_error: Option<String>,
    /// What is wrong with the store, if anything.
    pub store_error: Option<String>,
    /// False while a stop or a drain is known only to the running agent.
    pub durable: bool,
    pub capacity: Capacity,
    pub reserved: Resources,
    pub capabilities: Vec<CapabilityStatus>,
    /// The fields of a definition that this host's kernel cannot apply.
    #[serde(default)]
    pub ignored_limits: Vec<Limit>,
    pub stacks_dir: Option<String>,
    pub drain: Option<DrainStatus>,
    pub workloads: Vec<WorkloadStatus>,
    pub volumes: Vec<VolumeStatus>,
    #[serde(default, skip_serializing_if = "SystemStatus::is_empty")]
    pub system: SystemStatus,
}

impl HostStatus {
    /// The workloads on record, including the system daemons.
    pub fn all_workloads(&self) -> impl Iterator<Item = &WorkloadStatus> {
        self.workloads.iter().chain(&self.system.workloads)
    }
}

/// Longshore's own daemons, which are in no other list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SystemStatus {
    pub workloads: Vec<WorkloadStatus>,
    pub tasks: Vec<TaskStatus>,
}

impl SystemStatus {
    pub fn is_empty(&self) -> bool {
        self.workloads.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub cpu: Cpu,
    pub memory: Memory,
    pub gpus: u32,
}

/// A daemon, a service or a job, as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    #[serde(flatten, with = "super::workload_name")]
    #[schemars(with = "super::workload_name::Fields")]
    pub name: Name,
    pub kind: Kind,
    pub stack: Name,
    /// The release that brought the definition in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseNumber>,
    pub state: WorkloadState,
    pub count: u32,
    /// How many tasks run the present definition and are ready.
    pub ready: u32,
    /// How many tasks are ready, whichever definition they run.
    pub serving: u32,
    /// A task that is ready has yet to stay so for its `rollout.settle`.
    pub settling: bool,
    /// Rises whenever a request replaces the task definition.
    pub definition: u32,
    /// The host ports that Docker picks are on every address, since the workload was stored without `ports.address`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_ports: bool,
    /// The longest present streak of failures among its replicas.
    pub failures: u32,
    pub last_failure: Option<StopReason>,
    /// Why a task is unhealthy that has yet to be healthy, and is given more time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unhealthy: Option<String>,
    /// Tasks that name no daemon wait for this one.
    pub required: bool,
    /// A changed definition is not stable yet.
    pub rolling_out: bool,
    /// What was last applied has failed, and the definition before it is in force again.
    pub rollback: Option<Rollback>,
    /// The workload is a job that runs on this schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleStatus>,
    /// The workload is a service that has `ports`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress: Option<IngressStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IngressStatus {
    /// Rises with each change to the service, which includes one to its ports or routes.
    pub revision: u32,
    pub problem: Option<PortProblem>,
}

/// Why the proxy does not listen on all of a service's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortProblem {
    pub message: String,
    /// The problem will not end by itself.
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rollback {
    pub at: Timestamp,
    pub reason: String,
    /// What the tasks use that is no part of a release, and so has not been brought back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub live: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WorkloadState {
    /// The workload runs exactly as it was applied. A scheduled job has a run under way.
    Ready,
    /// The workload starts on demand, and nothing has needed it yet. A scheduled job waits for its next due time.
    Idle,
    /// The workload is starting, scaling or rolling out.
    Converging,
    Stopping,
    /// `stop` or a drain has stopped the workload.
    Stopped,
    /// The last run exited with 0, and the restart policy wants no other.
    Finished,
    /// The last run failed, and the restart policy has given up.
    Failed,
    Removing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    pub state: DrainState,
    pub cause: DrainCause,
    pub deadline: Timestamp,
    pub keep_daemons: bool,
    /// The tasks that were still there at the deadline, and so were killed.
    pub killed: Vec<String>,
    /// What has yet to stop.
    pub remaining: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DrainState {
    Draining,
    Drained,
    /// What remains has had all its time and more. The drain goes on if it ever exits.
    Stuck,
}

/// Who began a drain, which decides who may end it. A later cause in this list outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DrainCause {
    /// Ctrl-C in `up`. It ends when the agent is next started.
    Interrupt,
    /// The host is shutting down. It ends at the next boot.
    Shutdown,
    /// The `drain` command. Only `resume` ends it.
    Operator,
}

/// One task or daemon: a row of `ps`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskStatus {
    pub id: TaskId,
    #[serde(flatten, with = "super::workload_name")]
    #[schemars(with = "super::workload_name::Fields")]
    pub name: Name,
    pub kind: Kind,
    /// A one-off has a stack only if it was run with `--stack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Name>,
    /// The release that brought the task's definition. A one-off has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseNumber>,
    /// Counts a daemon's starts. For any other it is 1.
    pub attempt: u32,
    pub state: State,
    pub ready: bool,
    pub health: Option<Health>,
    pub restarts: u32,
    pub waiting: Option<Waiting>,
    pub stop_reason: Option<StopReason>,
    /// The code of the first essential container to exit by itself.
    pub exit_code: Option<i32>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub stopping_at: Option<Timestamp>,
    pub stopped_at: Option<Timestamp>,
    /// The name of the host, in an answer about a fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// The GPUs that the task holds.
    pub gpus: Vec<GpuId>,
    pub containers: Vec<ContainerStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Pending,
    Starting,
    Running,
    Stopping,
    Stopped,
    /// Docker cannot be asked just now, so the task counts as neither dead nor healthy.
    Unknown,
}

/// The outcome of a health check. The variants sort from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Healthy,
    /// The check has not passed yet, or its result cannot be seen.
    Unknown,
    Unhealthy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Name,
    pub image: Image,
    /// Docker's id of the image, once that is known. The built-in image shows none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<Arc<str>>,
    pub runtime_id: Option<RuntimeId>,
    pub state: State,
    pub exit_code: Option<i32>,
    pub ports: Vec<PortBinding>,
    /// The container's address while it runs, unless it shares the host's network or has none.
    pub address: Option<IpAddr>,
    /// How often its `restartPolicy` has started it again.
    #[serde(default)]
    pub restarts: u32,
    pub health: Option<Health>,
    /// Its image has a `HEALTHCHECK` and its definition has none. As in ECS, only a definition's counts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_image_check: bool,
    /// It runs with anonymous volumes, which its replacement will get.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_anonymous_volumes: bool,
    /// Whether the kernel killed it for passing its memory limit.
    pub oom_killed: bool,
    pub reason: Option<ContainerNote>,
    /// It will be started once the client that ran the task has attached to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_client: bool,
}

/// Why a container never started, or what its exit code does not say. In JSON it is its text, which follows "it".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum ContainerNote {
    #[serde(rename = "did not stop in time and was killed")]
    #[strum(to_string = "did not stop in time and was killed")]
    KilledAfterGrace,
    /// Any note that no code acts on.
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PortBinding {
    pub container_port: u16,
    pub host_address: IpAddr,
    pub host_port: u16,
    pub protocol: Protocol,
}

impl PortBinding {
    pub const EVERY_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
}
