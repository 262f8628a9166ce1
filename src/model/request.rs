//! The commands that the engine takes, and its answers. [`super::api_v1`] converts the API's requests into these.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DrainCause, Kind, ReleaseNumber, RunId, RuntimeId, SentFiles, TaskId};
use crate::spec::{Bindings, CsiVolume, Difference, Name, Pins, Problem, Problems, Stack, TaskDefinition, Workload};

/// Makes the host run what some stacks describe.
#[derive(Clone, Debug, Default)]
pub struct Apply {
    pub stacks: Vec<Stack>,
    /// Removes what these stacks once had and have no longer.
    pub prune: bool,
    /// Says what would change, and changes nothing.
    pub dry_run: bool,
    /// Shows the values of environments and options in the diffs.
    pub show_values: bool,
    /// Asks the registries for the images first.
    pub pull: bool,
    /// The files that a client on another machine has sent.
    pub files: SentFiles,
    pub source: ApplySource,
    /// The user who asks, for the history.
    pub by: Option<String>,
}

/// Rolls out an earlier release of a stack as a new one.
#[derive(Clone, Debug)]
pub struct RollBack {
    pub stack: Name,
    /// The default is the last release before the latest that has succeeded.
    pub to: Option<ReleaseNumber>,
    /// Removes what the stack has gained since that release.
    pub prune: bool,
    pub dry_run: bool,
    pub show_values: bool,
    pub by: Option<String>,
}

/// Sets the counts of some services.
#[derive(Clone, Debug, Default)]
pub struct Scale {
    /// Each target with its new count.
    pub counts: Vec<(String, u32)>,
    pub by: Option<String>,
}

/// Where an apply comes from, which decides what it may do.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ApplySource {
    #[default]
    Client,
    /// `up`, which also ends a drain that Ctrl-C began. It does so in the same step, so the old definitions never
    /// start.
    Up,
    /// `reload`. The request has every stack of the stacks directory, so one that came from there and is missing is
    /// gone.
    Reload,
    /// The agent's start, which is like a reload that nobody has asked for. A file that has not changed is skipped, and
    /// in one that has changed, whatever is the same is left as it is.
    Startup,
    /// `rollback`. The request has the one stack as it was in this release, whose pins it gets.
    Rollback(ReleaseNumber),
    /// The fleet's orders, which have all its stacks on this host. Whatever is the same is left as it is.
    Fleet {
        /// The images and the files of each workload. In a rollout, two can have different ones under one name.
        inputs: BTreeMap<Name, (Pins, SentFiles)>,
        /// The workloads that stay as they are, although the request leaves them out.
        keeps: BTreeSet<Name>,
    },
    /// The ECS API, which alone may use the stack name that is reserved for it.
    Ecs {
        /// What the ECS API knows of its one service. It is stored with the service, in the same commit.
        annotation: Option<Arc<serde_json::Value>>,
        /// Also replaces the tasks of a service that has not changed, as `restart` does.
        restarts: bool,
    },
}

impl ApplySource {
    pub fn is_fleet(&self) -> bool {
        matches!(self, ApplySource::Fleet { .. })
    }

    pub fn is_stacks_directory(&self) -> bool {
        matches!(self, ApplySource::Reload | ApplySource::Startup)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ApplyResult {
    pub changes: Vec<Change>,
    /// The notes about the stacks' fields that no earlier apply has shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The release that each changed stack has got.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<Name, ReleaseNumber>,
}

/// What an apply did about one name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    #[serde(flatten, with = "super::workload_name")]
    #[schemars(with = "super::workload_name::Fields")]
    pub name: Name,
    pub kind: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Name>,
    pub change: ChangeKind,
    /// The `definition` in the workload's status after this apply. A higher number means that a later one has replaced
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definition: Option<u32>,
    /// Why the old task must stop before the new one starts, if it must.
    #[serde(default, rename = "stopsFirst", skip_serializing_if = "Option::is_none")]
    pub stops_first: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<Difference>,
    /// The tasks that are to be stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stops: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Change { name, kind, change, .. } = self;
        match change {
            ChangeKind::Left if *kind == Subject::Volume => {
                write!(f, "volume {name} is no longer in its stack; `longshore volume remove` deletes it")
            }
            ChangeKind::Left => write!(f, "{kind} {name} is no longer in its stack; --prune removes it"),
            ChangeKind::Shared => write!(f, "{kind} {name} is shared with the stack that has it already"),
            change => write!(f, "{kind} {name} {change}"),
        }
    }
}

