//! The JSON that only the API has. Requests and status are the engine's own types.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::adapters::docker::Command;
use crate::base::clock::Timestamp;
use crate::model::{Apply, ApplySource, LogSelector, Presence, RequestError, Runs, RuntimeId, TaskId};
use crate::ports::runtime::{Output, Stream, Text};
use crate::spec::{Limit, Name, Problem, Stack};

pub const PREFIX: &str = "/api/v1";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyRequest {
    pub stacks: Vec<Stack>,
    #[serde(default)]
    pub prune: bool,
    #[serde(default)]
    pub from_directory: bool,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default)]
    pub show_values: bool,
}

impl From<ApplyRequest> for Apply {
    fn from(ApplyRequest { stacks, prune, from_directory, dry_run, show_values }: ApplyRequest) -> Apply {
        let source = if from_directory { ApplySource::Reload } else { ApplySource::Client };
        Apply { stacks, prune, dry_run, show_values, source }
    }
}

impl From<Apply> for ApplyRequest {
    fn from(Apply { stacks, prune, dry_run, show_values, source }: Apply) -> ApplyRequest {
        ApplyRequest { stacks, prune, from_directory: source.is_stacks_directory(), dry_run, show_values }
    }
}

/// The body of every answer that is not a success.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: String,
    /// With `invalid`: the message again, one fault at a time.
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    Invalid,
    NotFound,
    Drained,
    InUse,
    Store,
    TooLarge,
    TooSlow,
    Docker,
    #[serde(other)]
    Unavailable,
}

impl ErrorCode {
    pub fn because(self, message: impl Into<String>) -> ApiError {
        ApiError { code: self, message: message.into(), problems: Vec::new() }
    }
}

impl From<RequestError> for ApiError {
    fn from(refusal: RequestError) -> ApiError {
        let message = refusal.to_string();
        match refusal {
            RequestError::Invalid(problems) => ApiError { code: ErrorCode::Invalid, message, problems: problems.0 },
            RequestError::Unfit(_, why) => {
                ApiError { code: ErrorCode::Invalid, message, problems: vec![Problem::new("", why)] }
            }
            RequestError::NotFound(_) => ErrorCode::NotFound.because(message),
            RequestError::Drained => ErrorCode::Drained.because(message),
            RequestError::InUse(_) => ErrorCode::InUse.because(message),
            RequestError::Store(_) => ErrorCode::Store.because(message),
            RequestError::Gone => ErrorCode::Unavailable.because(message),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Started {
    pub id: TaskId,
    /// Where a client attaches, in the form of `DOCKER_HOST`.
    #[serde(default)]
    pub docker: String,
    /// As in the host's status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_limits: Vec<Limit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DriverState {
    pub present: bool,
    pub state: Presence,
}

impl From<Presence> for DriverState {
    fn from(state: Presence) -> DriverState {
        DriverState { present: state.is_present(), state }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shutdown {
    #[serde(with = "humantime_serde")]
    pub budget: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Resumed {
    /// False if there was no drain to end.
    pub resumed: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TasksQuery {
    pub all: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WatchQuery {
    /// Leaves out every other task, and the workloads.
    pub task: Option<TaskId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TraceQuery {
    pub follow: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    /// Without one, everything that has not ended.
    pub target: Option<String>,
    pub container: Option<Name>,
    /// The last so many lines of each container. One that starts later is shown whole.
    pub tail: Option<u32>,
    pub follow: bool,
    /// Only what was written later, but also by runs that have ended.
    pub since: Option<Timestamp>,
    /// Only what was written earlier, also by runs that have ended.
    pub until: Option<Timestamp>,
    /// The last run that has ended.
    pub previous: bool,
}

impl LogQuery {
    pub fn selector(&self) -> LogSelector {
        let runs =
            if self.previous { Runs::Previous } else { self.since.or(self.until).map_or(Runs::Latest, |_| Runs::All) };
        LogSelector { target: self.target.clone(), container: self.container.clone(), runs }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EventQuery {
    pub target: Option<String>,
    /// A cursor.
    pub after: Option<u64>,
    pub since: Option<Timestamp>,
    pub follow: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub target: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WhyQuery {
    pub target: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub target: String,
    pub container: Option<Name>,
    pub command: Command,
}

/// Summed over the task's containers that run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskUsage {
    pub id: TaskId,
    pub at: Timestamp,
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    pub task: TaskId,
    pub name: Name,
    pub container: Name,
    pub runtime_id: RuntimeId,
    pub stream: Stream,
    /// With its newline, if it has one. A line of over 1 MiB comes in parts.
    #[serde(flatten)]
    pub text: Text,
    /// When it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Why the container's output cannot be read. There is then no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl LogLine {
    pub fn blank(task: TaskId, name: Name, container: Name, runtime_id: RuntimeId) -> LogLine {
        let (text, at, error) = Default::default();
        LogLine { task, name, container, runtime_id, stream: Stream::Stderr, text, at, error }
    }

    /// Another line of the same container.
    pub fn with(&self, Output { stream, text, at }: Output) -> LogLine {
        LogLine { stream, text, at, ..self.clone() }
    }
}

#[test]
fn requests_keep_their_json() {
    crate::base::golden::assert_round_trips::<ApplyRequest>("api/requests/apply");
    crate::base::golden::assert_round_trips::<crate::model::RunTask>("api/requests/run");
    crate::base::golden::assert_round_trips::<crate::model::Attached>("api/requests/attached");
    crate::base::golden::assert_round_trips::<crate::model::Stop>("api/requests/stop");
    crate::base::golden::assert_round_trips::<crate::model::Restart>("api/requests/restart");
    crate::base::golden::assert_round_trips::<crate::model::Drain>("api/requests/drain");
    crate::base::golden::assert_round_trips::<crate::model::VolumeAction>("api/requests/volume");
    crate::base::golden::assert_round_trips::<Shutdown>("api/requests/shutdown");
    crate::base::golden::assert_round_trips::<Exec>("api/requests/exec");
    crate::base::golden::assert_round_trips::<LogQuery>("api/requests/logs-query");
    crate::base::golden::assert_round_trips::<EventQuery>("api/requests/events-query");
}

#[test]
fn responses_keep_their_json() {
    crate::base::golden::assert_round_trips::<crate::model::ApplyResult>("api/responses/apply");
    crate::base::golden::assert_round_trips::<crate::model::Selection>("api/responses/selection");
    crate::base::golden::assert_round_trips::<crate::model::Snapshot>("api/responses/snapshot");
    crate::base::golden::assert_round_trips::<crate::model::Description>("api/responses/describe");
    crate::base::golden::assert_round_trips::<crate::model::DrainPlan>("api/responses/drain-plan");
    crate::base::golden::assert_round_trips::<crate::model::Event>("api/responses/event");
    crate::base::golden::assert_round_trips::<crate::actor::TraceEntry>("api/responses/trace");
    crate::base::golden::assert_round_trips::<ApiError>("api/responses/error");
    crate::base::golden::assert_round_trips::<Started>("api/responses/run");
    crate::base::golden::assert_round_trips::<DriverState>("api/responses/driver");
    crate::base::golden::assert_round_trips::<Resumed>("api/responses/resume");
    crate::base::golden::assert_round_trips::<TaskUsage>("api/responses/usage");
    crate::base::golden::assert_round_trips::<LogLine>("api/responses/log-line");
}
