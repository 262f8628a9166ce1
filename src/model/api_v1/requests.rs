//! The request bodies, and their conversions into the engine's commands.
//!
//! A command can have fields that only the agent may set, such as the cause of a drain. A request has no such fields,
//! and its conversion fills them in.

use std::collections::BTreeMap;
use std::ops::Not;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Apply, ApplySource, Attached, Drain, DrainCause, ExecCommand, ReleaseNumber, Restart, RollBack, RunTask, Scale,
    SentFiles, Stop, TaskId,
};
use crate::spec::{Bindings, Image, Name, Stack, TaskDefinition};

/// The body of `POST /apply`, which makes the host run what some stacks describe.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyRequest {
    pub stacks: Vec<Stack>,
    /// Removes the workloads that have been taken out of these stacks.
    #[serde(default)]
    pub prune: bool,
    /// Says that `stacks` is the whole stacks directory, as it is for `reload`.
    #[serde(default)]
    pub from_directory: bool,
    /// Reports what would change, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Shows the values of environment variables and options in the diffs.
    #[serde(default)]
    pub show_values: bool,
    /// Asks the registries for the images first. The response comes when they have been pulled.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub pull: bool,
    /// The files and folders of a client on another machine, by the paths that begin with `sent:` in `stacks`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: SentFiles,
}

impl From<ApplyRequest> for Apply {
    fn from(ApplyRequest { stacks, prune, from_directory, dry_run, show_values, pull, files }: ApplyRequest) -> Apply {
        let source = if from_directory { ApplySource::Reload } else { ApplySource::Client };
        Apply { stacks, prune, dry_run, show_values, pull, files, source, by: None }
    }
}

impl From<Apply> for ApplyRequest {
    fn from(Apply { stacks, prune, dry_run, show_values, pull, files, source, .. }: Apply) -> ApplyRequest {
        ApplyRequest { stacks, prune, from_directory: source.is_stacks_directory(), dry_run, show_values, pull, files }
    }
}

/// The body of `POST /reload`, which has the agent read its stacks directory and apply it.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ReloadRequest {
    /// Removes the workloads that the directory no longer has.
    pub prune: bool,
    pub dry_run: bool,
    pub show_values: bool,
    /// Asks the registries for the images first.
    pub pull: bool,
    /// Of the images that Compose files build, builds only those that the host lacks.
    pub no_build: bool,
}

/// The body of `POST /rollback`, which rolls out an earlier release of a stack as a new one.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RollbackRequest {
    pub stack: Name,
    /// The default is the last release before the latest that has succeeded.
    pub to: Option<ReleaseNumber>,
    /// Removes the workloads that the stack has gained since that release.
    #[serde(default)]
    pub prune: bool,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub show_values: bool,
}

impl From<RollbackRequest> for RollBack {
    fn from(RollbackRequest { stack, to, prune, dry_run, show_values }: RollbackRequest) -> RollBack {
        RollBack { stack, to, prune, dry_run, show_values, by: None }
    }
}

/// The body of `POST /scale`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ScaleRequest {
    /// The new count of each service, by `NAME` or `STACK/NAME`.
    pub counts: BTreeMap<String, u32>,
    /// Reports what would change, and changes nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dry_run: bool,
}

impl From<ScaleRequest> for Scale {
    fn from(ScaleRequest { counts, .. }: ScaleRequest) -> Scale {
        Scale { counts: counts.into_iter().collect(), by: None }
    }
}

/// The body of `POST /tasks`, which runs a task once.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    pub task: Arc<TaskDefinition>,
    /// The daemons, services and jobs to wait for. If it names no daemon, the task waits for every required one.
    #[serde(default)]
    pub needs: Vec<Name>,
    #[serde(default)]
    pub volumes: Bindings,
    /// An idempotency token. If a task that is still on record has the same one, the response names that task.
    pub token: Option<String>,
    /// The containers that wait for an [`AttachedRequest`] before each of their starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attach: Vec<Name>,
    /// The stack whose names the task finds first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack: Option<Name>,
    /// The files and folders of a client on another machine, by the paths that begin with `sent:` in `task`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: SentFiles,
}