impl ChangeKind {
    pub fn of(self, kind: impl Into<Subject>, name: &Name) -> Change {
        Change {
            name: name.clone(),
            kind: kind.into(),
            stack: None,
            change: self,
            definition: None,
            stops_first: None,
            diff: Vec::new(),
            stops: Vec::new(),
            effect: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Subject {
    Daemon,
    Service,
    Job,
    Task,
    Volume,
    Host,
}

impl Subject {
    pub fn of(workload: &Workload) -> Subject {
        Kind::of(workload).into()
    }
}

impl From<Kind> for Subject {
    fn from(kind: Kind) -> Subject {
        match kind {
            Kind::Daemon => Subject::Daemon,
            Kind::Service => Subject::Service,
            Kind::Job => Subject::Job,
            Kind::Task => Subject::Task,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ChangeKind {
    Created,
    Changed,
    Unchanged,
    /// The workload is unchanged, but had been stopped, or its restart policy had given up.
    Started,
    Pruned,
    /// The workload or volume is no longer in its stack, and was not pruned.
    Left,
    /// Another stack has an identical daemon, which serves both.
    Shared,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunTask {
    pub task: Arc<TaskDefinition>,
    /// The daemons, services and jobs to wait for. To name no daemon is to name every required one.
    pub needs: Vec<Name>,
    pub volumes: Bindings,
    /// The volumes to make for this task alone, by the names that its definition gives them.
    pub own_volumes: BTreeMap<Name, TaskVolume>,
    /// A request with the token of a task that is still on record gives that task, not a second one.
    pub token: Option<String>,
    /// Each start of these containers waits for [`Attached`].
    pub attach: Vec<Name>,
    pub ecs_metadata: Option<Arc<EcsTaskMetadata>>,
    /// Runs this job. The engine then takes the task, its needs and its volumes from its own record of the job.
    pub job: Option<Name>,
    /// The stack whose names the task finds first.
    pub stack: Option<Name>,
}

/// A CSI volume that is made for one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskVolume {
    pub spec: CsiVolume,
    /// The volume is deleted once the task has ended.
    pub is_temporary: bool,
}

/// Changes what the engine stores for the ECS API, and nothing else.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Annotation {
    OfWorkload(Name, Arc<serde_json::Value>),
    OfRun(RunId, Arc<EcsTaskMetadata>),
}

/// A client has attached to a container that awaits it.
#[derive(Clone, Debug)]
pub struct Attached {
    pub task: TaskId,
    pub container: Name,
    /// The container's count of restarts, as in its status, which says which of its starts is meant.
    pub restarts: u32,
}

/// What an ECS client has said about a task. The engine only stores this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EcsTaskMetadata {
    pub started_by: Option<String>,
    pub group: Option<String>,
    pub count: u32,
    pub overrides: serde_json::Value,
    pub tags: Vec<serde_json::Value>,
    /// The launch type, and the other settings that are only echoed.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub launch: serde_json::Value,
}

/// What the host does not have enough of, and never will.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ResourceKind {
    Cpu,
    Memory,
    Port,
    Gpu,
    Capability,
}

#[derive(Clone, Debug)]
pub struct Stop {
    /// Each is a daemon, a service, a task family, a stack or the start of a task id. One commit handles them all.
    pub targets: Vec<String>,
    /// Stops a daemon although something live needs it.
    pub force: bool,
    /// Forgets the targets once they have stopped, and removes their containers.
    pub remove: bool,
}

impl Stop {
    pub fn of(target: impl ToString) -> Stop {
        Stop { targets: vec![target.to_string()], force: false, remove: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Restart {
    pub targets: Vec<String>,
    /// Asks the registries for the images first.
    pub pull: bool,
    pub by: Option<String>,
}

/// What a target stands for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Selection {
    pub workloads: Vec<Name>,
    pub tasks: Vec<TaskId>,
}

#[derive(Clone, Debug)]
pub struct Drain {
    pub cause: DrainCause,
    /// How long from now the tasks are killed. The default is the longest that an orderly stop can take.
    pub deadline: Option<Duration>,
    pub keep_daemons: bool,
}

/// The longest that each step of an orderly drain can take.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DrainPlan {
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub tasks: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub volumes: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub daemons: Duration,
    /// The steps, in the order in which they begin.
    pub steps: Vec<DrainStep>,
}

/// The stop of all the runs that have one name, if each takes all its time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DrainStep {
    pub name: Name,
    pub kind: Subject,
    pub count: u32,
    /// The steps of the same phase that must be over first.
    pub after: Vec<Name>,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub begins: Duration,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub takes: Duration,
}

impl DrainStep {
    pub fn ends(&self) -> Duration {
        self.begins + self.takes
    }
}

impl Selection {
    pub fn has(&self, kind: Kind, name: &Name, task: &TaskId) -> bool {
        self.tasks.contains(task) || (kind != Kind::Task && self.workloads.contains(name))
    }
}

impl DrainPlan {
    pub fn longest(&self) -> Duration {
        self.tasks + self.volumes + self.daemons
    }

    /// How long the tasks may take if all must be over within `budget`. Volumes and daemons get up to half.
    pub fn tasks_within(&self, budget: Duration) -> Duration {
        /// The time for the kills to be confirmed and for the last log lines to arrive.
        const SLACK: Duration = Duration::from_secs(5);
        budget - (self.volumes.min(SLACK * 2) + self.daemons + SLACK).min(budget / 2)
    }
}

#[derive(Clone, Debug)]
pub struct LogSelector {
    /// Without a target, the whole host is meant.
    pub target: Option<String>,
    pub container: Option<Name>,
    pub runs: Runs,
}

/// Which runs of a daemon, a replica or a family are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    /// The runs that are live, or else the last one.
    Latest,
    /// The last run that has ended.
    Previous,
    All,
}

/// The containers whose output a selector stands for.
#[derive(Clone, Debug, Default)]
pub struct LogSources {
    pub sources: Vec<LogSource>,
    /// Whether other containers that the selector stands for may yet start.
    pub more: bool,
}

#[derive(Clone, Debug)]
pub struct LogSource {
    pub task: TaskId,
    pub name: Name,
    pub container: Name,
    pub id: RuntimeId,
    /// How often the container has been restarted, or `None` if it has no `restartPolicy`.
    pub restarts: Option<u32>,
    pub run_has_ended: bool,
}

/// Why a request changed nothing.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error("{1}")]
    Unfit(ResourceKind, String),
    #[error("{0}")]
    NotFound(String),
    #[error("the host is drained and takes no new work; run `longshore resume` first")]
    Drained,
    #[error("{0}")]
    InUse(String),
    #[error("the agent cannot store new work: {0}; free some space on the disk of its state directory and try again")]
    Store(String),
    /// A request has asked for something that Docker or a registry could not do.
    #[error("{0}")]
    Docker(String),
    /// The fleet's leader, or another of its hosts, does not answer.
    #[error("{0}")]
    Unreachable(String),
    #[error("the agent is shutting down")]
    Gone,
}

impl RequestError {
    /// A refusal that is about no file and no field.
    pub fn invalid(message: impl Into<String>) -> RequestError {
        Problems::from(Problem::new("", message)).into()
    }
}
