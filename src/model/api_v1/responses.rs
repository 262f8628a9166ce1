//! The response bodies that are not simply the engine's published status.

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::model::{
    CertificateStatus, CheckResult, Description, Event, Explanation, Output, PortStatus, Presence, RuntimeId, Stream,
    TaskId, TaskStatus, Text, VolumeStatus, WaitCode, WorkloadStatus,
};
use crate::spec::{Limit, Name, TaskDefinition};

/// The response to `POST /tasks`.
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Debug, Serialize, Deserialize)]
pub struct JobResponse {
    /// The definition that is in force, without the values of its variables and options.
    pub task: TaskDefinition,
}

/// The response to `GET` and `POST /drivers/{name}`.
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Debug, Serialize, Deserialize)]
pub struct ResumeResponse {
    /// False if there was no drain to end.
    pub resumed: bool,
}

/// One item of the response to `GET /why`.
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Debug, Serialize, Deserialize)]
pub struct RoutesResponse {
    pub ports: Vec<PortStatus>,
    /// One item for each host whose routes have `tls`.
    pub certificates: Vec<CertificateStatus>,
}

/// The response to `GET /describe`.
#[derive(Debug, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskUsage {
    pub id: TaskId,
    pub at: Timestamp,
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
}

/// One line of the response to `GET /logs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