impl From<RunRequest> for RunTask {
    fn from(RunRequest { task, needs, volumes, token, attach, stack, .. }: RunRequest) -> RunTask {
        RunTask {
            task,
            needs,
            volumes,
            own_volumes: Default::default(),
            token,
            attach,
            ecs_metadata: None,
            job: None,
            stack,
        }
    }
}

/// The body of `POST /job`, which runs a job now.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunJobRequest {
    pub target: String,
    /// As in a [`RunRequest`].
    pub token: Option<String>,
    /// As in a [`RunRequest`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attach: Vec<Name>,
}

/// The body of `POST /attached`, which says that the client has attached to a container, so that it may start.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AttachedRequest {
    pub task: TaskId,
    pub container: Name,
    /// The restart count in the container's status, which tells which of its starts is meant.
    pub restarts: u32,
}

impl From<AttachedRequest> for Attached {
    fn from(AttachedRequest { task, container, restarts }: AttachedRequest) -> Attached {
        Attached { task, container, restarts }
    }
}

/// The body of `POST /stop`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopRequest {
    /// A daemon, a service, a task family, a stack or the start of a task id.
    pub target: String,
    /// More targets, which are stopped in the same step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    /// Stops a daemon even if a live task needs it.
    #[serde(default)]
    pub force: bool,
    /// Also removes the targets' records and containers once they have stopped.
    #[serde(default)]
    pub remove: bool,
}

impl StopRequest {
    pub fn targets(&self) -> Vec<String> {
        [&self.target].into_iter().chain(&self.others).cloned().collect()
    }
}

impl From<StopRequest> for Stop {
    fn from(request: StopRequest) -> Stop {
        Stop { targets: request.targets(), force: request.force, remove: request.remove }
    }
}

/// The body of `POST /restart`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestartRequest {
    pub target: String,
    /// More targets, which are restarted in the same step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    /// Asks the registries for the images first. The response comes when they have been pulled.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub pull: bool,
    /// Reports what would change, and changes nothing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dry_run: bool,
}

impl RestartRequest {
    pub fn targets(&self) -> Vec<String> {
        [&self.target].into_iter().chain(&self.others).cloned().collect()
    }
}

impl From<RestartRequest> for Restart {
    fn from(request: RestartRequest) -> Restart {
        Restart { targets: request.targets(), pull: request.pull, by: None }
    }
}

/// The body of `POST /drain`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DrainRequest {
    /// How long the drain may take from now. The default is the longest that an orderly stop can take.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<String>")]
    pub deadline: Option<Duration>,
    #[serde(default)]
    pub keep_daemons: bool,
}

impl From<DrainRequest> for Drain {
    fn from(DrainRequest { deadline, keep_daemons }: DrainRequest) -> Drain {
        Drain { cause: DrainCause::Operator, deadline, keep_daemons }
    }
}

/// The body of `POST /shutdown`, which drains a host that is going down.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShutdownRequest {
    /// How long the whole drain may take. The default is the agent's `shutdown.budget`.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub budget: Option<Duration>,
}

/// The body of `POST /exec`, which runs a command in a running container.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecRequest {
    pub target: String,
    /// The default is the task's first essential container.
    pub container: Option<Name>,
    pub command: ExecCommand,
}

/// The body of `POST /containers/{id}/output`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputRequest {
    /// Whether the container has a terminal.
    pub terminal: bool,
}

/// The body of `POST /containers/{id}/resize`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResizeRequest {
    pub rows: u16,
    pub columns: u16,
}

/// The body of `POST /fleet/images`, which copies an image from this manager to each host that lacks it.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpreadImageRequest {
    pub name: Image,
}

/// The body of `POST /tokens`.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct CreateTokenRequest {
    /// The name under which the history shows the token. The default is a random one.
    pub name: Option<Name>,
    /// The token can change nothing, and sees no value of an environment.
    pub read_only: bool,
}
