//! The response bodies that are not simply the engine's published status.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{
    CertificateStatus, Change, CheckResult, ContainerPhase, Description, Event, Explanation, ImageSummary, Output,
    PortStatus, Presence, RuntimeId, Selection, Stream, TaskId, TaskStatus, Text, VolumeStatus, WaitCode,
    WorkloadStatus,
};
use crate::spec::{Limit, Name, TaskDefinition};

/// The response to `POST /tasks`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunResponse {
    pub id: TaskId,
    /// The address of Docker, in the form of `DOCKER_HOST`, at which a client attaches to the task.
    #[serde(default)]
    pub docker: String,
    /// The fields of a definition that this host's kernel cannot apply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_limits: Vec<Limit>,
}

/// The response to `GET /job`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobResponse {
    /// The definition that is in force, without the values of its variables and options.
    pub task: TaskDefinition,
}

/// The response to `GET` and `POST /drivers/{name}`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct DriverResponse {
    pub present: bool,
    pub state: Presence,
}

impl From<Presence> for DriverResponse {
    fn from(state: Presence) -> DriverResponse {
        DriverResponse { present: state.is_present(), state }
    }
}

/// The response to `POST /resume` and `DELETE /shutdown`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResumeResponse {
    /// False if there was no drain to end.
    pub resumed: bool,
}

/// The response to `POST /restart`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RestartResponse {
    #[serde(flatten)]
    pub selection: Selection,
    /// In a dry run, what would become of each workload.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// The response to `GET /caller`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CallerResponse {
    /// The name under which the history shows the caller's requests.
    pub name: Option<String>,
    pub read_only: bool,
    /// The name of the agent's machine.
    pub hostname: String,
}

/// The response to `GET /containers/{id}`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerResponse {
    /// This is null if the container does not exist.
    pub phase: Option<ContainerPhase>,
    /// The time on the host's clock.
    pub now: Timestamp,
}

/// The response to `GET /images`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ImageResponse {
    /// The host's processor, such as `amd64`.
    pub architecture: String,
    /// What the name stands for on the host, if anything.
    pub image: Option<ImageSummary>,
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenSummary {
    pub name: Name,
    pub read_only: bool,
    pub created_at: Timestamp,
    pub created_by: Option<String>,
}

// This has no `Debug`, so that no message can print the token.
/// The response to `POST /tokens`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CreatedToken {
    pub name: Name,
    /// What a client sends as `Authorization: Bearer`. The agent cannot show it again.
    pub token: String,
}

/// One item of the response to `GET /traffic`: what the proxy has carried for a service since the agent started.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TrafficSummary {
    pub name: Name,
    pub at: Timestamp,
    /// The HTTP requests, and the connections to `tcp` ports.
    pub requests: u64,
    /// The requests that got a 5xx, whether from a task or from the proxy.
    pub errors: u64,
    /// The name of the host, in an answer about a fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
}

/// One item of the response to `GET /why`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExplanationResponse {
    /// The subject, followed by each thing that it waits for, down to the root cause.
    pub chain: Vec<String>,
    pub message: String,
    /// The last lines of output of the container that is the root cause, if a container is.
    pub last_lines: Vec<String>,
    /// This is `certificate` if the item is about a route's certificate, which no task's `waiting` shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<WaitCode>,
}

impl From<Explanation> for ExplanationResponse {
    fn from(Explanation { chain, message, last_lines, .. }: Explanation) -> ExplanationResponse {
        ExplanationResponse { chain, message, last_lines, code: None }
    }
}

/// The response to `GET /routes`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RoutesResponse {
    pub ports: Vec<PortStatus>,
    /// One item for each host whose routes have `tls`.
    pub certificates: Vec<CertificateStatus>,
}

/// The response to `GET /describe`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DescribeResponse {
    pub workloads: Vec<WorkloadStatus>,
    /// Every run that is on record, oldest first.
    pub tasks: Vec<TaskStatus>,
    pub volumes: Vec<VolumeStatus>,
    pub why: Vec<ExplanationResponse>,
    pub health_checks: Vec<CheckResult>,
    pub events: Vec<Event>,
}

impl From<Description> for DescribeResponse {
    fn from(Description { workloads, tasks, volumes, why, health_checks, events, .. }: Description) -> Self {
        let why = why.into_iter().map(ExplanationResponse::from).collect();
        DescribeResponse { workloads, tasks, volumes, why, health_checks, events }
    }
}

/// One item of the response to `GET /usage`: the sums over a task's running containers.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskUsage {
    pub id: TaskId,
    pub at: Timestamp,
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
}

/// One line of the response to `GET /logs`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    pub task: TaskId,
    pub name: Name,
    pub container: Name,
    pub runtime_id: RuntimeId,
    pub stream: Stream,
    /// The line with its newline, if it has one. A line of over 1 MiB comes in parts.
    #[serde(flatten)]
    pub text: Text,
    /// When the container wrote the line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Why the container's output cannot be read. If this is set, the text is empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl LogLine {
    /// An empty line of a container, from which [`LogLine::with`] makes its real lines.
    pub fn blank(task: TaskId, name: Name, container: Name, runtime_id: RuntimeId) -> LogLine {
        LogLine {
            task,
            name,
            container,
            runtime_id,
            stream: Stream::Stderr,
            text: Text::default(),
            at: None,
            error: None,
        }
    }

    /// Another line of the same container.
    pub fn with(&self, Output { stream, text, at }: Output) -> LogLine {
        LogLine { stream, text, at, ..self.clone() }
    }
}
